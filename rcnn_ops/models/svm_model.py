"""What R-CNN and SPP-net share: all but how a region becomes features."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rcnn_ops.models.backbones import RegionLayers
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import (
    PaddedDetections,
    PaddedProposals,
    sample_proposals,
    select_detections,
)
from rcnn_ops.models.sampling import Target, class_loss


class RegionFeatures(NamedTuple):
    spatial: Tensor  # [K,D]: pool5, which still knows where things are, for the regressors
    hidden: Tensor  # [K,width]: fc7, for the SVMs


class SvmHead(nn.Module):
    """A softmax layer for fine-tuning. SVMs and box regressors are fitted afterwards."""

    def __init__(self, classes: int, hidden: RegionLayers, spatial_width: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.logits = nn.Linear(hidden.width, classes + 1)
        nn.init.normal_(self.logits.weight, std=0.01)
        self.svms = nn.Linear(hidden.width, classes).requires_grad_(False)
        self.regressors = nn.Linear(spatial_width, 4 * classes).requires_grad_(False)
        self.clear_regressors()

    def clear_regressors(self) -> None:
        """Detections then have the boxes of their proposals."""
        self.regressors.weight.zero_()
        self.regressors.bias.zero_()

    def forward(self, features: RegionFeatures) -> tuple[Tensor, Tensor]:
        """Scores `[K,C]`, which are 0.5 on an SVM's boundary, and deltas `[K,4C]`."""
        scores = (2 * self.svms(features.hidden)).sigmoid()
        deltas = self.regressors(features.spatial)
        return nn.functional.pad(scores, (1, 0)), nn.functional.pad(deltas, (4, 0))


class SvmModel(RegionModel):
    head: SvmHead

    def describe(self, images: Tensor, rois: Tensor) -> Iterator[RegionFeatures]:
        """The features of RoIs `[K,5]`, in order, and a bounded number at a time."""
        raise NotImplementedError

    def forward(
        self,
        images: Tensor,
        image_sizes: Tensor,
        proposals: PaddedProposals,
        targets: list[Target] | None = None,
    ) -> PaddedDetections | dict[str, Tensor]:
        """As `FastRCNN.forward`. Its one loss is that of fine-tuning."""
        if targets is not None:
            boxes, examples = sample_proposals(self.config, proposals, targets)
            hidden = torch.cat([part.hidden for part in self.describe(images, as_rois(boxes))])
            return {"head_class": class_loss(self.head.logits(hidden), examples)}
        results = [self.head(part) for part in self.describe(images, as_rois([*proposals.boxes]))]
        scores, deltas = (torch.cat(field) for field in zip(*results, strict=True))
        return select_detections(self.config, scores, deltas, proposals, image_sizes)


def as_rois(boxes: list[Tensor]) -> Tensor:
    return torch.cat([nn.functional.pad(own, (1, 0), value=i) for i, own in enumerate(boxes)])
