"""The region proposal network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops import ops
from rcnn_ops.models.box_head import PaddedProposals
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import (
    BACKGROUND,
    Examples,
    Target,
    box_loss,
    concatenate,
    sample_examples,
)
from rcnn_ops.nn import AnchorGenerator
from rcnn_ops.nn.sparse import predict_anchors


class RegionProposalNetwork(nn.Module):
    """Scores and refines every anchor with a 3x3 convolution that all levels share.

    Proposals need every anchor but, outside joint training, no gradient. The loss needs a gradient
    but few anchors. So the layers run twice: densely, and on the sampled cells alone.
    """

    def __init__(self, config: DetectorConfig, in_channels: int) -> None:
        super().__init__()
        self.config = config
        self.anchors = AnchorGenerator(
            config.anchor_sizes, config.aspect_ratios, config.anchor_convention
        )
        anchors_per_cell = self.anchors.anchors_per_cell[0]
        self.conv = nn.Conv2d(in_channels, config.channels, 3, padding=1)
        self.objectness = nn.Conv2d(config.channels, anchors_per_cell, 1)
        self.deltas = nn.Conv2d(config.channels, 4 * anchors_per_cell, 1)
        for layer in (self.objectness, self.deltas):
            nn.init.normal_(layer.weight, std=0.01)

    def forward(
        self, features: list[Tensor], image_sizes: Tensor, count: int = 0
    ) -> PaddedProposals:
        """The best `count` proposals an image; by default as many as the config says."""
        config = self.config
        before_nms, after_nms = (
            (config.train_pre_nms_top_n, config.train_proposals)
            if self.training
            else (config.test_pre_nms_top_n, config.test_proposals)
        )
        hidden = [F.relu(self.conv(level)) for level in features]
        proposals = ops.generate_proposals(
            [self.objectness(level) for level in hidden],
            [self.deltas(level) for level in hidden],
            self.anchors.cell_anchors,
            list(config.strides),
            image_sizes,
            pre_nms_top_n=max(before_nms, count),
            post_nms_top_n=count or after_nms,
            iou_threshold=config.rpn_nms_iou,
            min_size=config.rpn_min_size,
        )
        return PaddedProposals(*proposals)

    def losses(
        self, features: list[Tensor], image_sizes: Tensor, targets: list[Target]
    ) -> dict[str, Tensor]:
        config = self.config
        anchors = self.anchors([level.shape[-2:] for level in features], list(config.strides))
        drawn = []
        for image, (size, target) in enumerate(zip(image_sizes.tolist(), targets, strict=True)):
            examples = self.sample_anchors(anchors, size, target)
            drawn.append(examples._replace(indices=examples.indices + image * len(anchors)))
        examples = concatenate(drawn)
        logits, deltas = self.predict_anchors(features, examples.indices)
        is_object = (examples.labels > BACKGROUND).to(logits.dtype)
        objectness = F.binary_cross_entropy_with_logits(logits, is_object, reduction="sum")
        return {
            "rpn_objectness": objectness / max(len(logits), 1),
            "rpn_box": config.rpn_box_weight
            * box_loss(deltas, examples, config.rpn_smooth_l1_beta),
        }

    def sample_anchors(self, anchors: Tensor, size: tuple[int, int], target: Target) -> Examples:
        config, usable = self.config, torch.arange(len(anchors), device=anchors.device)
        if config.rpn_ignores_border:
            usable = usable[(ops.clip_boxes_to_image(anchors, size) == anchors).all(1)]
            anchors = anchors[usable]
        low, high = config.rpn_background_iou, config.rpn_foreground_iou
        examples = sample_examples(
            anchors,
            target,
            ops.match_boxes(target.boxes, anchors, low, high, allow_low_quality=True),
            config.rpn_samples,
            config.rpn_foreground_fraction,
            config.balance_objects,
        )
        return examples._replace(indices=usable[examples.indices])

    def predict_anchors(self, features: list[Tensor], indices: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[S]` and deltas `[S,4]` of anchors numbered by image, level, cell and shape."""
        return predict_anchors(features, [self.conv], self.objectness, self.deltas, indices)
