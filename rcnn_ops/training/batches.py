"""Samples to shuffled, flipped, padded batches. Images are decoded as they are needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from rcnn_ops.data import Sample, batch_images, read_image, resize_image
from rcnn_ops.models import IGNORED, DetectorConfig, Target


class Batch(NamedTuple):
    images: Tensor
    image_sizes: Tensor
    targets: list[Target]
    files: list[Path]

    def to(self, device: torch.device) -> "Batch":
        targets = [Target(boxes.to(device), labels.to(device)) for boxes, labels in self.targets]
        return Batch(self.images.to(device), self.image_sizes.to(device), targets, self.files)


Draw = tuple[int, bool]  # a sample's index, and whether to flip it


def plan_epoch(count: int, batch_size: int, seed: int, epoch: int) -> Iterator[list[Draw]]:
    """An epoch's batches. They depend on these arguments alone, not on workers or past epochs."""
    random = np.random.default_rng([seed, epoch])
    order, flips = random.permutation(count), random.random(count) < 0.5
    draws = list(zip(order.tolist(), flips.tolist(), strict=True))
    return (draws[start : start + batch_size] for start in range(0, count, batch_size))


class Batches(Dataset[Batch]):
    """Loads the batch that a list of draws describes."""

    def __init__(self, samples: Sequence[Sample], config: DetectorConfig) -> None:
        self.samples = samples
        self.config = config
        self.label_of = {name: label for label, name in enumerate(config.classes, start=1)}

    def __getitem__(self, draws: list[Draw]) -> Batch:
        loaded = [self._load(self.samples[index], flip) for index, flip in draws]
        images, image_sizes = batch_images([image for image, _ in loaded])
        files = [self.samples[index].file for index, _ in draws]
        return Batch(images, image_sizes, [target for _, target in loaded], files)

    def _load(self, sample: Sample, flip: bool) -> tuple[Image.Image, Target]:
        original = read_image(sample.file)
        image = resize_image(original, self.config.size, self.config.max_size)
        boxes = sample.boxes / np.tile(original.size, 2) * np.tile(image.size, 2)
        if flip:
            image = ImageOps.mirror(image)
            boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
        labels = np.where(sample.difficult, IGNORED, [self.label_of[n] for n in sample.labels])
        return image, Target(torch.from_numpy(boxes).float(), torch.from_numpy(labels).long())
