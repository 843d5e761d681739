"""Greedy and soft non-maximum suppression."""

import torch
from torch import Tensor

from rcnn_ops.reference.arithmetic import as_real
from rcnn_ops.reference.iou import box_iou, box_iou_rotated


def ranking(scores: Tensor, usable: Tensor) -> Tensor:
    """The indices of the usable scores, best first, and ties by index."""
    order = scores.argsort(descending=True, stable=True)
    return order[(usable & ~scores.isnan())[order]]


def pad_rows(rows: Tensor, length: int, value: int = 0) -> Tensor:
    return torch.cat([rows, rows.new_full((length - len(rows), *rows.shape[1:]), value)])


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float) -> Tensor:
    iou = box_iou if boxes.shape[1] == 4 else box_iou_rotated
    waiting = ranking(scores, boxes.isfinite().all(-1))
    kept = [waiting[:0]]
    while len(waiting):
        best, waiting = waiting[:1], waiting[1:]
        kept.append(best)
        overlap = iou(boxes[best], boxes[waiting])[0].nan_to_num(0) > iou_threshold
        waiting = waiting[~(overlap if idxs is None else overlap & (idxs[waiting] == idxs[best]))]
    return torch.cat(kept)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return batched_nms(boxes, scores, None, iou_threshold)


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None) -> Tensor:
    return batched_nms(boxes, scores, idxs, iou_threshold)


def nms_padded(
    boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int, groups: Tensor | None
) -> tuple[Tensor, Tensor]:
    indices = torch.full((len(boxes), max_output), -1, device=boxes.device)
    for b in range(len(boxes)):
        kept = batched_nms(
            boxes[b], scores[b], None if groups is None else groups[b], iou_threshold
        )
        indices[b] = pad_rows(kept[:max_output], max_output, -1)
    return indices, (indices >= 0).sum(1)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    gaussian: bool,
) -> tuple[Tensor, Tensor]:
    boxes, scores = as_real(boxes, scores)
    scores, waiting = scores.clone(), boxes.isfinite().all(-1)
    kept = [torch.zeros(0, dtype=torch.int64, device=boxes.device)]
    while len(best := ranking(scores, waiting := waiting & (scores >= min_score))[:1]):
        kept.append(best)
        waiting[best] = False
        iou = box_iou(boxes[best], boxes[waiting])[0].nan_to_num(0)
        linear = torch.where(iou > iou_threshold, 1 - iou, 1)
        scores[waiting] *= (-iou.square() / sigma).exp() if gaussian else linear
    return torch.cat(kept), scores[torch.cat(kept)]
