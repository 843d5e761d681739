"""Inputs on which finite differences can be trusted: away from ties and kinks. All are float64."""

import math

import torch
from torch import Tensor

# Far more than a finite difference's step.
MARGIN = 1e-3


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def distinct_features(*shape: int, seed: int = 0) -> Tensor:
    """Evenly spaced values in (-1, 1), shuffled, so that no maximum is nearly tied."""
    count = math.prod(shape)
    ranks = torch.randperm(count, generator=_generator(seed), dtype=torch.float64)
    return ((2 * ranks + 1) / count - 1).view(shape)


def untied_boxes(count: int, side: float = 16.0, seed: int = 0) -> Tensor:
    """Boxes `[count, 4]` in a square, mostly overlapping, of which no two edges nearly meet.

    Split the result to get several sets: boxes from separate calls may tie.
    """
    edges = (distinct_features(2 * count, 2, seed=seed) + 1) * side / 2
    return edges.view(count, 2, 2).sort(1).values.flatten(1)


def _distance_to_kinks(ends: Tensor, bins: int, sampling_ratio: int) -> float:
    """For one axis of one RoI, in map pixels. Kinks lie at whole and at half pixels."""
    low, length = float(ends[0]), float(ends[1] - ends[0])
    samples = sampling_ratio if sampling_ratio > 0 else math.ceil(length / bins)
    fractions = torch.arange(2 * bins * samples + 1, dtype=torch.float64) / (2 * bins * samples)
    points = torch.cat([low + fractions * length, ends.new_tensor([length, length / bins])])
    return float((2 * points - (2 * points).round()).abs().min()) / 2


def smooth_rois(
    count: int,
    feature_shape: tuple[int, ...],
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    seed: int = 0,
) -> Tensor:
    """RoIs `[N, count, 4]` for features `[N, C, H, W]`, at which pooling is smooth in the boxes.

    No sample and no bin's edge lies near a pixel's centre or border, and no bin is near a size
    where adaptive sampling takes one sample more. They are padded rather than `[K, 5]`, since a
    finite difference must not move an image's index.
    """
    generator = _generator(seed)
    grid = (output_size, output_size) if isinstance(output_size, int) else output_size

    def side(size: int, bins: int) -> Tensor:
        for _ in range(1000):
            ends = (torch.rand(2, generator=generator, dtype=torch.float64) * size).sort().values
            if (
                ends[1] - ends[0] > size / 4
                and _distance_to_kinks(ends, bins, sampling_ratio) > MARGIN
            ):
                return ends
        raise ValueError(f"{bins} bins over {size} pixels leave no room between the kinks")

    images, _, height, width = feature_shape
    boxes = [
        torch.stack([side(width, grid[1]), side(height, grid[0])], 1) for _ in range(images * count)
    ]
    return torch.stack(boxes).view(images, count, 4) / spatial_scale
