"""The RPN and RoI heads of torchvision's Faster, Mask and Keypoint R-CNN, on our ops."""

from typing import Any

import torch
import torchvision.ops
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads, rpn
from torchvision.models.detection.image_list import ImageList

import rcnn_ops as ops
from rcnn_ops.interop.anchors import AnchorGenerator, is_stock_coder, match, uses_plain_iou
from rcnn_ops.interop.folding import is_watched
from rcnn_ops.nn.sparse import predict_anchors
from rcnn_ops.reference.proposals import by_anchor

Targets = list[dict[str, Tensor]]


def _unpad(padded: Tensor, counts: list[int]) -> list[Tensor]:
    return [rows[:count] for rows, count in zip(padded, counts, strict=True)]


def _is_plain_conv(layer: nn.Module, size: int) -> bool:
    if type(layer) is not nn.Conv2d:
        return False
    shape = (
        layer.kernel_size,
        layer.padding,
        layer.stride,
        layer.dilation,
        layer.groups,
        layer.padding_mode,
    )
    return shape == ((size, size), (size // 2, size // 2), (1, 1), (1, 1), 1, "zeros")


def _plain_convs(head: Any) -> list[nn.Conv2d] | None:
    """The hidden layers of a head that `predict_anchors` can stand in for."""
    if type(head) is not rpn.RPNHead or any(map(is_watched, head.modules())):
        return None
    blocks = [list(block.children()) for block in head.conv.children()]
    plain = all(len(b) == 2 and _is_plain_conv(b[0], 3) and type(b[1]) is nn.ReLU for b in blocks)
    outputs = _is_plain_conv(head.cls_logits, 1) and _is_plain_conv(head.bbox_pred, 1)
    return [block[0] for block in blocks] if blocks and plain and outputs else None


class RegionProposalNetwork(rpn.RegionProposalNetwork):
    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: Targets | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        stock = type(self.anchor_generator) is AnchorGenerator and uses_plain_iou(self)
        if not (stock and is_stock_coder(self.box_coder) and set(self.box_coder.weights) == {1}):
            return super().forward(images, features, targets)
        maps = list(features.values())
        convs = _plain_convs(self.head)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.training and convs is None):
            logits, deltas = self.head(maps)
        cells, strides = self.anchor_generator.levels(images, maps)
        boxes, _, counts = ops.generate_proposals(
            [level.detach() for level in logits],
            [level.detach() for level in deltas],
            cells,
            strides,
            images.image_sizes,
            pre_nms_top_n=self.pre_nms_top_n(),
            post_nms_top_n=self.post_nms_top_n(),
            iou_threshold=self.nms_thresh,
            min_size=self.min_size,
            score_threshold=self.score_thresh,
        )
        proposals = _unpad(boxes, counts.tolist())
        if not self.training:
            return proposals, {}
        if targets is None:
            raise ValueError("an RPN in training mode needs targets")

        sampled, wanted = self._sample(self.anchor_generator(images, maps), targets)
        if convs is None:
            scores, shifts = (
                by_anchor(logits, 1).flatten()[sampled],
                by_anchor(deltas, 4).flatten(0, 1)[sampled],
            )
        else:
            scores, shifts = predict_anchors(
                maps, convs, self.head.cls_logits, self.head.bbox_pred, sampled
            )
        is_object = (torch.arange(len(sampled), device=sampled.device) < len(wanted)).float()
        distance = functional.smooth_l1_loss(
            shifts[: len(wanted)], wanted, beta=1 / 9, reduction="sum"
        )
        return proposals, {
            "loss_objectness": functional.binary_cross_entropy_with_logits(scores, is_object),
            "loss_rpn_box_reg": distance / len(sampled),
        }

    def _sample(self, anchors: list[Tensor], targets: Targets) -> tuple[Tensor, Tensor]:
        """The sampled anchors' numbers in the batch, objects first, and the objects' deltas."""
        boxes = [target["boxes"].reshape(-1, 4) for target in targets]
        matches = [match(self.proposal_matcher, *pair) for pair in zip(boxes, anchors, strict=True)]
        # The sampler's labels are 1, 0 and -1 where the matches are objects, -1 and -2.
        objects, background = self.fg_bg_sampler([m.clamp(max=0) + 1 for m in matches])
        chosen = [mask.nonzero()[:, 0] for mask in objects]
        wanted = [
            ops.encode_boxes(own[matched[i]], grid[i])
            for own, matched, grid, i in zip(boxes, matches, anchors, chosen, strict=True)
        ]
        return torch.cat(
            [torch.cat(masks).nonzero()[:, 0] for masks in (objects, background)]
        ), torch.cat(wanted)


class RoIHeads(roi_heads.RoIHeads):
    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        matches = [
            match(self.proposal_matcher, *pair) for pair in zip(gt_boxes, proposals, strict=True)
        ]
        # As indices, -2 and -1 pick the two appended labels: ignored, and background.
        labels = [
            torch.cat([own.long(), m.new_tensor([-1, 0])])[m]
            for own, m in zip(gt_labels, matches, strict=True)
        ]
        return [m.clamp(min=0) for m in matches], labels

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], ...]:
        if not is_stock_coder(self.box_coder):
            return super().postprocess_detections(
                class_logits, box_regression, proposals, image_shapes
            )
        counts = [len(boxes) for boxes in proposals]
        *padded, found = ops.select_detections(
            pad_sequence(list(class_logits.softmax(-1).split(counts)), batch_first=True),
            pad_sequence(list(box_regression.split(counts)), batch_first=True),
            pad_sequence(proposals, batch_first=True),
            torch.tensor(counts, device=class_logits.device),
            image_shapes,
            score_threshold=self.score_thresh,
            iou_threshold=self.nms_thresh,
            max_detections=min(self.detections_per_img, max(counts) * class_logits.shape[1]),
            weights=self.box_coder.weights,
        )
        return tuple(_unpad(part, found.tolist()) for part in padded)


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign):
    forward: Any = ops.MultiScaleRoIAlign.forward
