"""The native ops behind all pooling, and their derivatives.

Pooling is linear in the features, so the backward pass of its backward pass is the op itself. Its
derivative by a box coordinate is also a pooling, with the derivatives of the weights.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops import _codes, reference
from rcnn_ops.ops._autograd import Pullback, gradient_of, pull_through
from rcnn_ops.ops._registry import Op, define
from rcnn_ops.reference.arithmetic import real_type
from rcnn_ops.reference.pooling import roi_max_pool_gather


def _is_channels_last(input: Tensor) -> bool:
    return bool(input.stride(1) == 1 and input.shape[1] > 1 and input.stride(3) > 1)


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


def _box_gradient(grad: Tensor, op: Op, features: Any, rois: Tensor, *args: Any) -> Tensor:
    """`args` follow `rois` in a call of `op`, and the fifth of them is `derivative`."""
    real = real_type(grad)
    sums = [
        (grad.to(real) * op(features, rois, *args[:4], coordinate, *args[5:])).sum((1, 2, 3))
        for coordinate in range(1, 6 if args[1] == _codes.ROTATED else 5)
    ]
    if rois.dim() == 2:
        sums.insert(0, torch.zeros_like(sums[0]))
    return torch.stack(sums, -1).view(rois.shape).where(rois.isfinite().all(-1, keepdim=True), 0)


def _box_pullback(op: Op, twin: Op, position: int, args: Sequence[Any]) -> Pullback:
    rule, derivative = args[3], args[6]
    if rule >= _codes.ROUNDED:
        return None  # whole cells: constant in the boxes almost everywhere
    if derivative:
        return pull_through(twin, position, args)
    return (_box_gradient, op, *args)


def _layout_of(input: Tensor) -> tuple[bool, list[int]]:
    """The last two arguments of a backward op."""
    return _is_channels_last(input), list(input.shape)


def _resample_gradients(position: int, args: Sequence[Any], _: Tensor) -> Pullback:
    if position == 0:
        return (_resample_backward, *args[1:-1], *_layout_of(args[0]))
    return _box_pullback(resample, reference.roi_resample, position, args)


def _pyramid_gradients(position: int, args: Sequence[Any], _: Tensor) -> Pullback:
    inputs, rois, grids, rule, scales, sampling_ratio, derivative, areas = args[:-1]
    if position == len(inputs):
        return _box_pullback(resample_pyramid, reference.roi_resample_pyramid, position, args)
    level = (scales[position], sampling_ratio, derivative, *areas[position : position + 2])
    return (_resample_backward, rois, grids, rule, *level, *_layout_of(inputs[position]))


def _swapped_box_gradient(features: Tensor, grad: Tensor, *args: Any) -> Tensor | None:
    # <features, backward(grad, rois)> = <resample(features, rois), grad>
    pullback = _resample_gradients(1, (features, *args), grad)
    return pullback[0](grad, *pullback[1:]) if pullback else None


def _backward_gradients(position: int, args: Sequence[Any], _: Tensor) -> Pullback:
    return (resample, *args[1:-1]) if position == 0 else (_swapped_box_gradient, *args[:-1])


def _find_and_route(grad: Tensor, input: Tensor, *args: Any) -> Tensor:
    argmax = max_pool(input.detach(), *args[:4], False, True)[1]
    return _max_pool_backward(grad, argmax, *args)


def _max_pool_gradients(position: int, args: Sequence[Any], result: Any) -> Pullback:
    input, with_argmax = args[0], args[-1]
    if position:
        return None
    rest = (*args[1:5], *_layout_of(input))
    return (
        (_max_pool_backward, result[1], *rest) if with_argmax else (_find_and_route, input, *rest)
    )


def _max_backward_gradients(position: int, args: Sequence[Any], _: Tensor) -> Pullback:
    return None if position else (roi_max_pool_gather, *args[1:4])


resample = define(reference.roi_resample, _fake_resample, _resample_gradients)
resample_pyramid = define(reference.roi_resample_pyramid, _fake_pyramid, _pyramid_gradients)
max_pool = define(reference.roi_max_pool, _fake_max_pool, _max_pool_gradients)
_resample_backward = define(roi_resample_backward, _fake_backward, _backward_gradients)
_max_pool_backward = define(roi_max_pool_backward, _fake_backward, _max_backward_gradients)
