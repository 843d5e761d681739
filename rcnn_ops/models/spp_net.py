"""SPP-net (He et al. 2014): the detector, and the classifier that it came from."""

from collections.abc import Iterator, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops import ops
from rcnn_ops.models.backbones import create_backbone
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.svm_model import RegionFeatures, SvmHead, SvmModel

_WINDOWS_AT_A_TIME = 512


class SPPNet(SvmModel):
    """R-CNN with one pass of the convolutions for each scale, and not one for each proposal."""

    def __init__(self, config: DetectorConfig, pretrained: bool = True) -> None:
        super().__init__(config, "spp-net")
        self.backbone, layers = create_backbone(config, pretrained)
        self.head = SvmHead(len(config.classes), layers, config.bins * self.backbone.channels)
        self.prepare(pretrained)

    def freeze_early_layers(self) -> None:
        """Only the fully connected layers are tuned."""
        self.backbone.requires_grad_(False)
        super().freeze_early_layers()

    def describe(self, images: Tensor, rois: Tensor) -> Iterator[RegionFeatures]:
        config = self.config
        choice = self.choose_scales(rois[:, 1:])
        maps = {s: self._map(images, config.spp_scales[s]) for s in choice.unique().tolist()}
        for some, chosen in zip(
            rois.split(_WINDOWS_AT_A_TIME), choice.split(_WINDOWS_AT_A_TIME), strict=True
        ):
            if len(maps) == 1:
                ((s, features),) = maps.items()
                pooled = self._pool(features, some, s)
            else:
                pooled = images.new_empty(len(some), self.head.regressors.in_features)
                for s, features in maps.items():
                    pooled[chosen == s] = self._pool(features, some[chosen == s], s).to(pooled)
            yield RegionFeatures(pooled, self.head.hidden(pooled[..., None, None]))

    def choose_scales(self, boxes: Tensor) -> Tensor:
        """For each box, the index of the scale that brings its area nearest to a crop's."""
        areas = ops.box_area(boxes)[:, None] * boxes.new_tensor(self.config.spp_scales).square()
        return (areas - self.config.crop_size**2).abs().argmin(1)

    def _pool(self, features: Tensor, rois: Tensor, choice: int) -> Tensor:
        scale = self.config.spp_scales[choice] / self.config.strides[0]
        return ops.spp_pool(features, rois, self.config.spp_levels, scale, "max", "paper")

    def _map(self, images: Tensor, scale: float) -> Tensor:
        if scale != 1:
            images = F.interpolate(images, scale_factor=scale, mode="bilinear", antialias=True)
        return self.backbone(images)[0]


class SPPClassifier(RegionModel):
    """An image classifier for any size: logits `[B,classes]` from RGB `[B,3,H,W]` in 0..1.

    Example:
        >>> model = SPPClassifier(("cat", "dog"), pretrained=False).eval()
        >>> model(torch.rand(1, 3, 64, 96)).shape == model(torch.rand(1, 3, 180, 50)).shape
        True
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: str = "resnet18",
        levels: Sequence[int] = (4, 2, 1),
        pretrained: bool = True,
    ) -> None:
        config = DetectorConfig(tuple(classes), backbone, model="spp-net", spp_levels=tuple(levels))
        super().__init__(config, "spp-net")
        self.backbone, layers = create_backbone(config, pretrained)
        self.head = nn.ModuleDict(
            {"hidden": layers, "logits": nn.Linear(layers.width, len(classes))}
        )
        self.prepare(pretrained)

    def forward(self, images: Tensor) -> Tensor:
        pooled = ops.spp_pool(self.backbone(images)[0], levels=self.config.spp_levels)
        return self.head["logits"](self.head["hidden"](pooled[..., None, None]))
