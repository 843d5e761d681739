"""A whole timm classifier, for R-CNN's crops."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from rcnn_ops.models.backbones.base import Backbone, RegionLayers, create_timm_model
from rcnn_ops.models.config import DetectorConfig


class Classifier(Backbone):
    """Gives the last features, in the network's own layout."""

    def maps(self, images: Tensor) -> list[Tensor]:
        return [self.trunk.forward_features(images)]

    def early_parameters(self) -> Iterable[nn.Parameter]:
        return []  # R-CNN tunes every layer


class Summary(RegionLayers):
    """What the classifier does between its last features and its logits.

    Its width is known only once it has run.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = [network]  # in a list, since its weights are the backbone's

    def forward(self, pooled: Tensor) -> Tensor:
        return self.network[0].forward_head(pooled, pre_logits=True)


def whole_classifier(config: DetectorConfig, pretrained: bool) -> tuple[Backbone, RegionLayers]:
    network = create_timm_model(config.backbone, pretrained, num_classes=0)
    return Classifier(network, network.num_features), Summary(network)
