"""IoU in its four forms, upright and rotated, and matching by it."""

import math

import torch
from torch import Tensor

from rcnn_ops import _codes
from rcnn_ops.reference.arithmetic import as_real, at_least, ratio, real_type, split_finite


def _aspect_angle(size: Tensor) -> Tensor:
    """atan(w / h), and 0 for a point."""
    w, h = size.unbind(-1)
    flat = w.abs() > h.abs()
    turn = torch.where((w < 0) != (h < 0), -1, 1).to(size.dtype) * (math.pi / 2)
    return torch.where(flat, turn - ratio(h, w).atan(), ratio(w, h).atan())


def _overlap(a: Tensor, b: Tensor, measure: int, eps: float, for_loss: bool) -> Tensor:
    (a, a_finite), (b, b_finite) = map(split_finite, as_real(a, b))
    (a_low, a_high), (b_low, b_high) = a.split(2, -1), b.split(2, -1)
    pad = eps if for_loss else 0.0

    def area(size: Tensor) -> Tensor:
        return size[..., 0] * size[..., 1]

    shared = area(at_least(torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low), 0))
    if for_loss:
        shared = torch.where(shared > 0, shared, 0)
    joint = area(a_high - a_low) + area(b_high - b_low) - shared
    value = iou = ratio(shared, joint + pad)
    if measure != _codes.IOU:
        outer = torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)
        outer = outer if for_loss else at_least(outer, 0)
    if measure == _codes.GENERALIZED:
        value = iou - ratio(area(outer) - joint, area(outer) + pad)
    if measure in (_codes.DISTANCE, _codes.COMPLETE):
        distance = ((a_low - b_low) + (a_high - b_high)) / 2
        value = iou - ratio(distance.square().sum(-1), outer.square().sum(-1) + eps)
    if measure == _codes.COMPLETE:
        turn = _aspect_angle(a_high - a_low) - _aspect_angle(b_high - b_low)
        mismatch = 4 / math.pi**2 * turn.square()
        value = value - ratio(mismatch, 1 - iou + mismatch + eps).detach() * mismatch
    return torch.where(a_finite & b_finite, value, math.nan)


def box_iou(boxes1: Tensor, boxes2: Tensor, measure: int = _codes.IOU, eps: float = 0.0) -> Tensor:
    return _overlap(boxes1.unsqueeze(-2), boxes2.unsqueeze(-3), measure, eps, for_loss=False)


def box_iou_loss(boxes1: Tensor, boxes2: Tensor, measure: int, eps: float) -> Tensor:
    return 1 - _overlap(boxes1, boxes2, measure, eps, for_loss=True)


def _corners_seen_from(frame: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
    """x and y, [..., 4], of a box's corners where `frame` is upright and centred."""
    angle, turn = frame[..., 4:].deg2rad(), (box[..., 4:] - frame[..., 4:]).deg2rad()
    dx, dy = (box[..., :2] - frame[..., :2]).split(1, -1)
    w, h = (box[..., 2:4] / 2).split(1, -1)
    u, v = torch.cat([-w, w, w, -w], -1), torch.cat([h, h, -h, -h], -1)
    return (
        dx * angle.cos() - dy * angle.sin() + u * turn.cos() + v * turn.sin(),
        dx * angle.sin() + dy * angle.cos() - u * turn.sin() + v * turn.cos(),
    )


def _lies_beside(frame: Tensor, box: Tensor) -> Tensor:
    seen = torch.stack(_corners_seen_from(frame, box), -2)
    half = frame[..., 2:4] / 2
    return ((seen.amin(-1) >= half) | (seen.amax(-1) <= -half)).any(-1)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """By Green's theorem, as csrc/geometry/rotated.h explains."""
    wide = torch.float32 if boxes1.is_mps else torch.float64

    def prepare(boxes: Tensor) -> tuple[Tensor, Tensor]:
        boxes, finite = split_finite(boxes.to(wide))
        centre, size, angle = boxes.split(2, -1)
        return torch.cat([centre, size.clamp(min=0), angle.fmod(360)], -1), finite

    (a, a_finite), (b, b_finite) = prepare(boxes1.unsqueeze(-2)), prepare(boxes2.unsqueeze(-3))
    x, y = _corners_seen_from(a, b)
    dx, dy = x.roll(-1, -1) - x, y.roll(-1, -1) - y
    w, h = (a[..., 2:4] / 2).split(1, -1)
    sides = torch.stack([ratio(-w - x, dx), ratio(w - x, dx)]).clamp(0, 1)
    enter, leave = sides.amin(0), sides.amax(0)
    bends = torch.stack([ratio(-h - y, dy), ratio(h - y, dy)]).maximum(enter).minimum(leave)
    cuts = torch.stack([enter, bends.amin(0), bends.amax(0), leave])
    heights = (y + (cuts[1:] + cuts[:-1]) / 2 * dy).maximum(-h).minimum(h)
    shared = (dx * (cuts[1:] - cuts[:-1]) * heights).sum((0, -1))
    a_area, b_area = a[..., 2] * a[..., 3], b[..., 2] * b[..., 3]
    # Rounding must not take it out of range, nor should the bounds take its gradient.
    shared = shared + (shared.clamp(min=0).minimum(a_area.minimum(b_area)) - shared).detach()
    shared = torch.where(_lies_beside(a, b) | _lies_beside(b, a), 0, shared)
    iou = ratio(shared, a_area + b_area - shared)
    return torch.where(a_finite & b_finite, iou, math.nan).to(real_type(boxes1, boxes2))


def match_boxes(
    targets: Tensor, candidates: Tensor, low: float, high: float, allow_low_quality: bool
) -> Tensor:
    matches = torch.full((len(candidates),), -1, device=candidates.device)
    usable = targets.isfinite().all(-1).nonzero()[:, 0]
    if len(usable) and len(candidates):
        iou = box_iou(targets[usable], candidates).nan_to_num(0)
        best, first = iou.max(0)
        matches = torch.where(best < low, -1, torch.where(best < high, -2, usable[first]))
        if allow_low_quality:
            promoted = ((iou == iou.amax(1, keepdim=True)) & (iou > 0)).any(0)
            matches = torch.where(promoted, usable[first], matches)
    return torch.where(candidates.isfinite().all(-1), matches, -2)
