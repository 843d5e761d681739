"""IoU matrices, IoU losses, and matching."""

from typing import Any

import torch
from torch import Tensor

from rcnn_ops import _codes, reference
from rcnn_ops.ops._boxwise import define_with_backward
from rcnn_ops.ops._registry import define, define_selection
from rcnn_ops.ops.formats import convert_rotated, is_rotated, to_xyxy
from rcnn_ops.reference.arithmetic import real_type


def _fake_matrix(boxes1: Tensor, boxes2: Tensor, *_: Any) -> Tensor:
    return boxes1.new_empty((*boxes1.shape[:-1], boxes2.shape[-2]), dtype=real_type(boxes1, boxes2))


def _fake_loss(boxes1: Tensor, boxes2: Tensor, *_: Any) -> Tensor:
    return boxes1.new_empty(boxes1.shape[:-1], dtype=real_type(boxes1, boxes2))


def _fake_matches(targets: Tensor, candidates: Tensor, *_: Any) -> Tensor:
    return candidates.new_empty(candidates.shape[0], dtype=torch.int64)


_box_iou = define_with_backward(reference.box_iou, _fake_matrix)
_box_iou_rotated = define(reference.box_iou_rotated, _fake_matrix)
_box_iou_loss = define_with_backward(reference.box_iou_loss, _fake_loss)
_match_boxes = define_selection(reference.match_boxes, _fake_matches)


def broadcast_leading(first: Tensor, second: Tensor, own: int) -> tuple[Tensor, Tensor]:
    """Broadcasts all but the last `own` dimensions. The op refuses what does not fit."""
    if own == 1 and first.shape == second.shape:
        return first, second
    a, b = list(first.shape[:-own]), list(second.shape[:-own])
    if a == b or first.dim() < own or second.dim() < own:
        return first, second
    dims = max(len(a), len(b))
    a, b = [1] * (dims - len(a)) + a, [1] * (dims - len(b)) + b
    if not all([x == y or x == 1 or y == 1 for x, y in zip(a, b)]):  # noqa: B905
        return first, second
    common = [y if x == 1 else x for x, y in zip(a, b)]  # noqa: B905
    return first.expand(common + [-1] * own), second.expand(common + [-1] * own)


def _matrix(boxes1: Tensor, boxes2: Tensor, measure: int, eps: float) -> Tensor:
    if boxes1.ndim > 2 or boxes2.ndim > 2:
        boxes1, boxes2 = broadcast_leading(boxes1, boxes2, 2)
    return _box_iou(boxes1, boxes2, measure, eps)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU `[..., N, M]` of boxes `[..., N, 4]` with boxes `[..., M, 4]`.

    `fmt` is any format of `box_convert`, rotated ones included. Empty boxes give 0, and a
    non-finite box gives NaN.

    >>> box_iou(torch.tensor([[0, 0, 4, 4]]), torch.tensor([[0, 0, 4, 3], [5, 5, 6, 6]]))
    tensor([[0.7500, 0.0000]])
    """
    if fmt == "xyxy":
        return _matrix(boxes1, boxes2, _codes.IOU, 0.0)
    if not is_rotated(fmt):
        return _matrix(to_xyxy(boxes1, fmt), to_xyxy(boxes2, fmt), _codes.IOU, 0.0)
    if fmt != "cxcywhr":
        boxes1 = convert_rotated(boxes1, fmt, "cxcywhr")
        boxes2 = convert_rotated(boxes2, fmt, "cxcywhr")
    boxes1, boxes2 = broadcast_leading(boxes1, boxes2, 2)
    return _box_iou_rotated(boxes1, boxes2)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """As `box_iou`, less the share of the enclosing box that neither box covers.

    >>> generalized_box_iou(torch.tensor([[0, 0, 1, 1]]), torch.tensor([[3, 0, 4, 1]]))
    tensor([[-0.5000]])
    """
    return _matrix(boxes1, boxes2, _codes.GENERALIZED, 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `box_iou`, less the squared distance of the centres over the squared enclosing diagonal.

    >>> distance_box_iou(torch.tensor([[0, 0, 1, 3]]), torch.tensor([[3, 0, 4, 3]]))
    tensor([[-0.3600]])
    """
    return _matrix(boxes1, boxes2, _codes.DISTANCE, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """As `distance_box_iou`, less a term for the aspect ratios, whose weight has no gradient.

    >>> complete_box_iou(torch.tensor([[0, 0, 4, 2]]), torch.tensor([[0, 0, 2, 4]]))
    tensor([[0.2371]])
    """
    return _matrix(boxes1, boxes2, _codes.COMPLETE, eps)


def _loss(boxes1: Tensor, boxes2: Tensor, measure: int, reduction: str, eps: float) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be none, mean or sum, got '{reduction}'")
    boxes1, boxes2 = broadcast_leading(boxes1, boxes2, 1)
    loss = _box_iou_loss(boxes1, boxes2, measure, eps)
    if reduction == "none":
        return loss
    return loss.mean() if reduction == "mean" and loss.numel() > 0 else loss.sum()


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - GIoU of each pair of boxes `[..., 4]`. The mean of no boxes is 0.

    >>> generalized_box_iou_loss(torch.tensor([[0, 0, 1, 1]]), torch.tensor([[3, 0, 4, 1]]))
    tensor([1.5000])
    """
    return _loss(boxes1, boxes2, _codes.GENERALIZED, reduction, eps)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - DIoU of each pair of boxes `[..., 4]`.

    >>> distance_box_iou_loss(torch.tensor([[0, 0, 1, 3]]), torch.tensor([[3, 0, 4, 3]]), "sum")
    tensor(1.3600)
    """
    return _loss(boxes1, boxes2, _codes.DISTANCE, reduction, eps)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - CIoU of each pair of boxes `[..., 4]`.

    >>> complete_box_iou_loss(torch.tensor([[0, 0, 4, 2]]), torch.tensor([[0, 0, 2, 4]]))
    tensor([0.7629])
    """
    return _loss(boxes1, boxes2, _codes.COMPLETE, reduction, eps)


def match_boxes(
    targets: Tensor, candidates: Tensor, low: float, high: float, allow_low_quality: bool = False
) -> Tensor:
    """For each of the candidates `[N, 4]`, the index of its best target `[M, 4]`.

    A best IoU under `low` gives -1, background, and one under `high` gives -2, ignored. The first
    target wins a tie. With `allow_low_quality`, the candidates that overlap a target most are
    matched too, each to its own best target. A non-finite candidate is ignored. The IoU matrix is
    never built.

    >>> candidates = torch.tensor([[0, 0, 10, 9], [0, 0, 10, 5], [20, 20, 30, 30]])
    >>> match_boxes(torch.tensor([[0, 0, 10, 10]]), candidates, 0.3, 0.7)
    tensor([ 0, -2, -1])
    """
    return _match_boxes(targets, candidates, low, high, allow_low_quality)
