"""torchvision's anchors and matching, on our ops."""

import torch
from torch import Tensor
from torchvision.models.detection import _utils, anchor_utils
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from rcnn_ops import ops
from rcnn_ops.reference.arithmetic import real_type
from rcnn_ops.reference.boxes import MAX_LOG_SCALE


class AnchorGenerator(anchor_utils.AnchorGenerator):
    cell_anchors: list[Tensor]

    def levels(
        self, images: ImageList, maps: list[Tensor]
    ) -> tuple[list[Tensor], list[tuple[int, int]]]:
        """Each level's cell anchors and strides. Those round down, as its weights were trained."""
        if len(maps) != len(self.cell_anchors):
            raise ValueError(
                f"there are anchor sizes for {len(self.cell_anchors)} maps, got {len(maps)}"
            )
        self.cell_anchors = [
            cell.to(maps[0].device, real_type(maps[0])) for cell in self.cell_anchors
        ]
        height, width = images.tensors.shape[-2:]
        return self.cell_anchors, [(height // m.shape[-2], width // m.shape[-1]) for m in maps]

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        levels = zip(*self.levels(image_list, feature_maps), feature_maps, strict=True)
        anchors = [ops.generate_anchors(cell, m.shape[-2:], stride) for cell, stride, m in levels]
        return [torch.cat(anchors) for _ in image_list.image_sizes]


def match(matcher: _utils.Matcher, targets: Tensor, candidates: Tensor) -> Tensor:
    if type(matcher) is not _utils.Matcher and targets.numel():
        return matcher(ops.box_iou(targets, candidates))
    limits = matcher.low_threshold, matcher.high_threshold
    return ops.match_boxes(
        targets.reshape(-1, 4), candidates, *limits, matcher.allow_low_quality_matches
    )


def uses_plain_iou(module: torch.nn.Module) -> bool:
    return module.box_similarity is box_iou


def is_stock_coder(coder: _utils.BoxCoder) -> bool:
    return type(coder) is _utils.BoxCoder and coder.bbox_xform_clip == MAX_LOG_SCALE
