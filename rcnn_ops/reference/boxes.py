"""Box coding, clipping, formats and anchors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops import _codes
from rcnn_ops.reference.arithmetic import as_real, at_least, at_most

MAX_LOG_SCALE = math.log(1000 / 16)
MIN_ENCODED_SIDE = 1e-6


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + 0.5 * size, size


def _as_tensor(weights: Sequence[float], like: Tensor) -> Tensor:
    """torch.tensor cannot be traced inside a decomposition, as ONNX export needs."""
    return torch.stack([like.new_full((), weight) for weight in weights])


def encode_boxes(boxes: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    boxes, references = as_real(boxes, references)
    (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(references)
    size, unit = at_least(size, MIN_ENCODED_SIDE), at_least(unit, MIN_ENCODED_SIDE)
    deltas = torch.cat([(centre - origin) / unit, (size / unit).log()], -1)
    return deltas * _as_tensor(weights, deltas)


def decode_boxes(deltas: Tensor, references: Tensor, weights: Sequence[float]) -> Tensor:
    deltas, references = as_real(deltas, references)
    deltas = deltas / _as_tensor(weights, deltas)
    origin, unit = _centre_and_size(references)
    centre = deltas[..., :2] * unit + origin
    half = 0.5 * (at_most(deltas[..., 2:], MAX_LOG_SCALE).exp() * unit)
    return torch.cat([centre - half, centre + half], -1)


def clip_boxes(boxes: Tensor, height: float | Tensor, width: float | Tensor) -> Tensor:
    (real,) = as_real(boxes if boxes.is_floating_point() else boxes.cpu().double())
    inside = at_least(real, 0)
    x, y = at_most(inside[..., 0::2], width), at_most(inside[..., 1::2], height)
    return torch.stack([x, y], -1).flatten(-2).to(boxes)


def large_boxes(boxes: Tensor, min_size: float) -> Tensor:
    return (_centre_and_size(*as_real(boxes))[1] >= min_size).all(-1)


def box_area(boxes: Tensor, fmt: int) -> Tensor:
    x, y, w, h = as_real(boxes)[0].unbind(-1)
    return (w - x) * (h - y) if fmt == _codes.XYXY else w * h


def convert_boxes(boxes: Tensor, in_fmt: int, out_fmt: int) -> Tensor:
    first, second = as_real(boxes)[0].split(2, -1)
    size = second - first if in_fmt == _codes.XYXY else second
    if in_fmt == _codes.XYWH:
        second = first + size
    elif in_fmt == _codes.CXCYWH:
        first, second = first - size / 2, first + size / 2
    if out_fmt == _codes.CXCYWH:
        first = (first + second) / 2
    return torch.cat([first, second if out_fmt == _codes.XYXY else size], -1)


def generate_anchors(
    cell_anchors: Tensor, height: int, width: int, stride_y: int, stride_x: int
) -> Tensor:
    (cell_anchors,) = as_real(cell_anchors)
    ys = torch.arange(height, device=cell_anchors.device) * stride_y
    xs = torch.arange(width, device=cell_anchors.device) * stride_x
    y, x = torch.meshgrid(ys, xs, indexing="ij")
    return (torch.stack([x, y, x, y], -1)[:, :, None] + cell_anchors).flatten(0, 2)
