"""How each pooling rule cuts RoIs into bins along one axis.

`low` and `high` are the scaled ends of K RoIs, [K, 1, 1]. Taps are pixels and their weights, both
[K, bins, taps].
"""

import torch
from torch import Tensor

from rcnn_ops import _codes
from rcnn_ops.reference.arithmetic import at_least, ratio

MAX_SAMPLES = 2**24


def _up_to(counts: Tensor, limit: int) -> Tensor:
    """0, 1, ... as far as the largest count, and no further than the limit."""
    most = int(counts.max()) if counts.numel() else 0
    return torch.arange(max(min(most, limit), 1), device=counts.device)


def _numbers(bins: int, like: Tensor) -> Tensor:
    return torch.arange(bins, dtype=like.dtype, device=like.device)[:, None]


def interpolation(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The two pixels of each position and their weights, in a new last dimension."""
    inside = (positions >= -1) & (positions <= size)
    low = positions.detach().clamp(0, size - 1).floor()
    fraction = torch.where((positions < 0) | (low == size - 1), 0, positions - low)
    pixels = torch.stack([low, (low + 1).clamp(max=size - 1)], -1).long()
    return pixels, torch.stack([1 - fraction, fraction], -1) * inside[..., None]


def samples(
    start: Tensor, length: Tensor, bins: int, sampling_ratio: int, first: Tensor | float, span: int
) -> tuple[Tensor, Tensor]:
    """Positions and weights of each bin's samples, but for some outside [first, first + span]."""
    step = length / bins
    origin = start + _numbers(bins, start) * step
    if sampling_ratio > 0:
        count = torch.full_like(step, sampling_ratio)
        numbers = torch.arange(sampling_ratio, device=start.device)
    else:
        count = step.detach().clamp(0, MAX_SAMPLES).ceil()
        skipped = (ratio(first - origin, step).detach() * count - 1).floor().clamp(0, MAX_SAMPLES)
        numbers = skipped + _up_to(count, 2 * span + 4)
    return origin + ratio((numbers + 0.5) * step, count), ratio((numbers < count).to(step), count)


def _integral_taps(low: Tensor, high: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    start, end = (low + (_numbers(bins, low) + i) / bins * (high - low) for i in (0, 1))
    # The interpolated map is linear between pixel centres, so a midpoint integrates each stretch.
    cells = start.detach().clamp(-1, size).floor() + _up_to(
        (end - start).detach().clamp(0, size) + 2, size + 1
    )
    left, right = start.maximum(cells), end.minimum(cells + 1)
    share = ratio(torch.where((left < right) & (cells < size), right - left, 0), end - start)
    pixels, weights = interpolation((left + right) / 2, size)
    return pixels.flatten(-2), (weights * share[..., None]).flatten(-2)


def _window_edges(
    low: Tensor, high: Tensor, bins: int, size: int, rule: int
) -> tuple[Tensor, Tensor]:
    low, high = low.detach().clamp(-(2**29), 2**29), high.detach().clamp(-(2**29), 2**29)
    i = torch.arange(bins, device=low.device)[:, None]
    if rule in (_codes.ROUNDED, _codes.ROUNDED_SENSITIVE):
        cut = int(rule == _codes.ROUNDED_SENSITIVE)
        first, last = ((x.trunc() + (2 * x.frac()).trunc()).long() for x in (low, high))
        step = (last + 1 - cut - first).clamp(min=1).to(low.dtype) / low.new_full((), bins)
        begin, end = first + (i * step).floor().long(), first + ((i + 1) * step).ceil().long()
        return begin.clamp(min=0), end.clamp(max=size - cut)
    first, end = low.floor().long(), high.ceil().long()
    if rule == _codes.COVER:
        first, end = first.clamp(min=0), end.maximum(first + 1).clamp(max=size)
    else:
        first, end = (first + 1).clamp(min=0), end.clamp(max=size)
        nearest = ((low + high) / 2).floor().long().clamp(0, size - 1)
        first, end = first.where(first < end, nearest), end.where(first < end, nearest + 1)
    cells = (end - first).clamp(min=0)
    return first + i * cells // bins, first + ((i + 1) * cells + bins - 1) // bins


def taps(
    low: Tensor, high: Tensor, bins: int, size: int, rule: int, sampling_ratio: int = 0
) -> tuple[Tensor, Tensor]:
    if rule >= _codes.ROUNDED:
        begin, end = _window_edges(low, high, bins, size, rule)
        pixels = begin + _up_to(end - begin, size)
        weights = ratio((pixels < end).to(low.dtype), (end - begin).to(low.dtype))
        return pixels.minimum(end - 1).clamp(0, size - 1), weights
    if rule != _codes.ALIGN:
        low, high = low - 0.5, high - 0.5
    if rule == _codes.PRECISE:
        return _integral_taps(low, high, bins, size)
    length = at_least(high - low, 1) if rule == _codes.ALIGN else high - low
    positions, shares = samples(low, length, bins, sampling_ratio, -1, size + 1)
    pixels, weights = interpolation(positions, size)
    return pixels.flatten(-2), (weights * shares[..., None]).flatten(-2)
