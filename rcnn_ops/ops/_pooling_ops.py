"""The native ops behind all pooling, and their derivatives.

Pooling is linear in the features, so the backward pass of its backward pass is the op itself. Its
derivative by a box coordinate is also a pooling, with the derivatives of the weights.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rcnn_ops import _codes, reference
from rcnn_ops.ops._autograd import Op, Pullback, gradient_of, pull_through, with_list_spread
from rcnn_ops.ops._registry import define
from rcnn_ops.reference.arithmetic import real_type
from rcnn_ops.reference.pooling import roi_max_pool_gather


def _empty(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last and len(shape) == 4 else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _fake_pooled(
    input: Tensor, rois: Tensor, grids: Sequence[int], rule: int, channels_last: bool
) -> Tensor:
    count = rois.shape[0] * (rois.shape[1] if rois.dim() == 3 else 1)
    bins = sum(rows * columns for rows, columns in zip(grids[0::2], grids[1::2], strict=True))
    sensitive = rule in (_codes.ALIGN_SENSITIVE, _codes.ROUNDED_SENSITIVE)
    channels = input.shape[1] // bins if sensitive else input.shape[1]
    return _empty(
        input,
        (count, channels, *grids) if len(grids) == 2 else (count, channels * bins),
        channels_last,
    )


def _fake_resample(
    input: Tensor, rois: Tensor, grids: Sequence[int], rule: int, *rest: Any
) -> Tensor:
    return _fake_pooled(input, rois, grids, rule, rest[-1])


def _fake_pyramid(inputs: Sequence[Tensor], *rest: Any) -> Tensor:
    return _fake_resample(inputs[0], *rest)


def _fake_max_pool(
    input: Tensor, rois: Tensor, grids: Sequence[int], rule: int, *rest: Any
) -> tuple[Tensor, Tensor]:
    _scale, channels_last, with_argmax = rest
    pooled = _fake_pooled(input, rois, grids, rule, channels_last)
    return pooled, pooled.new_empty(pooled.shape if with_argmax else (0,), dtype=torch.int32)


def _fake_backward(grad: Tensor, *rest: Any) -> Tensor:
    return _empty(grad, rest[-1], channels_last=rest[-2])


def _transposed(pooling: Op, grad: Tensor, input_size: Sequence[int], *args: Any) -> Tensor:
    return gradient_of(pooling, 0, grad, grad.new_zeros(input_size), *args)


def roi_resample_backward(grad: Tensor, *args: Any) -> Tensor:
    return _transposed(reference.roi_resample, grad, args[-1], *args[:-1])


def roi_max_pool_backward(
    grad: Tensor, argmax: Tensor, rois: Tensor, grids: Sequence[int], *rest: Any
) -> Tensor:
    return _transposed(roi_max_pool_gather, grad, rest[-1], argmax, rois, grids)


Tensors = Sequence[Tensor]
Rest = Sequence[Any]
# Where these stand among the arguments that follow the tensors.
_RULE, _DERIVATIVE = 1, 4


def _layout_of(input: Tensor) -> tuple[bool, Sequence[int]]:
    """The last two arguments of a backward op: whether it is channels-last, and its shape."""
    shape, strides = input.shape, input.stride()
    return bool(strides[1] == 1 and shape[1] > 1 and strides[3] > 1), shape


def _box_gradient(op: Op, rest: Rest, grad: Tensor, *tensors: Tensor) -> Tensor:
    rois, weights = tensors[-1], grad.to(real_type(grad))
    sums = [
        (weights * op(*tensors, *rest[:_DERIVATIVE], number, *rest[_DERIVATIVE + 1 :])).sum(
            (1, 2, 3)
        )
        for number in range(1, 6 if rest[_RULE] == _codes.ROTATED else 5)
    ]
    if rois.dim() == 2:
        sums.insert(0, torch.zeros_like(sums[0]))
    return torch.stack(sums, -1).view(rois.shape).where(rois.isfinite().all(-1, keepdim=True), 0)


def _box_pullback(op: Op, twin: Op, tensors: Tensors, rest: Rest) -> Pullback:
    if rest[_RULE] >= _codes.ROUNDED:
        return None  # whole cells: constant in the boxes almost everywhere
    if rest[_DERIVATIVE]:
        return pull_through(twin, len(tensors) - 1, tensors, rest)
    return partial(_box_gradient, op, rest), tensors, ()


def _resample_gradients(position: int, tensors: Tensors, rest: Rest, _: Any) -> Pullback:
    if position == 0:
        return _resample_backward, tensors[1:], (*rest[:-1], *_layout_of(tensors[0]))
    return _box_pullback(resample, reference.roi_resample, tensors, rest)


def _pyramid_gradients(position: int, tensors: Tensors, rest: Rest, _: Any) -> Pullback:
    if position == len(tensors) - 1:
        op, twin = map(with_list_spread, (resample_pyramid, reference.roi_resample_pyramid))
        return _box_pullback(op, twin, tensors, rest)
    grids, rule, scales, sampling_ratio, derivative, areas = rest[:-1]
    level = (scales[position], sampling_ratio, derivative, *areas[position : position + 2])
    return _resample_backward, tensors[-1:], (grids, rule, *level, *_layout_of(tensors[position]))


def _swapped_box_gradient(
    features: Tensor, grad: Tensor, rois: Tensor, *rest: Any
) -> Tensor | None:
    # <features, backward(grad, rois)> = <resample(features, rois), grad>
    pullback = _resample_gradients(1, (features, rois), rest, None)
    return pullback[0](grad, *pullback[1], *pullback[2]) if pullback else None


def _backward_gradients(position: int, tensors: Tensors, rest: Rest, _: Any) -> Pullback:
    return (
        (_swapped_box_gradient, tensors, rest[:-1])
        if position
        else (resample, tensors[1:], rest[:-1])
    )


def _find_and_route(grad: Tensor, input: Tensor, rois: Tensor, *rest: Any) -> Tensor:
    argmax = max_pool(input.detach(), rois, *rest[:3], False, True)[1]
    return _max_pool_backward(grad, argmax, rois, *rest)


def _max_pool_gradients(position: int, tensors: Tensors, rest: Rest, result: Any) -> Pullback:
    if position:
        return None
    with_argmax, rest = rest[-1], (*rest[:3], *_layout_of(tensors[0]))
    return (
        (_max_pool_backward, (result[1], tensors[1]), rest)
        if with_argmax
        else (_find_and_route, tensors, rest)
    )


def _max_backward_gradients(position: int, tensors: Tensors, rest: Rest, _: Any) -> Pullback:
    return None if position else (roi_max_pool_gather, tensors[1:], rest[:1])


resample = define(reference.roi_resample, _fake_resample, _resample_gradients)
resample_pyramid = define(reference.roi_resample_pyramid, _fake_pyramid, _pyramid_gradients)
max_pool = define(reference.roi_max_pool, _fake_max_pool, _max_pool_gradients)
_resample_backward = define(roi_resample_backward, _fake_backward, _backward_gradients)
_max_pool_backward = define(roi_max_pool_backward, _fake_backward, _max_backward_gradients)
