"""R-CNN (Girshick et al. 2014)."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from rcnn_ops import ops
from rcnn_ops.models.backbones import RegionLayers, create_backbone
from rcnn_ops.models.backbones.base import FullyConnected, channels_second
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.svm_model import RegionFeatures, SvmHead, SvmModel

_CONTEXT = 16 / 227  # of a crop's side
_PIXELS_AT_A_TIME = 2**19  # in inference, to bound the memory


class RCNN(SvmModel):
    """Warps each proposal to a square, and runs an image classifier on every one."""

    def __init__(self, config: DetectorConfig, pretrained: bool = True) -> None:
        super().__init__(config, "rcnn")
        self.backbone, layers = create_backbone(config, pretrained)
        published = getattr(self.backbone.trunk, "pretrained_cfg", {})
        is_fixed = published.get("fixed_input_size")
        self.crop_size = published["input_size"][-1] if is_fixed else config.crop_size
        with torch.no_grad():
            self.backbone.eval()
            probe = self._features(torch.zeros(1, 3, self.crop_size, self.crop_size), layers)
        layers.width = probe.hidden.shape[1]
        self.head = SvmHead(len(config.classes), layers, probe.spatial.shape[1])
        self.train().prepare(pretrained)

    def describe(self, images: Tensor, rois: Tensor) -> Iterator[RegionFeatures]:
        images, side = self.backbone.normalise(images), self.crop_size
        count = len(rois) if self.training else _PIXELS_AT_A_TIME // side**2
        for some in rois.split(max(count, 1)):
            crops = ops.warp_regions(
                images, some, side, round(_CONTEXT * side), memory_format=torch.channels_last
            )
            yield self._features(crops, self.head.hidden)

    def _features(self, crops: Tensor, layers: RegionLayers) -> RegionFeatures:
        (last,) = self.backbone.maps(crops)
        if isinstance(layers, FullyConnected):
            pool5 = F.adaptive_max_pool2d(last, self.config.pool_size)
            return RegionFeatures(pool5.flatten(1), layers(pool5))
        hidden = layers(last)
        if last.dim() != 4:  # a transformer's tokens
            return RegionFeatures(hidden, hidden)
        last = channels_second(self.backbone.trunk, last)
        return RegionFeatures(
            F.adaptive_avg_pool2d(last, min(last.shape[-1], 3)).flatten(1), hidden
        )
