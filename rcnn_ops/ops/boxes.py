"""Box coding, clipping and filtering."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops import reference
from rcnn_ops.ops._boxwise import define_with_backward, like_boxes
from rcnn_ops.ops._registry import define_selection
from rcnn_ops.ops.iou import broadcast_leading

# The kernel would take these through float64, which is slower and not exact for all of them.
_INTEGERS = (torch.int32, torch.int64)


def _fake_clipped(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(boxes.shape)


def _fake_large(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(boxes.shape[:-1], dtype=torch.bool)


_encode = define_with_backward(reference.encode_boxes, like_boxes)
_decode = define_with_backward(reference.decode_boxes, like_boxes)
_clip = define_with_backward(reference.clip_boxes, _fake_clipped, pair=False)
_large = define_selection(reference.large_boxes, _fake_large)


def encode_boxes(
    boxes: Tensor, references: Tensor, weights: Sequence[float] = (1, 1, 1, 1)
) -> Tensor:
    """The deltas `[..., 4]` that take `references` to `boxes`: dx, dy, dw and dh, times `weights`.

    Sides count as at least 1e-6, so that empty boxes give finite deltas.

    >>> encode_boxes(torch.tensor([[5, 0, 15, 20]]), torch.tensor([[0, 0, 10, 10]]))
    tensor([[0.5000, 0.5000, 0.0000, 0.6931]])
    """
    return _encode(*broadcast_leading(boxes, references, 1), weights)


def decode_boxes(
    deltas: Tensor, references: Tensor, weights: Sequence[float] = (1, 1, 1, 1)
) -> Tensor:
    """The inverse of `encode_boxes`. A side grows by at most 1000 / 16.

    `deltas` is `[..., 4]`, or `[..., 4C]` for C boxes a reference, and so is the result.

    >>> decode_boxes(torch.tensor([[0.5, 0, 0, 0]]), torch.tensor([[0, 0, 10, 10]]))
    tensor([[ 5.,  0., 15., 10.]])
    """
    if deltas.ndim and references.ndim and deltas.shape[-1] > 4 and deltas.shape[-1] % 4 == 0:
        return decode_boxes(
            deltas.unflatten(-1, (-1, 4)), references.unsqueeze(-2), weights
        ).flatten(-2)
    return _decode(*broadcast_leading(deltas, references, 1), weights)


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Clamps boxes `[..., 4]` to an image of `size`, (height, width). The type is kept.

    >>> clip_boxes_to_image(torch.tensor([[-5, 2, 30, 30]]), (10, 20))
    tensor([[ 0,  2, 20, 10]])
    """
    height, width = size
    if not torch.jit.is_scripting():
        if isinstance(height, float | Tensor) or isinstance(width, float | Tensor):
            if not all(isinstance(side, Tensor) or side >= 0 for side in size):
                raise ValueError(f"size must not be negative or NaN, got {size}")
            return reference.clip_boxes(boxes, height, width)
        if boxes.dtype in _INTEGERS and boxes.shape[-1:] == (4,) and min(height, width) >= 0:
            clipped, most = boxes.clamp(min=0), torch.iinfo(boxes.dtype).max
            clipped[..., 0::2].clamp_max_(min(width, most))
            clipped[..., 1::2].clamp_max_(min(height, most))
            return clipped
    return _clip(boxes, height, width)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the boxes `[N, 4]` whose sides are both at least `min_size`.

    >>> remove_small_boxes(torch.tensor([[0, 0, 1, 9], [0, 0, 2, 2]]), 2)
    tensor([1])
    """
    return torch.where(_large(boxes, min_size))[0]
