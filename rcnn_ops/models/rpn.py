"""The region proposal network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops import ops
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import BACKGROUND, Target, box_loss, concatenate, sample_examples
from rcnn_ops.nn import AnchorGenerator
from rcnn_ops.nn.sparse import predict_anchors


class RegionProposalNetwork(nn.Module):
    """Scores and refines every anchor with a 3x3 convolution that all levels share.

    Proposals need every anchor but, outside joint training, no gradient. The loss needs a gradient
    but few anchors. So the layers run twice: densely, and on the sampled cells alone.
    """

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.anchors = AnchorGenerator(config.anchor_sizes, config.aspect_ratios)
        self.anchors_per_cell = len(self.anchors.cell_anchors[0])
        self.conv = nn.Conv2d(config.channels, config.channels, 3, padding=1)
        self.objectness = nn.Conv2d(config.channels, self.anchors_per_cell, 1)
        self.deltas = nn.Conv2d(config.channels, 4 * self.anchors_per_cell, 1)
        for layer in (self.objectness, self.deltas):
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, features: list[Tensor], image_sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns proposals `[B,R,4]`, best first, and how many of them are real, `[B]`."""
        config = self.config
        hidden = [F.relu(self.conv(level)) for level in features]
        proposals, _, counts = ops.generate_proposals(
            [self.objectness(level) for level in hidden],
            [self.deltas(level) for level in hidden],
            self.anchors.cell_anchors,
            list(config.strides),
            image_sizes,
            pre_nms_top_n=config.rpn_pre_nms_top_n,
            post_nms_top_n=config.train_proposals if self.training else config.test_proposals,
            iou_threshold=config.rpn_nms_iou,
            min_size=config.rpn_min_size,
        )
        return proposals, counts

    def losses(self, features: list[Tensor], targets: list[Target]) -> dict[str, Tensor]:
        config = self.config
        anchors = self.anchors([level.shape[-2:] for level in features], list(config.strides))
        drawn = []
        for image, target in enumerate(targets):
            matches = ops.match_boxes(
                target.boxes,
                anchors,
                config.rpn_background_iou,
                config.rpn_foreground_iou,
                allow_low_quality=True,
            )
            examples = sample_examples(
                anchors, target, matches, config.rpn_samples, config.rpn_foreground_fraction
            )
            drawn.append(examples._replace(indices=examples.indices + image * len(anchors)))
        examples = concatenate(drawn)
        logits, deltas = self.predict_anchors(features, examples.indices)
        is_object = (examples.labels > BACKGROUND).to(logits.dtype)
        return {
            "rpn_objectness": F.binary_cross_entropy_with_logits(logits, is_object),
            "rpn_box": config.rpn_box_weight * box_loss(deltas, examples),
        }

    def predict_anchors(self, features: list[Tensor], indices: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[S]` and deltas `[S,4]` of anchors numbered by image, level, cell and shape."""
        return predict_anchors(features, [self.conv], self.objectness, self.deltas, indices)
