"""What all backbones share."""

from collections.abc import Iterable
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn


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
        images = (images - self.mean) / self.std
        return self.maps(images.contiguous(memory_format=torch.channels_last))

    def maps(self, images: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def early_parameters(self) -> Iterable[nn.Parameter]:
        """Those of the trunk's first layers, which cost much to train and learn little."""
        raise NotImplementedError


class RegionLayers(nn.Module):
    """Turns pooled RoIs `[K,channels,n,n]` into `[K,width]`."""

    width: int


class FullyConnected(RegionLayers):
    """fc6 and fc7. fc6 reads its input channels-last, as pooling writes it."""

    def __init__(self, inputs: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width = width
        self.fc6 = nn.Linear(inputs, width)
        self.fc7 = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, pooled: Tensor) -> Tensor:
        hidden = self.dropout(F.relu(self.fc6(pooled.permute(0, 2, 3, 1).flatten(1))))
        return self.dropout(F.relu(self.fc7(hidden)))


def hold_frozen_norms(network: nn.Module) -> None:
    """After `train()`: a batch norm whose weights do not learn keeps its statistics too."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
            module.eval()


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"there is no backbone '{name}-fpn': timm has no model {name!r}")
    if timm.list_pretrained(f"{name}.tv_in1k"):
        name += ".tv_in1k"  # torchvision's weights, the usual start for a detector
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm, the hub and its HTTP client each have their own types
        what = "with ImageNet weights" if pretrained else "without weights"
        raise ValueError(f"cannot build a backbone from {name!r} {what}: {error}") from error
