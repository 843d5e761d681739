"""A timm network with a feature pyramid on top."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PyramidBackbone(nn.Module):
    """Turns RGB images `[B,3,H,W]` in 0..1 into one `[B,channels,H/s,W/s]` map a stride `s`.

    `name` is `<timm model>-fpn`. With `pretrained`, the trunk starts from its ImageNet weights,
    and its norm layers and earliest stage are frozen.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: Sequence[int], channels: int, pretrained: bool) -> None:
        super().__init__()
        self.stages = _find_stages(name, strides)
        self.trunk = _create_trunk(name, pretrained, out_indices=[*range(self.stages[-1] + 1)])
        widths = [self.trunk.feature_info.channels(stage) for stage in self.stages]
        self.lateral = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in widths)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.trunk.pretrained_cfg[key]).view(3, 1, 1))
        self.frozen_norms: list[nn.Module] = []
        if pretrained:
            self._freeze()

    def forward(self, images: Tensor) -> list[Tensor]:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        stages = self.trunk(images)
        maps = [conv(stages[stage]) for conv, stage in zip(self.lateral, self.stages, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + F.interpolate(maps[level + 1], maps[level].shape[-2:])
        return [conv(level) for conv, level in zip(self.smooth, maps, strict=True)]

    def train(self, mode: bool = True) -> "PyramidBackbone":
        super().train(mode)
        for norm in self.frozen_norms:
            norm.eval()
        return self

    @torch.enable_grad()
    def _freeze(self) -> None:
        """Small batches spoil norm statistics, and early layers cost much and learn little."""
        self.frozen_norms = [m for m in self.trunk.modules() if isinstance(m, nn.BatchNorm2d)]
        self.train()
        if self.stages[0] > 0:
            # Layer names differ between timm's families; the autograd graph does not.
            early = self.trunk(torch.zeros(1, 3, 64, 64))[self.stages[0] - 1]
            early.sum().backward()
            for parameter in self.trunk.parameters():
                parameter.requires_grad_(parameter.grad is None)
            self.trunk.zero_grad()
        for norm in self.frozen_norms:
            norm.requires_grad_(False)


def _find_stages(name: str, strides: Sequence[int]) -> list[int]:
    trunk = _create_trunk(name, pretrained=False)
    if trunk.pretrained_cfg.get("fixed_input_size"):
        raise ValueError(f"backbone {name!r} takes one image size only; pick a convolutional one")
    stage_of = {info["reduction"]: stage for stage, info in enumerate(trunk.feature_info.info)}
    if not set(strides) <= set(stage_of):
        raise ValueError(f"backbone {name!r} has strides {tuple(stage_of)}, but needs {strides}")
    return [stage_of[stride] for stride in strides]


def _create_trunk(name: str, pretrained: bool, **options: Any) -> Any:
    model = name.removesuffix("-fpn")
    if model == name or not timm.is_model(model):
        raise ValueError(f"backbone must be '<timm model>-fpn', like 'resnet50-fpn', got {name!r}")
    if timm.list_pretrained(f"{model}.tv_in1k"):
        model += ".tv_in1k"  # torchvision's weights, the usual start for a detector
    try:
        return timm.create_model(model, pretrained=pretrained, features_only=True, **options)
    except Exception as error:  # timm, the hub and its HTTP client each have their own types
        what = "with ImageNet weights" if pretrained else "without weights"
        raise ValueError(f"cannot build backbone {name!r} {what}: {error}") from error
