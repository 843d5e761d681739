"""Every RoI op, as gathers of the pixels that reference/bins.py names."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops import _codes
from rcnn_ops.reference import bins
from rcnn_ops.reference.arithmetic import real_type, split_finite


def _locate(input: Tensor, rois: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each RoI's image, its box, and whether it can be pooled at all."""
    rois, valid = split_finite(rois.to(real_type(input)))
    if rois.dim() == 3:
        images = torch.arange(len(rois), device=rois.device).repeat_interleave(rois.shape[1])
        return images, rois.flatten(0, 1), valid.flatten()
    valid = valid & (rois[:, 0] >= 0) & (rois[:, 0] < len(input))
    return rois[:, 0].where(valid, 0).long(), rois[:, 1:], valid


def _scaled(boxes: Tensor, scale: float) -> list[Tensor]:
    """Four coordinates, each [K, 1, 1]."""
    return list((boxes[:, :4, None, None] * scale).clamp(-1e30, 1e30).unbind(1))


def _pairs(grids: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(grids[0::2], grids[1::2], strict=True))


def _join(levels: list[Tensor], keep: Tensor, blank: float, channels_last: bool = False) -> Tensor:
    """One [K, rows, columns, C] a grid, as the ops return them."""
    levels = [level.permute(0, 3, 1, 2).where(keep[:, None, None, None], blank) for level in levels]
    if len(levels) > 1:
        return torch.cat([level.flatten(1) for level in levels], 1)
    if channels_last:
        return levels[0].permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    return levels[0].contiguous()


def _sum_separable(
    input: Tensor,
    images: Tensor,
    boxes: Tensor,
    grid: tuple[int, int],
    rule: int,
    scale: float,
    sampling_ratio: int,
) -> Tensor:
    x1, y1, x2, y2 = _scaled(boxes, scale)
    ys, wy = bins.taps(y1, y2, grid[0], input.shape[2], rule, sampling_ratio)
    xs, wx = bins.taps(x1, x2, grid[1], input.shape[3], rule, sampling_ratio)
    parts = grid if rule in (_codes.ALIGN_SENSITIVE, _codes.ROUNDED_SENSITIVE) else (1, 1)
    part = torch.arange(math.prod(parts), device=input.device).view(*parts, 1)
    planes = input.unflatten(1, (input.shape[1] // part.numel(), part.numel())).permute(
        0, 2, 3, 4, 1
    )
    lines = (
        (
            planes[images.view(-1, 1, 1, 1), part, y[..., None, None], xs[:, None]]
            * wx[:, None, ..., None]
        ).sum(3)
        * weight[..., None, None]
        for y, weight in zip(ys.unbind(2), wy.unbind(2), strict=True)
    )
    return sum(lines, next(lines))


def _sum_rotated(
    input: Tensor,
    images: Tensor,
    boxes: Tensor,
    grid: tuple[int, int],
    scale: float,
    sampling_ratio: int,
) -> Tensor:
    height, width = input.shape[2:]
    cx, cy, w, h = _scaled(boxes, scale)
    cx, cy, w, h = cx - 0.5, cy - 0.5, w.clamp(min=0), h.clamp(min=0)
    angle = boxes[:, 4, None, None].fmod(360).deg2rad()
    cos, sin = angle.cos(), angle.sin()
    # Along the RoI's own axes, the map lies within `radius` of its middle.
    radius = math.ceil(math.hypot(height, width) / 2) + 2
    dx, dy = (width - 1) / 2 - cx, (height - 1) / 2 - cy
    us, wu = bins.samples(
        -w / 2, w, grid[1], sampling_ratio, dx * cos - dy * sin - radius, 2 * radius
    )
    vs, wv = bins.samples(
        -h / 2, h, grid[0], sampling_ratio, dx * sin + dy * cos - radius, 2 * radius
    )
    u, cos, sin = us[:, None], cos[..., None], sin[..., None]
    planes, images = input.permute(0, 2, 3, 1), images.view(-1, 1, 1, 1, 1, 1)

    def line(v: Tensor, weight: Tensor) -> Tensor:
        ys, wy = bins.interpolation(v * cos - u * sin + cy[..., None], height)
        xs, wx = bins.interpolation(v * sin + u * cos + cx[..., None], width)
        weights = (weight * wu[:, None])[..., None, None] * wy[..., None] * wx[..., None, :]
        return (planes[images, ys[..., None], xs[..., None, :]] * weights[..., None]).sum((3, 4, 5))

    lines = map(line, vs[..., None, None].unbind(2), wv[..., None, None].unbind(2))
    return sum(lines, next(lines))


def roi_resample(
    input: Tensor,
    rois: Tensor,
    grids: Sequence[int],
    rule: int,
    scale: float,
    sampling_ratio: int,
    derivative: int,
    min_area: float,
    max_area: float,
    channels_last: bool,
) -> Tensor:
    images, boxes, valid = _locate(input, rois)
    size = (boxes[:, 2:4] - boxes[:, :2]).detach()
    area = (size[:, 0] * size[:, 1]).nan_to_num(0).clamp(min=0)
    served = (area >= min_area) & (area < max_area)
    real = input.to(real_type(input))

    def pool(boxes: Tensor) -> Tensor:
        levels = [
            _sum_rotated(real, images, boxes, grid, scale, sampling_ratio)
            if rule == _codes.ROTATED
            else _sum_separable(real, images, boxes, grid, rule, scale, sampling_ratio)
            for grid in _pairs(grids)
        ]
        levels = [level.where(served[:, None, None, None], 0) for level in levels]
        return _join(levels, valid, math.nan, channels_last)

    if not derivative:
        return pool(boxes).to(input.dtype)
    # A directional derivative is the transpose of a pullback.
    pooled, pull = torch.func.vjp(pool, boxes)[:2]
    push = torch.func.vjp(pull, torch.zeros_like(pooled))[1]
    direction = torch.zeros_like(boxes) + (
        torch.arange(boxes.shape[1], device=boxes.device) == derivative - 1
    )
    return push((direction,))[0].to(input.dtype)


def roi_resample_pyramid(
    inputs: Sequence[Tensor],
    rois: Tensor,
    grids: Sequence[int],
    rule: int,
    scales: Sequence[float],
    sampling_ratio: int,
    derivative: int,
    areas: Sequence[float],
    channels_last: bool,
) -> Tensor:
    levels = (
        roi_resample(
            input.to(inputs[0].dtype),
            rois,
            grids,
            rule,
            scale,
            sampling_ratio,
            derivative,
            least,
            most,
            channels_last,
        )
        for input, scale, least, most in zip(inputs, scales, areas, areas[1:], strict=False)
    )
    return sum(levels, next(levels))


def _first_maximum(
    input: Tensor, images: Tensor, boxes: Tensor, grid: tuple[int, int], rule: int, scale: float
) -> tuple[Tensor, Tensor]:
    x1, y1, x2, y2 = _scaled(boxes, scale)
    ys, wy = bins.taps(y1, y2, grid[0], input.shape[2], rule)
    xs, wx = bins.taps(x1, x2, grid[1], input.shape[3], rule)
    planes, images = input.flatten(2).mT, images.view(-1, 1, 1, 1)
    skips_nan = rule == _codes.ROUNDED
    lowest = torch.finfo(input.dtype).min if skips_nan else -math.inf

    best = input.new_full((len(boxes), *grid, input.shape[1]), lowest)
    first = ys[:, :, None, :1] * input.shape[3] + xs[:, None, :, :1]
    place = torch.full_like(best, -1, dtype=torch.int64) if skips_nan else first
    for y in ys.unbind(2):
        for x in xs.unbind(2):
            here = y[:, :, None, None] * input.shape[3] + x[:, None, :, None]
            value = planes.detach()[images[..., 0], here[..., 0]]
            better = value > best if skips_nan else (value > best) | value.isnan()
            best, place = value.where(better, best), here.where(better, place)

    filled = (wy[:, :, None, :1] > 0) & (wx[:, None, :, :1] > 0)
    picked = planes[images, place.clamp(min=0), torch.arange(input.shape[1], device=input.device)]
    return picked.where(place >= 0, lowest).where(filled, 0), place.where(filled, -1)


def roi_max_pool(
    input: Tensor,
    rois: Tensor,
    grids: Sequence[int],
    rule: int,
    scale: float,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    images, boxes, valid = _locate(input, rois)
    real = input.to(real_type(input))
    levels = [_first_maximum(real, images, boxes, grid, rule, scale) for grid in _pairs(grids)]
    pooled = _join([values for values, _ in levels], valid, math.nan, channels_last)
    argmax = _join([places for _, places in levels], valid, -1).int()
    return pooled.to(input.dtype), argmax if with_argmax else argmax.new_empty(0)


def roi_max_pool_gather(
    input: Tensor, argmax: Tensor, rois: Tensor, grids: Sequence[int]
) -> Tensor:
    """The values at `argmax`: max pooling once it is known where the maxima lie."""
    images, _, valid = _locate(input, rois)
    channel = torch.arange(input.shape[1], device=input.device)
    channels = torch.cat(
        [channel.repeat_interleave(rows * columns) for rows, columns in _pairs(grids)]
    )
    places = argmax.flatten(1).long()
    planes = input.reshape(*input.shape[:2], input.shape[2] * input.shape[3])
    picked = planes[images[:, None], channels, places.clamp(min=0)]
    return picked.where((places >= 0) & valid[:, None], 0).view(argmax.shape)
