"""What all backbones share."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from rcnn_ops.models.config import DetectorConfig

_EARLY_STRIDE = 4


class Backbone(nn.Module):
    """Turns RGB images `[B,3,H,W]` in 0..1 into one `[B,channels,H/s,W/s]` map a stride `s`."""

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: nn.Module, channels: int) -> None:
        super().__init__()
        self.trunk: Any = trunk
        self.channels = channels
        published = getattr(trunk, "pretrained_cfg", {})
        for key, usual in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, torch.tensor(published.get(key, usual)).view(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.maps(self.normalise(images))

    def normalise(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def maps(self, images: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def early_parameters(self) -> Iterable[nn.Parameter]:
        """Those of the trunk's first layers, which cost much to train and learn little."""
        raise NotImplementedError


class TimmMaps(Backbone):
    """The maps of a timm network at the given strides."""

    def __init__(self, name: str, strides: Sequence[int], pretrained: bool) -> None:
        stages = _find_stages(name, strides)
        needed = [*range(stages[-1] + 1)]
        trunk = create_timm_model(name, pretrained, features_only=True, out_indices=needed)
        self.widths = [trunk.feature_info.channels(stage) for stage in stages]
        super().__init__(trunk, self.widths[-1])
        self.stages = stages

    def maps(self, images: Tensor) -> list[Tensor]:
        stages = self.trunk(images)
        return [channels_second(self.trunk, stages[stage]) for stage in self.stages]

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


class RegionLayers(nn.Module):
    """Turns pooled RoIs `[K,channels,n,n]` into `[K,width]`."""

    width: int
    from_imagenet = False  # whether the layers are the image classifier's own


class FullyConnected(RegionLayers):
    """fc6 and fc7. fc6 reads its input channels-last, as pooling writes it."""

    def __init__(self, config: DetectorConfig, channels: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width = config.head_width
        first, second = config.svd_ranks or (0, 0)
        self.fc6 = _linear(config.bins * channels, self.width, first)
        self.fc7 = _linear(self.width, self.width, second)
        self.dropout = nn.Dropout(dropout)

    def forward(self, pooled: Tensor) -> Tensor:
        hidden = self.dropout(F.relu(self.fc6(pooled.permute(0, 2, 3, 1).flatten(1))))
        return self.dropout(F.relu(self.fc7(hidden)))


def _linear(inputs: int, outputs: int, rank: int) -> nn.Module:
    if not rank:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs))


def hold_frozen_norms(network: nn.Module) -> None:
    """After `train()`: a batch norm whose weights do not learn keeps its statistics too."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
            module.eval()


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    if ":" in name or not timm.is_model(name):
        raise ValueError(
            f"timm has no model {name!r}; a backbone must be alexnet, zf, vgg16, resnet50-c4, "
            "'<timm model>' or '<timm model>-fpn', like 'resnet50-fpn'"
        )
    if timm.list_pretrained(f"{name}.tv_in1k"):
        name += ".tv_in1k"  # torchvision's weights, the usual start for a detector
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm, the hub and its HTTP client each have their own types
        what = "with ImageNet weights" if pretrained else "without weights"
        raise ValueError(f"cannot build a backbone from {name!r} {what}: {error}") from error


def channels_second(network: nn.Module, features: Tensor) -> Tensor:
    come_last = getattr(network, "output_fmt", None) == "NHWC"
    return features.permute(0, 3, 1, 2) if come_last else features


def _find_stages(name: str, strides: Sequence[int]) -> list[int]:
    trunk = create_timm_model(name, pretrained=False, features_only=True)
    if trunk.pretrained_cfg.get("fixed_input_size"):
        raise ValueError(f"backbone {name!r} takes one image size only; pick a convolutional one")
    stage_of = {info["reduction"]: stage for stage, info in enumerate(trunk.feature_info.info)}
    if not set(strides) <= set(stage_of):
        raise ValueError(f"backbone {name!r} has strides {tuple(stage_of)}, but needs {strides}")
    return [stage_of[stride] for stride in strides]
