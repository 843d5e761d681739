"""A timm network with a feature pyramid (Lin et al. 2017) on top."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops.models.backbones.base import Backbone, FullyConnected, RegionLayers, TimmMaps
from rcnn_ops.models.config import DetectorConfig


class Pyramid(TimmMaps):
    def __init__(self, name: str, strides: Sequence[int], channels: int, pretrained: bool) -> None:
        super().__init__(name, strides, pretrained)
        self.channels = channels
        self.lateral = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in self.widths)
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in strides)

    def maps(self, images: Tensor) -> list[Tensor]:
        stages = super().maps(images)
        maps = [conv(stage) for conv, stage in zip(self.lateral, stages, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + F.interpolate(maps[level + 1], maps[level].shape[-2:])
        return [conv(level) for conv, level in zip(self.smooth, maps, strict=True)]


def pyramid(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    name, channels = config.backbone.removesuffix("-fpn"), config.channels
    return Pyramid(name, config.strides, channels, pretrained), FullyConnected(config, channels)
