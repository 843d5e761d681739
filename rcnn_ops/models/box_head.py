"""The Fast R-CNN head: names and refines proposals, wherever they come from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rcnn_ops import ops
from rcnn_ops.models.backbones import RegionLayers
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import (
    Examples,
    Target,
    box_loss,
    class_loss,
    concatenate,
    sample_examples,
)


class PaddedProposals(NamedTuple):
    """A batch's proposals, best first. Rows past an image's count are zero."""

    boxes: Tensor  # [B,R,4]
    scores: Tensor  # [B,R]
    counts: Tensor  # [B]

    @classmethod
    def of(cls, boxes: Sequence[Tensor]) -> "PaddedProposals":
        """From each image's `[R,4]`, best first. A score is one over the rank."""
        scores = [1 / torch.arange(1, len(own) + 1, device=own.device) for own in boxes]
        counts = torch.tensor([len(own) for own in boxes], device=boxes[0].device)
        return cls(pad_sequence(list(boxes), True), pad_sequence(scores, True), counts)

    def to(self, device: torch.device) -> "PaddedProposals":
        return PaddedProposals(*(field.to(device) for field in self))


class PaddedDetections(NamedTuple):
    """A batch's detections, best first. Rows past an image's count are zero."""

    boxes: Tensor  # [B,K,4]
    scores: Tensor  # [B,K]
    labels: Tensor  # [B,K], from 1
    counts: Tensor  # [B]


def sample_proposals(
    config: DetectorConfig, proposals: PaddedProposals, targets: list[Target]
) -> tuple[list[Tensor], Examples]:
    """The RoIs of each image that reach the loss, and what is wanted of them all."""
    rois, drawn, counts = [], [], proposals.counts.tolist()
    low, high = config.head_background_iou, config.head_foreground_iou
    for padded, count, target in zip(proposals.boxes, counts, targets, strict=True):
        # The true boxes give the head foreground where the proposals have none.
        candidates = torch.cat([padded[:count], target.boxes])
        matches = ops.match_boxes(target.boxes, candidates, low or high, high)
        if low and len(target.boxes):  # what lies between is background, and what is below is not
            matches = matches.where(matches >= 0, -3 - matches)
        examples = sample_examples(
            candidates,
            target,
            matches,
            config.head_samples,
            config.head_foreground_fraction,
            config.balance_objects,
            config.box_weights,
        )
        rois.append(candidates[examples.indices])
        drawn.append(examples)
    return rois, concatenate(drawn)


def select_detections(
    config: DetectorConfig,
    scores: Tensor,
    deltas: Tensor,
    proposals: PaddedProposals,
    image_sizes: Tensor,
) -> PaddedDetections:
    """From scores `[B*R,C]` and deltas `[B*R,4C]`, with the background at 0."""
    detections = ops.select_detections(
        scores.unflatten(0, proposals.boxes.shape[:2]),
        deltas.unflatten(0, proposals.boxes.shape[:2]),
        proposals.boxes,
        proposals.counts,
        image_sizes,
        score_threshold=config.score_threshold,
        iou_threshold=config.nms_iou,
        max_detections=config.max_detections,
        weights=config.box_weights,
    )
    return PaddedDetections(*detections)


class BoxHead(nn.Module):
    """Pooling, the backbone's layers for a RoI, then a score and a box for each class."""

    def __init__(self, config: DetectorConfig, hidden: RegionLayers) -> None:
        super().__init__()
        self.config = config
        self.hidden = hidden
        self.logits = nn.Linear(hidden.width, len(config.classes) + 1)
        self.deltas = nn.Linear(hidden.width, 4 * self.logits.out_features)
        if hidden.from_imagenet:  # a classifier's activations are large
            nn.init.normal_(self.logits.weight, std=0.01)
            nn.init.normal_(self.deltas.weight, std=0.001)

    def forward(
        self, features: list[Tensor], proposals: PaddedProposals, image_sizes: Tensor
    ) -> PaddedDetections:
        logits, deltas = self.predict(features, proposals.boxes)
        return select_detections(self.config, logits.softmax(-1), deltas, proposals, image_sizes)

    def losses(
        self, features: list[Tensor], proposals: PaddedProposals, targets: list[Target]
    ) -> dict[str, Tensor]:
        config = self.config
        rois, examples = sample_proposals(config, proposals, targets)
        logits, deltas = self.predict(features, rois)
        rows = torch.arange(len(deltas), device=deltas.device)
        own_deltas = deltas.unflatten(1, (-1, 4))[rows, examples.labels]
        return {
            "head_class": class_loss(logits, examples),
            "head_box": box_loss(own_deltas, examples, config.head_smooth_l1_beta),
        }

    def predict(self, features: list[Tensor], rois: Tensor | list[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits `[K,C]` and deltas `[K,4C]` for the RoIs of all images."""
        hidden = self.hidden(self.pool(features, rois))
        return self.logits(hidden), self.deltas(hidden)

    def pool(self, features: list[Tensor], rois: Tensor | list[Tensor]) -> Tensor:
        config, layout = self.config, torch.channels_last
        side, scales = config.pool_size, [1 / stride for stride in config.strides]
        if config.pooling == "max":
            return ops.roi_pool(features[0], rois, side, scales[0], layout)
        samples = config.pool_sampling_ratio
        return ops.multiscale_roi_align(
            features, rois, side, scales, samples, aligned=True, memory_format=layout
        )
