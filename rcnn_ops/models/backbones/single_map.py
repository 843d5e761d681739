"""The papers' backbones, and their like from timm. Each gives one map, at stride 16."""

from collections.abc import Iterable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import models

from rcnn_ops.models.backbones.base import (
    Backbone,
    FullyConnected,
    RegionLayers,
    TimmMaps,
    create_timm_model,
)
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.downloads import download_tensors


class SingleMap(Backbone):
    def __init__(self, trunk: nn.Sequential, channels: int, early_layers: int) -> None:
        super().__init__(trunk, channels)
        self.early_layers = early_layers

    def maps(self, images: Tensor) -> list[Tensor]:
        return [self.trunk(images)]

    def early_parameters(self) -> Iterable[nn.Parameter]:
        return list(self.trunk[: self.early_layers].parameters())


class WithinChannelNorm(nn.Module):
    """Local response normalisation over 3x3 pixels. torch's own runs across channels."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps * (1 + 5e-5 * F.avg_pool2d(maps.square(), 3, stride=1, padding=1)) ** -0.75


class LastStage(RegionLayers):
    """A ResNet's conv5, and the mean over what is left of the RoI."""

    from_imagenet = True

    def __init__(self, stage: nn.Module, width: int) -> None:
        super().__init__()
        self.stage = stage
        self.width = width

    def forward(self, pooled: Tensor) -> Tensor:
        return self.stage(pooled).mean((2, 3))


def timm_map(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    backbone = TimmMaps(config.backbone, config.strides, pretrained)
    return backbone, FullyConnected(config, backbone.channels)


def alexnet(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    net, region = models.alexnet(), _with_dropout(config, 256)
    if pretrained:
        net.load_state_dict(download_tensors(models.AlexNet_Weights.DEFAULT))
        _copy_classifier(config, region, net.classifier[1], net.classifier[4], side=6)
    # On a whole image, padding keeps conv5's cell i at pixel 16i, where pooling takes it to be.
    if config.model != "rcnn":
        net.features[0].padding = (5, 5)
        net.features[2].padding = net.features[5].padding = 1
    return SingleMap(net.features[:-1], 256, early_layers=3), region


def zf(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    if pretrained:
        raise ValueError("zf has no ImageNet weights: it trains with pretrained=False")

    def conv(inputs: int, outputs: int, side: int, stride: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2)
        nn.init.kaiming_normal_(layer.weight)
        return [layer, nn.ReLU(inplace=True)]

    trunk = nn.Sequential(
        *(*conv(3, 96, 7, stride=2), WithinChannelNorm(), nn.MaxPool2d(3, 2, padding=1)),
        *(*conv(96, 256, 5, stride=2), WithinChannelNorm(), nn.MaxPool2d(3, 2, padding=1)),
        *(*conv(256, 384, 3), *conv(384, 384, 3), *conv(384, 256, 3)),
    )
    return SingleMap(trunk, 256, early_layers=0), _with_dropout(config, 256)


def vgg16(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    vgg, region = create_timm_model("vgg16", pretrained), _with_dropout(config, 512)
    if pretrained:
        _copy_classifier(config, region, vgg.pre_logits.fc1, vgg.pre_logits.fc2, side=7)
    return SingleMap(vgg.features[:-1], 512, early_layers=10), region


def resnet50_c4(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    net = create_timm_model("resnet50", pretrained)
    trunk = nn.Sequential(
        net.conv1, net.bn1, net.act1, net.maxpool, net.layer1, net.layer2, net.layer3
    )
    return SingleMap(trunk, 1024, early_layers=5), LastStage(net.layer4, net.num_features)


def _with_dropout(config: DetectorConfig, channels: int) -> FullyConnected:
    region = FullyConnected(config, channels, dropout=0.5)
    region.from_imagenet = config.model != "spp-net"
    return region


def _copy_classifier(
    config: DetectorConfig, region: FullyConnected, fc6: Any, fc7: Any, side: int
) -> None:
    """Takes over the classifier's two layers, linear or convolutional, if they have our shapes."""
    if (config.bins, config.head_width, config.svd_ranks) != (side**2, 4096, ()):
        return
    for ours, theirs, n in ((region.fc6, fc6, side), (region.fc7, fc7, 1)):
        weight = theirs.weight.view(4096, -1, n, n).permute(0, 2, 3, 1).flatten(1)
        ours.load_state_dict({"weight": weight, "bias": theirs.bias})
