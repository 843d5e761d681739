"""Proposals and detections, as compositions of the other twins."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.reference.arithmetic import as_real, real_type
from rcnn_ops.reference.boxes import clip_boxes, decode_boxes, generate_anchors, large_boxes
from rcnn_ops.reference.nms import batched_nms, ranking


def by_anchor(maps: Sequence[Tensor], numbers: int) -> Tensor:
    """Maps of [B, A * numbers, H, W] as one [B, anchors, numbers], in the anchors' order."""
    return torch.cat(
        [m.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, numbers)) for m in maps], 1
    )


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """Rows [B, K, n] of values [B, N, n]. Index -1 gives zeros."""
    spread = indices[..., None].expand(-1, -1, values.shape[-1])
    if values.shape[1] == 0:
        return values.sum(1, keepdim=True).expand(spread.shape)
    return torch.where(spread >= 0, values.gather(1, spread.clamp(min=0)), 0)


def clip_to_images(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    height, width = image_sizes.to(boxes.dtype)[:, None].split(1, -1)
    return clip_boxes(boxes, height, width)


def _select(
    decoded: Tensor,
    scores: Tensor,
    groups: Tensor,
    usable: Tensor,
    image_sizes: Tensor,
    min_size: float,
    iou_threshold: float,
    limit: int,
) -> tuple[Tensor, Tensor]:
    boxes = clip_to_images(decoded, image_sizes)
    usable = usable & decoded.isfinite().all(-1) & large_boxes(boxes, min_size)
    chosen = torch.full((len(boxes), limit), -1, device=boxes.device)
    for b in range(len(boxes)):
        (entered,) = usable[b].nonzero(as_tuple=True)
        kept = batched_nms(boxes[b, entered], scores[b, entered], groups[entered], iou_threshold)
        chosen[b, : len(kept)] = entered[kept[:limit]]
    return pick(boxes, chosen), chosen


def generate_proposals(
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    real = real_type(*objectness, *deltas, *cell_anchors)
    logits, shifts = by_anchor(objectness, 1)[..., 0].to(real), by_anchor(deltas, 4).to(real)
    anchors = [
        generate_anchors(cell.to(real), level.shape[2], level.shape[3], *strides[2 * i : 2 * i + 2])
        for i, (cell, level) in enumerate(zip(cell_anchors, objectness, strict=True))
    ]
    levels = torch.cat([torch.full((len(a),), i, device=a.device) for i, a in enumerate(anchors)])
    usable = torch.zeros_like(logits, dtype=torch.bool)
    for b in range(len(logits)):
        for level in range(len(anchors)):
            best = ranking(logits[b], (levels == level) & ~shifts[b].isnan().any(-1))
            usable[b, best[:pre_nms_top_n]] = True
    usable &= logits.sigmoid() >= score_threshold
    decoded = decode_boxes(shifts, torch.cat(anchors), (1, 1, 1, 1))
    boxes, chosen = _select(
        decoded, logits, levels, usable, image_sizes, min_size, iou_threshold, post_nms_top_n
    )
    return boxes, pick(logits.sigmoid()[..., None], chosen)[..., 0], (chosen >= 0).sum(1), chosen


def select_detections(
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
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    scores, deltas, proposals = as_real(scores, deltas, proposals)
    classes = scores.shape[2]
    decoded = decode_boxes(deltas.unflatten(2, (classes, 4)), proposals[:, :, None], weights)
    scores = scores.flatten(1)
    numbers = torch.arange(scores.shape[1], device=scores.device)
    labels = numbers % classes
    usable = (scores > score_threshold) & (labels > 0) & (numbers < counts[:, None] * classes)
    boxes, chosen = _select(
        decoded.flatten(1, 2),
        *(scores, labels, usable, image_sizes, min_size, iou_threshold, max_detections),
    )
    found = chosen.clamp(min=0) % max(classes, 1)
    return boxes, pick(scores[..., None], chosen)[..., 0], found, (chosen >= 0).sum(1), chosen
