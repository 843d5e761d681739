"""The Fast R-CNN head: names and refines proposals, wherever they come from."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops import ops
from rcnn_ops.models.backbones import RegionLayers
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import Target, box_loss, concatenate, sample_examples


class PaddedProposals(NamedTuple):
    """A batch's proposals, best first. Rows past an image's count are zero."""

    boxes: Tensor  # [B,R,4]
    scores: Tensor  # [B,R]
    counts: Tensor  # [B]


class PaddedDetections(NamedTuple):
    """A batch's detections, best first. Rows past an image's count are zero."""

    boxes: Tensor  # [B,K,4]
    scores: Tensor  # [B,K]
    labels: Tensor  # [B,K], from 1
    counts: Tensor  # [B]


class BoxHead(nn.Module):
    """Pooling, the backbone's layers for a RoI, then a score and a box for each class."""

    def __init__(self, config: DetectorConfig, hidden: RegionLayers) -> None:
        super().__init__()
        self.config = config
        self.hidden = hidden
        self.logits = nn.Linear(hidden.width, len(config.classes) + 1)
        self.deltas = nn.Linear(hidden.width, 4 * self.logits.out_features)
        if not config.has_pyramid:  # a classifier's activations are large
            nn.init.normal_(self.logits.weight, std=0.01)
            nn.init.normal_(self.deltas.weight, std=0.001)

    def forward(
        self, features: list[Tensor], proposals: PaddedProposals, image_sizes: Tensor
    ) -> PaddedDetections:
        logits, deltas = self.predict(features, proposals.boxes)
        detections = ops.select_detections(
            logits.softmax(-1).unflatten(0, proposals.boxes.shape[:2]),
            deltas.unflatten(0, proposals.boxes.shape[:2]),
            proposals.boxes,
            proposals.counts,
            image_sizes,
            score_threshold=self.config.score_threshold,
            iou_threshold=self.config.nms_iou,
            max_detections=self.config.max_detections,
            weights=self.config.box_weights,
        )
        return PaddedDetections(*detections)

    def losses(
        self, features: list[Tensor], proposals: PaddedProposals, targets: list[Target]
    ) -> dict[str, Tensor]:
        config, iou = self.config, self.config.head_foreground_iou
        rois, drawn, counts = [], [], proposals.counts.tolist()
        for padded, count, target in zip(proposals.boxes, counts, targets, strict=True):
            # The true boxes give the head foreground before the RPN finds any.
            candidates = torch.cat([padded[:count], target.boxes])
            examples = sample_examples(
                candidates,
                target,
                ops.match_boxes(target.boxes, candidates, iou, iou),
                config.head_samples,
                config.head_foreground_fraction,
                config.balance_objects,
                config.box_weights,
            )
            rois.append(candidates[examples.indices])
            drawn.append(examples)
        examples = concatenate(drawn)
        logits, deltas = self.predict(features, rois)
        rows = torch.arange(len(deltas), device=deltas.device)
        class_loss = F.cross_entropy(logits, examples.labels, reduction="sum") / max(len(rows), 1)
        own_deltas = deltas.unflatten(1, (-1, 4))[rows, examples.labels]
        return {
            "head_class": class_loss,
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
