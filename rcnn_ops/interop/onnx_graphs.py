"""The detector's ops in standard ONNX operators.

Proposals and detections are first rewritten in plain torch with static shapes, around one
placeholder for NMS. That and pooling are then translated by hand.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18 as op
from torch import Tensor
from torch.nn import functional

from rcnn_ops import _codes, reference
from rcnn_ops.reference.proposals import by_anchor, clip_to_images, pick

OPSET = 18

_library = torch.library.Library("rcnn_ops_onnx", "DEF")
_library.define("survivors(Tensor boxes, Tensor scores, float iou_threshold, int limit) -> Tensor")
_library.impl(
    "survivors", lambda _, scores, *__: torch.empty_like(scores, dtype=torch.bool), "Meta"
)


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The top scores of each row, however short it is. Where they are -inf, the index is -1."""
    values, indices = functional.pad(scores, (0, count), value=-math.inf).topk(count)
    return values, indices.where(values > -math.inf, -1)


def _suppress(
    decoded: Tensor,
    scores: Tensor,
    image_sizes: Tensor,
    min_size: float,
    iou_threshold: float,
    limit: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes boxes `[B, groups, N, 4]`, with -inf as the score of those left out."""
    boxes = clip_to_images(decoded.flatten(1, 2), image_sizes)
    usable = decoded.isfinite().all(-1) & reference.large_boxes(boxes, min_size).view_as(scores)
    scores = scores.where(usable, -math.inf)
    alive = torch.ops.rcnn_ops_onnx.survivors(
        boxes.view_as(decoded).flatten(0, 1), scores.flatten(0, 1), iou_threshold, limit
    )
    values, chosen = _best(scores.where(alive.view_as(scores), -math.inf).flatten(1), limit)
    return pick(boxes, chosen), values, chosen


def _generate_proposals(
    objectness: Sequence[Tensor],
    deltas: Sequence[Tensor],
    cell_anchors: Sequence[Tensor],
    strides: Sequence[int],
    image_sizes: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    iou_threshold: float,
    min_size: float,
    score_threshold: float,
) -> tuple[Tensor, ...]:
    levels, first = [], 0
    for i, (scores, shifts, cell) in enumerate(zip(objectness, deltas, cell_anchors, strict=True)):
        logits, best = _best(by_anchor([scores], 1)[..., 0], pre_nms_top_n)
        anchors = reference.generate_anchors(
            cell, scores.shape[2], scores.shape[3], *strides[2 * i : 2 * i + 2]
        )
        boxes = reference.decode_boxes(
            pick(by_anchor([shifts], 4), best), anchors[best], (1, 1, 1, 1)
        )
        levels.append(
            (boxes, logits.where(logits.sigmoid() >= score_threshold, -math.inf), best + first)
        )
        first += anchors.shape[0]
    boxes, logits, numbers = (torch.stack(part, 1) for part in zip(*levels, strict=True))
    boxes, logits, chosen = _suppress(
        boxes, logits, image_sizes, min_size, iou_threshold, post_nms_top_n
    )
    numbers = pick(numbers.flatten(1)[..., None] + 1, chosen)[..., 0] - 1
    return boxes, logits.sigmoid().where(chosen >= 0, 0), (chosen >= 0).sum(1), numbers


def _select_detections(
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    counts: Tensor,
    image_sizes: Tensor,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    weights: Sequence[float],
    min_size: float,
) -> tuple[Tensor, ...]:
    rois, classes = scores.shape[1:]
    decoded = reference.decode_boxes(
        deltas.unflatten(2, (classes, 4)), proposals[:, :, None], weights
    )
    usable = (scores > score_threshold) & (torch.arange(rois) < counts[:, None])[..., None]
    by_class = (part.transpose(1, 2)[:, 1:] for part in (decoded, scores.where(usable, -math.inf)))
    boxes, kept, chosen = _suppress(
        next(by_class), next(by_class), image_sizes, min_size, iou_threshold, max_detections
    )
    found, labels = chosen >= 0, chosen // rois + 1
    return (
        boxes,
        kept.where(found, 0),
        labels,
        found.sum(1),
        (chosen % rois * classes + labels).where(found, -1),
    )


def _int(value: int) -> Any:
    return op.Constant(value_int=value)


def _ints(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _float(value: float) -> Any:
    return op.Constant(value_floats=[value])


def _survivors(boxes: Any, scores: Any, iou_threshold: float, limit: int) -> Any:
    lowest = _float(torch.finfo(torch.float32).min)
    kept = op.NonMaxSuppression(
        boxes, op.Unsqueeze(scores, _ints(1)), _ints(limit), _float(iou_threshold), lowest
    )
    ones = op.Expand(_ints(1), op.Shape(kept, end=1))
    marks = op.ScatterND(
        op.Expand(_ints(0), op.Shape(scores)), op.Gather(kept, _ints(0, 2), axis=1), ones
    )
    return op.Cast(marks, to=TensorProto.BOOL)


def _flatten_padded(rois: Any) -> Any:
    if len(rois.shape) != 3:
        raise NotImplementedError("only padded boxes, [B, L, 4], can be exported to ONNX")
    return op.Reshape(rois, _ints(-1, 4))


def _roi_max_pool(
    input: Any,
    rois: Any,
    grids: Sequence[int],
    rule: int,
    scale: float,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Any, Any]:
    if rule != _codes.ROUNDED:
        raise NotImplementedError("of the max poolings, only roi_pool can be exported to ONNX")
    boxes = _flatten_padded(rois)
    rows: Any = op.Range(_int(0), op.Squeeze(op.Shape(boxes, end=1)), _int(1))
    images = op.Div(op.Unsqueeze(rows, _ints(1)), op.Shape(rois, start=1, end=2))
    indexed = op.Concat(op.CastLike(images, boxes), boxes, axis=1)
    pooled = op.MaxRoiPool(input, indexed, pooled_shape=grids, spatial_scale=scale)
    return pooled, op.Cast(rows, to=TensorProto.INT32)  # the argmax is for gradients, and unread


def _roi_resample_pyramid(
    inputs: Sequence[Any],
    rois: Any,
    grids: Sequence[int],
    rule: int,
    scales: Sequence[float],
    sampling_ratio: int,
    derivative: int,
    areas: Sequence[float],
    channels_last: bool,
) -> Any:
    boxes = _flatten_padded(rois)
    sides = op.Sub(op.Gather(boxes, _ints(2, 3), axis=1), op.Gather(boxes, _ints(0, 1), axis=1))
    area = op.Relu(op.ReduceProd(sides, _ints(1), keepdims=0))
    shape = op.Concat(
        op.Shape(boxes, end=1), op.Shape(inputs[0], start=1, end=2), _ints(*grids), axis=0
    )
    pooled = op.Expand(_float(0.0), shape)
    for features, scale, least, most in zip(inputs, scales, areas, areas[1:], strict=False):
        served = op.And(op.GreaterOrEqual(area, _float(least)), op.Less(area, _float(most)))
        own = op.Reshape(op.NonZero(served), _ints(-1))
        level = op.RoiAlign(
            features,
            op.Gather(boxes, own, axis=0),
            op.Div(own, op.Shape(rois, start=1, end=2)),
            coordinate_transformation_mode="output_half_pixel"
            if rule == _codes.ALIGN
            else "half_pixel",
            output_height=grids[0],
            output_width=grids[1],
            sampling_ratio=max(sampling_ratio, 0),
            spatial_scale=scale,
        )
        pooled = op.ScatterND(pooled, op.Unsqueeze(own, _ints(1)), level)
    return pooled


DECOMPOSITIONS = {
    torch.ops.rcnn_ops.generate_proposals.default: _generate_proposals,
    torch.ops.rcnn_ops.select_detections.default: _select_detections,
}
TRANSLATIONS: dict[Any, Any] = {
    torch.ops.rcnn_ops_onnx.survivors.default: _survivors,
    torch.ops.rcnn_ops.roi_max_pool.default: _roi_max_pool,
    torch.ops.rcnn_ops.roi_resample_pyramid.default: _roi_resample_pyramid,
}
