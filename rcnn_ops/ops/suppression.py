"""Non-maximum suppression."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rcnn_ops import reference
from rcnn_ops.ops._registry import define_selection
from rcnn_ops.reference.arithmetic import real_type


def _fake_kept(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _fake_padded(
    boxes: Tensor, _: Tensor, __: float, max_output: int, *___: Any
) -> tuple[Tensor, Tensor]:
    indices = boxes.new_empty(boxes.shape[0], max_output, dtype=torch.int64)
    return indices, indices.new_empty(boxes.shape[0])


def _fake_soft(boxes: Tensor, scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    indices = _fake_kept(boxes)
    return indices, indices.new_empty(indices.shape, dtype=real_type(boxes, scores))


_nms = define_selection(reference.nms, _fake_kept)
_batched_nms = define_selection(reference.batched_nms, _fake_kept)
_nms_rotated = define_selection(reference.nms_rotated, _fake_kept)
_nms_padded = define_selection(reference.nms_padded, _fake_padded)
_soft_nms = define_selection(reference.soft_nms, _fake_soft)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Drops each of the boxes `[N, 4]` whose IoU with a better, kept one is over the threshold.

    Returns the indices of the rest by descending score, ties by index. A non-finite box or a NaN
    score is left out.

    >>> boxes = torch.tensor([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    >>> nms(boxes, torch.tensor([0.8, 0.9, 0.3]), 0.5)
    tensor([1, 2])
    """
    return _nms(boxes, scores, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """As `nms`, but a box suppresses only those with the same id in `idxs`, `[N]`.

    >>> boxes = torch.tensor([[0, 0, 10, 10], [1, 1, 10, 10]])
    >>> batched_nms(boxes, torch.tensor([0.8, 0.9]), torch.tensor([3, 7]), 0.5)
    tensor([1, 0])
    """
    return _batched_nms(boxes, scores, idxs, iou_threshold)


def nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """As `nms`, or with `idxs` `batched_nms`, for `[N, 5]`: cx, cy, w, h, degrees anticlockwise.

    >>> boxes = torch.tensor([[0, 0, 10, 2, 0], [0, 0, 10, 2, 90], [0, 0, 2, 10, 90]])
    >>> nms_rotated(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
    tensor([0, 1])
    """
    return _nms_rotated(boxes, scores, iou_threshold, idxs)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    groups: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`nms` of each image of boxes `[B, N, 4]`, or with `groups`, `[B, N]`, `batched_nms`.

    Returns the first indices `[B, max_output]`, padded with -1, and their counts `[B]`. It stops at
    `max_output`, and never waits for a GPU.

    >>> boxes = torch.tensor([[[0, 0, 10, 10], [1, 1, 10, 10]]])
    >>> nms_padded(boxes, torch.tensor([[0.8, 0.9]]), 0.5, 3)
    (tensor([[ 1, -1, -1]]), tensor([1]))
    """
    return _nms_padded(boxes, scores, iou_threshold, max_output, groups)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "gaussian",
) -> tuple[Tensor, Tensor]:
    """Takes the best of the boxes `[N, 4]` in turn, and lowers the scores of those it overlaps.

    `"gaussian"` multiplies them by exp(-IoU² / sigma), and `"linear"` by 1 - IoU where that is
    above the threshold. A box under `min_score` drops out. Returns the indices in the order taken,
    and their scores then, which have no derivative.

    >>> boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 5]])
    >>> soft_nms(boxes, torch.tensor([0.9, 0.8]), method="linear")
    (tensor([0, 1]), tensor([0.9000, 0.4000]))
    """
    if method not in ("gaussian", "linear"):
        raise ValueError(f"method must be gaussian or linear, got '{method}'")
    if not torch.jit.is_scripting():
        _refuse_derivatives("soft_nms", boxes, scores)
    return _soft_nms(boxes, scores, iou_threshold, sigma, min_score, method == "gaussian")


def _refuse_derivatives(name: str, *tensors: Tensor) -> None:
    """Reverse mode fails by itself on a result with no history. These modes would report zeros."""
    if torch.compiler.is_compiling():
        return
    for tensor in tensors:
        tracked = torch._C._functorch.is_gradtrackingtensor(tensor) and tensor.requires_grad
        if tracked or forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has no derivative: detach its boxes and scores")
