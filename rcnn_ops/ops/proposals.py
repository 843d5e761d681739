"""The two fused steps of a two-stage detector: proposals, and detections.

Their kernels also say which candidates won. If a derivative is wanted, those few are decoded again
with differentiable ops, to the same bits.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops import reference
from rcnn_ops.ops._registry import define_selection, is_differentiated
from rcnn_ops.ops.anchors import as_pair, generate_anchors
from rcnn_ops.ops.boxes import decode_boxes
from rcnn_ops.reference.arithmetic import real_type
from rcnn_ops.reference.proposals import by_anchor, clip_to_images, pick


def _fake_rows(
    first: Tensor, rows: int, real: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    images = first.shape[0]
    return (
        first.new_empty(images, rows, 4, dtype=real),
        first.new_empty(images, rows, dtype=real),
        first.new_empty(images, dtype=torch.int64),
        first.new_empty(images, rows, dtype=torch.int64),
    )


def _fake_proposals(
    objectness: list[Tensor], deltas: list[Tensor], cells: list[Tensor], *rest: Any
) -> tuple[Tensor, ...]:
    _strides, _image_sizes, _pre_nms_top_n, post_nms_top_n = rest[:4]
    return _fake_rows(objectness[0], post_nms_top_n, real_type(*objectness, *deltas, *cells))


def _fake_detections(
    scores: Tensor, deltas: Tensor, proposals: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    _counts, _image_sizes, _score_threshold, _iou_threshold, max_detections = rest[:5]
    boxes, kept, counts, chosen = _fake_rows(
        scores, max_detections, real_type(scores, deltas, proposals)
    )
    return boxes, kept, torch.empty_like(chosen), counts, chosen


_generate = define_selection(reference.generate_proposals, _fake_proposals)
_select = define_selection(reference.select_detections, _fake_detections)


def _as_sizes(image_sizes: Tensor | Sequence[Sequence[int]], like: Tensor) -> Tensor:
    return (
        image_sizes
        if isinstance(image_sizes, Tensor)
        else torch.tensor(image_sizes, device=like.device)
    )


def generate_proposals(
    objectness: Sequence[Tensor],
    deltas: Sequence[Tensor],
    cell_anchors: Sequence[Tensor],
    strides: Sequence[int | Sequence[int]],
    image_sizes: Tensor | Sequence[Sequence[int]],
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    iou_threshold: float,
    min_size: float,
    score_threshold: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """From an RPN's outputs to proposals, as torchvision's RPN selects them.

    Each level has logits `[B, A, H, W]`, deltas `[B, 4A, H, W]`, cell anchors `[A, 4]` and a
    stride, an int or (y, x). Its best `pre_nms_top_n` anchors are decoded, clipped to
    `image_sizes`, `[B, 2]` as (height, width), filtered and suppressed. The best K =
    `post_nms_top_n` of all levels come back as boxes `[B, K, 4]`, probabilities `[B, K]` and counts
    `[B]`. Rows past the counts are zero. Boxes and probabilities are differentiable.

    >>> logits, deltas = torch.tensor([[[[0.0, 2.0]]]]), torch.zeros(1, 4, 1, 2)
    >>> boxes, _, counts = generate_proposals(
    ...     [logits], [deltas], [torch.tensor([[0, 0, 8, 8]])], [16], torch.tensor([[20, 20]]),
    ...     pre_nms_top_n=10, post_nms_top_n=1, iou_threshold=0.7, min_size=1)
    >>> boxes, counts
    (tensor([[[16.,  0., 20.,  8.]]]), tensor([1]))
    """
    for name, levels in (
        ("objectness", objectness),
        ("deltas", deltas),
        ("cell_anchors", cell_anchors),
    ):
        if isinstance(levels, Tensor) or not levels:
            raise ValueError(f"{name} must be a list with a tensor for each level")
    steps = [step for stride in strides for step in as_pair("stride", stride)]
    sizes = _as_sizes(image_sizes, objectness[0])
    boxes, probabilities, counts, chosen = _generate(
        *(objectness, deltas, cell_anchors, steps, sizes, pre_nms_top_n, post_nms_top_n),
        *(iou_threshold, min_size, score_threshold),
    )
    if is_differentiated(*objectness, *deltas, *cell_anchors):
        grids = zip(cell_anchors, objectness, strides, strict=True)
        anchors = torch.cat(
            [generate_anchors(a.to(boxes.dtype), m.shape[2:], s) for a, m, s in grids]
        )
        references = pick(anchors.expand(boxes.shape[0], -1, -1), chosen)
        boxes = clip_to_images(decode_boxes(pick(by_anchor(deltas, 4), chosen), references), sizes)
        smooth = pick(by_anchor(objectness, 1), chosen)[..., 0].to(boxes.dtype).sigmoid()
        probabilities = probabilities + (smooth - smooth.detach())
    return boxes, probabilities, counts


def select_detections(
    scores: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    counts: Tensor,
    image_sizes: Tensor | Sequence[Sequence[int]],
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    weights: Sequence[float],
    min_size: float = 1e-2,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From a box head's outputs to detections, as torchvision's RoI heads select them.

    Takes probabilities `[B, R, C]` with the background at 0, deltas `[B, R, 4C]`, proposals
    `[B, R, 4]` and their counts `[B]`. Scores above the threshold are decoded, clipped, filtered
    and suppressed within each class. The best K = `max_detections` come back as boxes `[B, K, 4]`,
    scores `[B, K]`, labels `[B, K]` and counts `[B]`. Rows past the counts are zero. Boxes and
    scores are differentiable.

    >>> select_detections(
    ...     torch.tensor([[[0.1, 0.2, 0.7]]]), torch.zeros(1, 1, 12),
    ...     torch.tensor([[[1, 1, 9, 9]]]), torch.tensor([1]), torch.tensor([[20, 20]]),
    ...     score_threshold=0.5, iou_threshold=0.5, max_detections=2, weights=(10, 10, 5, 5))[1:]
    (tensor([[0.7000, 0.0000]]), tensor([[2, 0]]), tensor([1]))
    """
    sizes = _as_sizes(image_sizes, scores)
    boxes, kept, labels, found, chosen = _select(
        *(scores, deltas, proposals, counts, sizes, score_threshold, iou_threshold),
        *(max_detections, weights, min_size),
    )
    if is_differentiated(scores, deltas, proposals):
        classes = scores.shape[2]
        shifts = pick(deltas.unflatten(2, (classes, 4)).flatten(1, 2), chosen).to(boxes.dtype)
        references = pick(proposals, chosen // max(classes, 1))
        boxes = clip_to_images(decode_boxes(shifts, references, weights), sizes)
        kept = pick(scores.flatten(1)[..., None], chosen)[..., 0].to(boxes.dtype)
    return boxes, kept, labels, found
