"""The four detectors by name."""

from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.fast_rcnn import FastRCNN
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.rcnn import RCNN
from rcnn_ops.models.spp_net import SPPNet

_BY_NAME = {"faster-rcnn": FasterRCNN, "fast-rcnn": FastRCNN, "spp-net": SPPNet, "rcnn": RCNN}


def create_model(config: DetectorConfig, pretrained: bool = True) -> RegionModel:
    """The detector that `config.model` names. `pretrained` downloads ImageNet weights."""
    return _BY_NAME[config.model](config, pretrained)
