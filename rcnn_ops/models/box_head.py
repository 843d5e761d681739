"""The Fast R-CNN head: names and refines proposals, wherever they come from."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops import ops
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import Target, box_loss, concatenate, sample_examples


class PaddedDetections(NamedTuple):
    """A batch's detections, best first. Rows past an image's count are zero."""

    boxes: Tensor  # [B,K,4]
    scores: Tensor  # [B,K]
    labels: Tensor  # [B,K], from 1
    counts: Tensor  # [B]


class BoxHead(nn.Module):
    """RoIAlign, two fully connected layers, then a score and a box for each class."""

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.fc6 = nn.Linear(config.pool_size**2 * config.channels, config.head_width)
        self.fc7 = nn.Linear(config.head_width, config.head_width)
        self.logits = nn.Linear(config.head_width, len(config.classes) + 1)
        self.deltas = nn.Linear(config.head_width, 4 * self.logits.out_features)

    def forward(
        self, features: list[Tensor], proposals: Tensor, counts: Tensor, image_sizes: Tensor
    ) -> PaddedDetections:
        logits, deltas = self.predict(features, proposals)
        detections = ops.select_detections(
            logits.softmax(-1).unflatten(0, proposals.shape[:2]),
            deltas.unflatten(0, proposals.shape[:2]),
            proposals,
            counts,
            image_sizes,
            score_threshold=self.config.score_threshold,
            iou_threshold=self.config.nms_iou,
            max_detections=self.config.max_detections,
            weights=self.config.box_weights,
        )
        return PaddedDetections(*detections)

    def losses(
        self, features: list[Tensor], proposals: Tensor, counts: Tensor, targets: list[Target]
    ) -> dict[str, Tensor]:
        config, iou = self.config, self.config.head_foreground_iou
        rois, drawn = [], []
        for padded, count, target in zip(proposals, counts.tolist(), targets, strict=True):
            # The true boxes give the head foreground before the RPN finds any.
            candidates = torch.cat([padded[:count], target.boxes])
            examples = sample_examples(
                candidates,
                target,
                ops.match_boxes(target.boxes, candidates, iou, iou),
                config.head_samples,
                config.head_foreground_fraction,
                config.box_weights,
            )
            rois.append(candidates[examples.indices])
            drawn.append(examples)
        examples = concatenate(drawn)
        logits, deltas = self.predict(features, rois)
        rows = torch.arange(len(deltas), device=deltas.device)
        class_loss = F.cross_entropy(logits, examples.labels, reduction="sum") / max(len(rows), 1)
        return {
            "head_class": class_loss,
            "head_box": box_loss(deltas.unflatten(1, (-1, 4))[rows, examples.labels], examples),
        }

    def predict(self, features: list[Tensor], rois: Tensor | list[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits `[K,C]` and deltas `[K,4C]` for the RoIs of all images."""
        pooled = ops.multiscale_roi_align(
            features,
            rois,
            self.config.pool_size,
            [1 / stride for stride in self.config.strides],
            self.config.pool_sampling_ratio,
            aligned=True,
            memory_format=torch.channels_last,
        )
        hidden = F.relu(self.fc6(pooled.permute(0, 2, 3, 1).flatten(1)))
        hidden = F.relu(self.fc7(hidden))
        return self.logits(hidden), self.deltas(hidden)
