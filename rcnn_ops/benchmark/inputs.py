"""Inputs that look like a detector's. All draw from torch's global generator."""

import math

import torch
from torch import Tensor
from torch.nn import functional

IMAGE = (800, 1216)
VGG_IMAGE = (600, 1000)


def random_boxes(
    count: int, image: tuple[int, int] = IMAGE, sides: tuple[float, float] = (16, 500)
) -> Tensor:
    """Anywhere in the image, with log-uniform sides."""
    size = torch.empty(count, 2).uniform_(math.log(sides[0]), math.log(sides[1])).exp()
    corner = torch.rand(count, 2) * (torch.tensor(image[::-1]) - size).clamp(min=0)
    return torch.cat([corner, corner + size], 1)


def clustered_boxes(
    count: int,
    image: tuple[int, int] = IMAGE,
    sides: tuple[float, float] = (16, 500),
    objects: int = 20,
) -> Tensor:
    """Jittered copies of a few objects, and 30% clutter."""
    near = random_boxes(objects, image, sides)[torch.randint(objects, (count,))]
    near += 0.1 * (near[:, 2:] - near[:, :2]).repeat(1, 2) * torch.randn(count, 4).clamp(-4, 4)
    return torch.where(torch.rand(count, 1) < 0.3, random_boxes(count, image, sides), near)


def distinct_scores(count: int) -> Tensor:
    """Libraries break ties differently, so there are none."""
    return (torch.randperm(count) + 1) / (count + 1)


def rotated(boxes: Tensor) -> Tensor:
    """The same boxes as cx, cy, w, h, turned by up to 45 degrees."""
    angles = torch.empty(len(boxes), 1).uniform_(-45, 45)
    return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], angles], 1)


def with_image_index(boxes: Tensor) -> Tensor:
    return functional.pad(boxes, (1, 0))


def grid_of(image: tuple[int, int], stride: int) -> tuple[int, int]:
    return math.ceil(image[0] / stride), math.ceil(image[1] / stride)


def smooth_logits(anchors: int, grid: tuple[int, int]) -> Tensor:
    """Objectness `[1, A, H, W]` that varies slowly across the map."""
    coarse = torch.randn(1, 1, grid[0] // 6 + 2, grid[1] // 6 + 2)
    field = functional.interpolate(coarse, grid, mode="bicubic")
    return 2 * field + 0.5 * torch.randn(1, anchors, *grid) - 4
