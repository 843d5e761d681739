"""The ways to train, each as a series of stages. The Faster R-CNN paper has three."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rcnn_ops.models import FasterRCNN, RegionModel, Target
from rcnn_ops.models.backbones import hold_frozen_norms

Losses = dict[str, Tensor]


class Stage(NamedTuple):
    """A stretch of training with its own optimizer. What its losses do not reach stays as it is."""

    name: str
    losses: Callable[..., Losses]  # of images, their sizes, any proposals, and targets
    length: float = 1.0  # as a multiple of the run's epochs or steps
    can_detect: bool = True  # whether the model's parts fit each other yet


class Scheme(nn.Module):
    """Everything that training changes, as one module whose `forward` gives a stage's losses."""

    def __init__(self, model: RegionModel) -> None:
        super().__init__()
        self.model = model

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def imagenet_parameters(self) -> list[nn.Parameter]:
        return self.model.imagenet_parameters()

    def forward(self, stage: Stage, *batch: Any) -> Losses:
        return stage.losses(*batch)

    def train(self, mode: bool = True) -> "Scheme":
        super().train(mode)
        hold_frozen_norms(self)
        return self


class Approximate(Scheme):
    """All four losses at once, with the proposals as constants."""

    def stages(self) -> list[Stage]:
        return [Stage("approximate", self.model)]


class Joint(Scheme):
    """All four losses at once, and the head's also reach the RPN through the proposals."""

    def __init__(self, model: FasterRCNN) -> None:
        super().__init__(model)
        if model.config.pooling != "align":
            raise ValueError(
                "joint training needs pooling 'align': 'max' has no gradient for boxes"
            )

    def stages(self) -> list[Stage]:
        return [Stage("joint", partial(self.model, joint=True))]


class Alternating(Scheme):
    """The RPN and the head each train a backbone of their own; then both adapt to the head's."""

    model: FasterRCNN

    def __init__(self, model: FasterRCNN) -> None:
        super().__init__(model)
        self.first_backbone = copy.deepcopy(model.backbone)

    def stages(self) -> list[Stage]:
        return [
            Stage("RPN", self._rpn, can_detect=False),
            Stage("detector", self._detector, 0.5, can_detect=False),
            Stage("RPN again", self._rpn_again),
            Stage("head again", self._head_again, 0.5),
        ]

    def imagenet_parameters(self) -> list[nn.Parameter]:
        return [*super().imagenet_parameters(), *self.first_backbone.trunk.parameters()]

    def _rpn(self, images: Tensor, sizes: Tensor, targets: list[Target]) -> Losses:
        return self.model.rpn.losses(self.first_backbone(images), sizes, targets)

    def _detector(self, images: Tensor, sizes: Tensor, targets: list[Target]) -> Losses:
        with torch.no_grad():
            proposals = self.model.rpn(_frozen(self.first_backbone, images), sizes)
        return self.model.head.losses(self.model.backbone(images), proposals, targets)

    def _rpn_again(self, images: Tensor, sizes: Tensor, targets: list[Target]) -> Losses:
        return self.model.rpn.losses(_frozen(self.model.backbone, images), sizes, targets)

    def _head_again(self, images: Tensor, sizes: Tensor, targets: list[Target]) -> Losses:
        features = _frozen(self.model.backbone, images)
        with torch.no_grad():
            proposals = self.model.rpn(features, sizes)
        return self.model.head.losses(features, proposals, targets)


class OnProposals(Scheme):
    """The three earlier detectors' one stage. R-CNN and SPP-net need their SVMs to detect."""

    def stages(self) -> list[Stage]:
        return [Stage("fine-tuning", self.model, can_detect=not self.model.config.has_svms)]


SCHEMES = {"approximate": Approximate, "joint": Joint, "alternating": Alternating}


def create_scheme(name: str, model: RegionModel) -> Scheme:
    if isinstance(model, FasterRCNN):
        return SCHEMES[name](model)
    if name != "approximate":
        raise ValueError(f"the scheme {name!r} trains an RPN, and {model.config.model} has none")
    return OnProposals(model)


@torch.no_grad()
def _frozen(backbone: nn.Module, images: Tensor) -> list[Tensor]:
    return backbone.eval()(images)
