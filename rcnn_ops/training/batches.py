"""Samples to shuffled, flipped, resized and padded batches. Images are decoded as needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from rcnn_ops import ops
from rcnn_ops.data import Sample, batch_images, read_image, resize_image
from rcnn_ops.models import IGNORED, DetectorConfig, Target
from rcnn_ops.training.config import TrainingConfig

_THINNEST_BOX = 1e-2  # pixels; a box without area has no size to regress to


class Batch(NamedTuple):
    images: Tensor
    image_sizes: Tensor
    targets: list[Target]
    files: list[Path]

    def to(self, device: torch.device) -> "Batch":
        targets = [Target(boxes.to(device), labels.to(device)) for boxes, labels in self.targets]
        return Batch(self.images.to(device), self.image_sizes.to(device), targets, self.files)


class Draw(NamedTuple):
    sample: int
    flip: bool = False
    scale: float = 1.0


def plan_epoch(
    count: int, training: TrainingConfig, epoch: int, rank: int = 0, processes: int = 1
) -> list[list[Draw]]:
    """One process's batches. They depend on the arguments alone, not on workers or the past."""
    random, together = (
        np.random.default_rng([training.seed, epoch]),
        training.batch_size * processes,
    )
    order, flips = random.permutation(count), (random.random(count) < 0.5) & training.flip
    draws = list(zip(order.tolist(), flips.tolist(), strict=True))
    batches = []
    for start in range(0, count, together):
        scale = training.scales[random.integers(len(training.scales))]
        # Every process must take each step, so one that is left without an image repeats one.
        own = draws[start + rank : start + together : processes] or [draws[rank % count]]
        batches.append([Draw(sample, flip, scale) for sample, flip in own])
    return batches


class Batches(Dataset[Batch]):
    """Loads the batch that a list of draws describes."""

    def __init__(self, samples: Sequence[Sample], config: DetectorConfig) -> None:
        self.samples = samples
        self.config = config
        self.label_of = {name: label for label, name in enumerate(config.classes, start=1)}

    def __getitem__(self, draws: list[Draw]) -> Batch:
        loaded = [self._load(self.samples[index], flip, scale) for index, flip, scale in draws]
        images, image_sizes = batch_images([image for image, _ in loaded])
        files = [self.samples[draw.sample].file for draw in draws]
        return Batch(images, image_sizes, [target for _, target in loaded], files)

    def _load(self, sample: Sample, flip: bool, scale: float) -> tuple[Image.Image, Target]:
        original = read_image(sample.file)
        image = resize_image(original, self.config.size * scale, self.config.max_size * scale)
        corners = sample.boxes / np.tile(original.size, 2) * np.tile(image.size, 2)
        if flip:
            image = ImageOps.mirror(image)
            corners[:, [0, 2]] = image.width - corners[:, [2, 0]]
        boxes = ops.clip_boxes_to_image(torch.from_numpy(corners).float(), image.size[::-1])
        labels = np.where(sample.ignored, IGNORED, [self.label_of[name] for name in sample.labels])
        kept = ops.remove_small_boxes(boxes, _THINNEST_BOX)
        return image, Target(boxes[kept], torch.from_numpy(labels).long()[kept])
