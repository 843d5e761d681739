"""An image classifier, cut in two: layers that see the image, and layers that see each RoI."""

from rcnn_ops.models.backbones.base import Backbone, RegionLayers, hold_frozen_norms
from rcnn_ops.models.backbones.pyramid import pyramid
from rcnn_ops.models.backbones.single_map import resnet50_c4, vgg16, zf
from rcnn_ops.models.config import DetectorConfig

__all__ = ["Backbone", "RegionLayers", "create_backbone", "hold_frozen_norms"]

_BY_NAME = {"zf": zf, "vgg16": vgg16, "resnet50-c4": resnet50_c4}


def create_backbone(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    """Both parts of `config.backbone`. `pretrained` downloads its ImageNet weights."""
    return _BY_NAME.get(config.backbone, pyramid)(config, pretrained)
