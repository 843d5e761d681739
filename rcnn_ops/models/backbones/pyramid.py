"""A timm network with a feature pyramid (Lin et al. 2017) on top."""

import copy
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rcnn_ops.models.backbones.base import Backbone, FullyConnected, RegionLayers, create_timm_model
from rcnn_ops.models.config import DetectorConfig

_EARLY_STRIDE = 4


class Pyramid(Backbone):
    def __init__(self, name: str, strides: Sequence[int], channels: int, pretrained: bool) -> None:
        stages = _find_stages(name, strides)
        needed = [*range(stages[-1] + 1)]
        trunk = create_timm_model(name, pretrained, features_only=True, out_indices=needed)
        super().__init__(trunk, channels)
        self.stages = stages
        self.channels_come_last = getattr(trunk, "output_fmt", None) == "NHWC"
        widths = [trunk.feature_info.channels(stage) for stage in stages]
        self.lateral = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in widths)

    def maps(self, images: Tensor) -> list[Tensor]:
        stages = self.trunk(images)
        if self.channels_come_last:
            stages = [stage.permute(0, 3, 1, 2) for stage in stages]
        maps = [conv(stages[stage]) for conv, stage in zip(self.lateral, self.stages, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + F.interpolate(maps[level + 1], maps[level].shape[-2:])
        return [conv(level) for conv, level in zip(self.smooth, maps, strict=True)]

    @torch.enable_grad()
    def early_parameters(self) -> Iterable[nn.Parameter]:
        # Layer names differ between timm's families; the autograd graph does not.
        probe = copy.deepcopy(self.trunk).eval().requires_grad_()
        stages = zip(
            probe(self.mean.new_zeros(1, 3, 64, 64)), probe.feature_info.reduction(), strict=True
        )
        for stage, stride in stages:
            if stride == _EARLY_STRIDE:
                stage.sum().backward(retain_graph=True)
        pairs = zip(self.trunk.parameters(), probe.parameters(), strict=True)
        return [parameter for parameter, twin in pairs if twin.grad is not None]


def pyramid(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    name, channels = config.backbone.removesuffix("-fpn"), config.channels
    return (
        Pyramid(name, config.strides, channels, pretrained),
        FullyConnected(config.pool_size**2 * channels, config.head_width),
    )


def _find_stages(name: str, strides: Sequence[int]) -> list[int]:
    trunk = create_timm_model(name, pretrained=False, features_only=True)
    if trunk.pretrained_cfg.get("fixed_input_size"):
        raise ValueError(
            f"backbone '{name}-fpn' takes one image size only; pick a convolutional one"
        )
    stage_of = {info["reduction"]: stage for stage, info in enumerate(trunk.feature_info.info)}
    if not set(strides) <= set(stage_of):
        raise ValueError(
            f"backbone '{name}-fpn' has strides {tuple(stage_of)}, but needs {strides}"
        )
    return [stage_of[stride] for stride in strides]
