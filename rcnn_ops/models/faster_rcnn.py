"""Faster R-CNN (Ren et al. 2015)."""

import torch
from torch import Tensor

from rcnn_ops.models.backbones import create_backbone
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import BoxHead, PaddedDetections
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.rpn import RegionProposalNetwork
from rcnn_ops.models.sampling import Target


class FasterRCNN(RegionModel):
    """Backbone, RPN and box head. `pretrained` downloads the backbone's ImageNet weights.

    Example:
        >>> model = FasterRCNN(DetectorConfig(classes=("cat", "dog")), pretrained=False).eval()
        >>> model(torch.rand(1, 3, 64, 96), torch.tensor([[64, 90]])).boxes.shape
        torch.Size([1, 100, 4])
    """

    def __init__(self, config: DetectorConfig, pretrained: bool = True) -> None:
        super().__init__(config, "faster-rcnn")
        self.backbone, region_layers = create_backbone(config, pretrained)
        self.rpn = RegionProposalNetwork(config, self.backbone.channels)
        self.head = BoxHead(config, region_layers)
        self.prepare(pretrained)

    def forward(
        self,
        images: Tensor,
        image_sizes: Tensor,
        targets: list[Target] | None = None,
        joint: bool = False,
    ) -> PaddedDetections | dict[str, Tensor]:
        """Detects, with static shapes and no wait for the device; given targets, the four losses.

        Args:
            images: `[B,3,H,W]` RGB in 0..1, padded with zeros at the right and the bottom.
            image_sizes: `[B,2]`, each image's height and width before padding.
            targets: each image's objects, in the pixels of `images`.
            joint: whether the head's losses also reach the RPN, through the proposals' coordinates.
        """
        features = self.backbone(images)
        with torch.set_grad_enabled(joint and torch.is_grad_enabled()):
            proposals = self.rpn(features, image_sizes)
        if targets is None:
            return self.head(features, proposals, image_sizes)
        return {
            **self.rpn.losses(features, image_sizes, targets),
            **self.head.losses(features, proposals, targets),
        }
