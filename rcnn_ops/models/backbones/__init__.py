"""An image classifier, cut in two: layers that see the image, and layers that see each RoI."""

from rcnn_ops.models.backbones.base import Backbone, RegionLayers, hold_frozen_norms
from rcnn_ops.models.backbones.classifier import whole_classifier
from rcnn_ops.models.backbones.pyramid import pyramid
from rcnn_ops.models.backbones.single_map import alexnet, resnet50_c4, timm_map, vgg16, zf
from rcnn_ops.models.config import DetectorConfig

__all__ = ["Backbone", "RegionLayers", "create_backbone", "hold_frozen_norms"]

_BY_NAME = {"alexnet": alexnet, "zf": zf, "vgg16": vgg16, "resnet50-c4": resnet50_c4}


def create_backbone(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    """Both parts of `config.backbone`. `pretrained` downloads its ImageNet weights."""
    of_timm = (
        pyramid if config.has_pyramid else whole_classifier if config.model == "rcnn" else timm_map
    )
    return _BY_NAME.get(config.backbone, of_timm)(config, pretrained)
