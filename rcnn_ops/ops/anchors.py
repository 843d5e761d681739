"""Anchors: one cell's, and a whole grid's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops import reference
from rcnn_ops.ops._registry import define
from rcnn_ops.reference.arithmetic import real_type

PAPER_BASE = 16


def _fake_anchors(cell_anchors: Tensor, height: int, width: int, *_: Any) -> Tensor:
    return cell_anchors.new_empty(
        height * width * cell_anchors.shape[0], 4, dtype=real_type(cell_anchors)
    )


_generate = define(reference.generate_anchors, _fake_anchors)


def as_pair(name: str, value: int | Sequence[int]) -> Sequence[int]:
    pair = value if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be an int or (y, x), got {value}")
    return pair


def cell_anchors(
    sizes: Sequence[float], aspect_ratios: Sequence[float], convention: str = "torchvision"
) -> Tensor:
    """One cell's anchors `[A, 4]`, every size for each ratio of height to width in turn.

    `"torchvision"` centres them on the origin and rounds their corners. `"paper"` centres them on a
    16-pixel cell, and rounds that cell's sides for each ratio before scaling it.

    >>> cell_anchors((128,), (0.5,)), cell_anchors((128,), (0.5,), "paper")
    (tensor([[-91., -45.,  91.,  45.]]), tensor([[-84., -40., 100.,  56.]]))
    """
    for name, values in (("sizes", sizes), ("aspect_ratios", aspect_ratios)):
        if not all(0 < value < math.inf for value in values):
            raise ValueError(f"{name} must be positive and finite, got {values}")
    size = torch.tensor(list(sizes), dtype=torch.float32)[:, None]
    ratio = torch.tensor(list(aspect_ratios), dtype=torch.float32)[:, None, None]
    if convention == "torchvision":
        half = (torch.cat([1 / ratio.sqrt(), ratio.sqrt()], -1) * size / 2).round()
        return torch.cat([-half, half], -1).flatten(0, 1)
    if convention != "paper":
        raise ValueError(f"convention must be torchvision or paper, got {convention!r}")
    width = (PAPER_BASE / ratio.sqrt() + 0.5).floor()
    half = torch.cat([width, (width * ratio + 0.5).floor()], -1) * size / PAPER_BASE / 2
    return torch.cat([-half, half], -1).flatten(0, 1) + PAPER_BASE / 2


def generate_anchors(
    cell_anchors: Tensor, grid_size: int | Sequence[int], stride: int | Sequence[int]
) -> Tensor:
    """The anchors `[H * W * A, 4]` of a grid of (H, W) cells, `stride` pixels apart, cell by cell.

    >>> generate_anchors(torch.tensor([[-1, -1, 1, 1]]), (1, 2), 16)
    tensor([[-1., -1.,  1.,  1.],
            [15., -1., 17.,  1.]])
    """
    return _generate(cell_anchors, *as_pair("grid_size", grid_size), *as_pair("stride", stride))
