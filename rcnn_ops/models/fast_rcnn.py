"""Fast R-CNN (Girshick 2015)."""

from torch import Tensor

from rcnn_ops.models.backbones import create_backbone
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import BoxHead, PaddedDetections, PaddedProposals
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.sampling import Target


class FastRCNN(RegionModel):
    """Faster R-CNN's backbone and box head, on proposals from outside."""

    def __init__(self, config: DetectorConfig, pretrained: bool = True) -> None:
        super().__init__(config, "fast-rcnn")
        self.backbone, region_layers = create_backbone(config, pretrained)
        self.head = BoxHead(config, region_layers)
        self.prepare(pretrained)

    def forward(
        self,
        images: Tensor,
        image_sizes: Tensor,
        proposals: PaddedProposals,
        targets: list[Target] | None = None,
    ) -> PaddedDetections | dict[str, Tensor]:
        """As `FasterRCNN.forward`. The proposals are in the pixels of `images`."""
        features = self.backbone(images)
        if targets is None:
            return self.head(features, proposals, image_sizes)
        return self.head.losses(features, proposals, targets)
