"""What the four detectors share."""

from typing import TypeVar, cast

import torch
from torch import nn

from rcnn_ops.models.backbones import Backbone, RegionLayers, hold_frozen_norms
from rcnn_ops.models.config import DetectorConfig

Self = TypeVar("Self", bound="RegionModel")


class RegionModel(nn.Module):
    """A backbone, and a head whose `hidden` layers see each region."""

    backbone: Backbone

    def __init__(self, config: DetectorConfig, model: str) -> None:
        super().__init__()
        if config.model != model:
            raise ValueError(f"{type(self).__name__} needs model={model!r}, got {config.model!r}")
        self.config = config

    @property
    def region_layers(self) -> RegionLayers:
        return cast(RegionLayers, self.get_submodule("head.hidden"))

    def prepare(self, pretrained: bool) -> None:
        """The last step of building."""
        self.to(memory_format=torch.channels_last)
        if pretrained:
            self.freeze_early_layers()

    def freeze_early_layers(self) -> None:
        """For trained weights: fixes the first layers, and the norms, which small batches spoil."""
        for parameter in self.backbone.early_parameters():
            parameter.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False).eval()

    def imagenet_parameters(self) -> list[nn.Parameter]:
        """Those that come from the image classifier, and are not new."""
        region = self.region_layers.parameters() if self.region_layers.from_imagenet else []
        return [*self.backbone.trunk.parameters(), *region]

    def train(self: Self, mode: bool = True) -> Self:
        super().train(mode)
        hold_frozen_norms(self)
        return self
