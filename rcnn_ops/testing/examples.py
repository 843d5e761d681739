"""A small call of every op, on inputs away from ties and kinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import rcnn_ops as ops
from rcnn_ops.testing.inputs import distinct_features, smooth_rois, untied_boxes


@dataclass(frozen=True)
class Example:
    name: str
    function: Callable[..., Any]  # of the inputs alone; the first result is the differentiable one
    inputs: tuple[Tensor, ...]
    differentiable: bool = True
    # Given the inputs, what to take finite differences of, if that is not the function.
    numerical: Callable[..., Callable[..., Tensor]] | None = None


def _with_alpha_frozen(distance_iou: Callable[..., Tensor], matrix: bool) -> Callable[..., Any]:
    """CIoU, or its loss, with alpha fixed at the given boxes."""

    def mismatch(a: Tensor, b: Tensor) -> Tensor:
        a, b = (((t[:, 2] - t[:, 0]) / (t[:, 3] - t[:, 1])).atan() for t in (a, b))
        return 4 / math.pi**2 * ((a[:, None] if matrix else a) - b).square()

    def freeze(a: Tensor, b: Tensor) -> Callable[..., Tensor]:
        iou = ops.box_iou(a, b) if matrix else ops.box_iou(a, b).diagonal()
        alpha = mismatch(a, b) / (1 - iou + mismatch(a, b) + 1e-7)
        return lambda a, b: distance_iou(a, b) + (-alpha if matrix else alpha) * mismatch(a, b)

    return freeze


def _turned(boxes: Tensor) -> Tensor:
    angles = 80 * distinct_features(*boxes.shape[:-1], 1) + 7
    return torch.cat([ops.box_convert(boxes, "xyxy", "cxcywh"), angles], -1)


def _box_examples() -> list[Example]:
    pair = untied_boxes(6, seed=1).chunk(2)
    deltas, weights = distinct_features(3, 4), (10.0, 10.0, 5.0, 5.0)
    frozen = _with_alpha_frozen(ops.distance_box_iou, matrix=True)
    frozen_loss = _with_alpha_frozen(ops.distance_box_iou_loss, matrix=False)
    return [
        Example("box_iou", ops.box_iou, pair),
        Example(
            "box_iou rotated",
            lambda a, b: ops.box_iou(a, b, "cxcywhr"),
            _turned(torch.cat(pair)).chunk(2),
        ),
        Example("generalized_box_iou", ops.generalized_box_iou, pair),
        Example("distance_box_iou", ops.distance_box_iou, pair),
        Example("complete_box_iou", ops.complete_box_iou, pair, numerical=frozen),
        Example("generalized_box_iou_loss", ops.generalized_box_iou_loss, pair),
        Example("distance_box_iou_loss", ops.distance_box_iou_loss, pair),
        Example("complete_box_iou_loss", ops.complete_box_iou_loss, pair, numerical=frozen_loss),
        Example("encode_boxes", lambda a, b: ops.encode_boxes(a, b, weights), pair),
        Example("decode_boxes", lambda d, b: ops.decode_boxes(d, b, weights), (deltas, pair[1])),
        Example(
            "clip_boxes_to_image", lambda b: ops.clip_boxes_to_image(b, (8, 12)), (pair[0] - 3.1,)
        ),
        Example("box_convert", lambda b: ops.box_convert(b, "xyxy", "cxcywh"), pair[:1]),
        Example("box_area", ops.box_area, pair[:1]),
        Example("generate_anchors", lambda a: ops.generate_anchors(a, (2, 3), (16, 8)), pair[:1]),
    ]


def _pooling_examples() -> list[Example]:
    features, scores = distinct_features(2, 1, 4, 5), distinct_features(1, 4, 3, 4)
    adaptive, sampled = (smooth_rois(1, features.shape, 2, 0.5, ratio) for ratio in (-1, 2))
    sensitive = smooth_rois(2, scores.shape, 2, 0.5, 2)
    coarse = distinct_features(2, 1, 2, 3, seed=1)
    # One RoI for each level, smooth at either scale.
    spread = torch.tensor(
        [[[0.31, 0.43, 3.17, 2.91]], [[1.13, 0.71, 9.23, 7.37]]], dtype=torch.float64
    )

    def pyramid(fine: Tensor, coarse: Tensor, boxes: Tensor) -> Tensor:
        return ops.multiscale_roi_align([fine, coarse], boxes, 2, [0.5, 0.25], 2, False, 4, 2)

    return [
        Example("roi_align", lambda x, b: ops.roi_align(x, b, 2, 0.5, 2), (features, sampled)),
        Example(
            "roi_align aligned",
            lambda x, b: ops.roi_align(x, b, 2, 0.5, -1, True),
            (features, adaptive),
        ),
        Example("multiscale_roi_align", pyramid, (features, coarse, spread)),
        Example(
            "precise_roi_pool", lambda x, b: ops.precise_roi_pool(x, b, 2, 0.5), (features, sampled)
        ),
        Example(
            "roi_align_rotated",
            lambda x, b: ops.roi_align_rotated(x, b, 2, 0.5, 2),
            (features, _turned(sampled)),
        ),
        Example(
            "ps_roi_align", lambda x, b: ops.ps_roi_align(x, b, 2, 0.5, 2), (scores, sensitive)
        ),
        Example("ps_roi_pool", lambda x, b: ops.ps_roi_pool(x, b, 2, 0.5), (scores, sensitive)),
        Example(
            "warp_regions", lambda x, b: ops.warp_regions(x, b, 3, 1), (features, spread / 5 + 0.6)
        ),
        Example("roi_pool", lambda x, b: ops.roi_pool(x, b, 2, 0.5), (features, sampled)),
        Example("spp_pool max", lambda x, b: ops.spp_pool(x, b, (2, 1), 0.5), (features, sampled)),
        Example("spp_pool avg", lambda x: ops.spp_pool(x, levels=(3, 1), mode="avg"), (features,)),
    ]


def _proposals(logits: Tensor, deltas: Tensor) -> tuple[Tensor, ...]:
    cells = logits.new_tensor([[-5, -3, 5, 3], [-3, -5, 3, 5]])
    return ops.generate_proposals(
        [logits],
        [deltas],
        [cells],
        [4],
        logits.new_tensor([[9, 10]]),
        pre_nms_top_n=6,
        post_nms_top_n=5,
        iou_threshold=0.4,
        min_size=1,
    )


def _detections(scores: Tensor, deltas: Tensor, proposals: Tensor) -> tuple[Tensor, ...]:
    counts = torch.full((1,), 2, device=scores.device)
    return ops.select_detections(
        scores,
        deltas,
        proposals,
        counts,
        scores.new_tensor([[12, 13]]),
        score_threshold=0.1,
        iou_threshold=0.5,
        max_detections=4,
        weights=(10.0, 10.0, 5.0, 5.0),
    )


def _selection_examples() -> list[Example]:
    boxes, scores = untied_boxes(40), (distinct_features(40) + 1) / 2
    head = (distinct_features(1, 2, 3) + 1) / 2, distinct_features(1, 2, 12), untied_boxes(2)[None]

    def batched(boxes: Tensor, scores: Tensor) -> Tensor:
        return ops.batched_nms(
            boxes, scores, torch.arange(boxes.shape[0], device=boxes.device) % 3, 0.31
        )

    choices: list[tuple[str, Callable[..., Any], tuple[Tensor, ...]]] = [
        (
            "match_boxes",
            lambda t, c: ops.match_boxes(t, c, 0.21, 0.51, True),
            (boxes[:5], boxes[5:]),
        ),
        ("remove_small_boxes", lambda b: ops.remove_small_boxes(b, 3.1), (boxes,)),
        ("nms", lambda b, s: ops.nms(b, s, 0.31), (boxes, scores)),
        ("batched_nms", batched, (boxes, scores)),
        (
            "nms_padded",
            lambda b, s: ops.nms_padded(b, s, 0.31, 12),
            (boxes.view(2, 20, 4), scores.view(2, 20)),
        ),
        ("nms_rotated", lambda b, s: ops.nms_rotated(b, s, 0.31), (_turned(boxes), scores)),
        ("soft_nms", ops.soft_nms, (boxes, scores)),
    ]
    return [
        Example(
            "generate_proposals",
            _proposals,
            (distinct_features(1, 2, 2, 2), distinct_features(1, 8, 2, 2) / 4),
        ),
        Example("select_detections", _detections, head),
        *(Example(*choice, differentiable=False) for choice in choices),
    ]


def all_examples() -> list[Example]:
    return _box_examples() + _pooling_examples() + _selection_examples()
