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
from rcnn_ops.models import IGNORED, DetectorConfig, PaddedProposals, ProposalSearch, Target
from rcnn_ops.training.config import TrainingConfig

_THINNEST_BOX = 1e-2  # pixels; a box without area has no size to regress to


class Batch(NamedTuple):
    images: Tensor
    image_sizes: Tensor
    targets: list[Target]
    files: list[Path]
    proposals: PaddedProposals | None = None  # unless the model makes its own

    def to(self, device: torch.device) -> "Batch":
        targets = [Target(boxes.to(device), labels.to(device)) for boxes, labels in self.targets]
        proposals = self.proposals and self.proposals.to(device)
        return Batch(
            self.images.to(device), self.image_sizes.to(device), targets, self.files, proposals
        )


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

    def __init__(
        self,
        samples: Sequence[Sample],
        config: DetectorConfig,
        search: ProposalSearch | None = None,
    ) -> None:
        self.samples = samples
        self.config = config
        self.search = search or ProposalSearch(config)
        self.label_of = {name: label for label, name in enumerate(config.classes, start=1)}

    def __getitem__(self, draws: list[Draw]) -> Batch:
        loaded = [self._load(self.samples[index], flip, scale) for index, flip, scale in draws]
        images, targets, proposals = zip(*loaded, strict=True)
        files = [self.samples[draw.sample].file for draw in draws]
        padded = PaddedProposals.of(proposals) if self.config.searches else None
        return Batch(*batch_images(images), list(targets), files, padded)

    def _load(self, sample: Sample, flip: bool, scale: float) -> tuple[Image.Image, Target, Tensor]:
        original = read_image(sample.file)
        image = resize_image(original, self.config.size * scale, self.config.max_size * scale)
        proposals = torch.empty(0, 4)
        if self.config.searches:
            proposals = self.search(original, image.size, self.config.train_proposals, sample.file)
        corners = sample.boxes / np.tile(original.size, 2) * np.tile(image.size, 2)
        if flip:
            image = ImageOps.mirror(image)
            for mirrored in (corners, proposals.numpy()):
                mirrored[:, [0, 2]] = image.width - mirrored[:, [2, 0]]
        boxes = ops.clip_boxes_to_image(torch.from_numpy(corners).float(), image.size[::-1])
        labels = np.where(sample.ignored, IGNORED, [self.label_of[name] for name in sample.labels])
        kept = ops.remove_small_boxes(boxes, _THINNEST_BOX)
        return image, Target(boxes[kept], torch.from_numpy(labels).long()[kept]), proposals
