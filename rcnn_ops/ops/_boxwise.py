"""Registration of the ops on one or two sets of boxes, whose backward ops all look alike."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rcnn_ops.ops._autograd import Op, Pullback, gradient_of, tensors_in
from rcnn_ops.ops._registry import define
from rcnn_ops.reference.arithmetic import real_type


def like_boxes(*args: Any) -> Tensor:
    """The fake kernel of an op that maps boxes to boxes."""
    return args[0].new_empty(args[0].shape, dtype=real_type(*tensors_in(args)))


def define_with_backward(twin: Op, fake: Op, pair: bool = True) -> Op:
    """Defines `op(*args)` and `op_backward(grad, *args)`. For a pair, that ends in `for_second`."""

    def split(args: Sequence[Any]) -> tuple[int, Sequence[Any]]:
        return (int(args[-1]), args[:-1]) if pair else (0, args)

    def backward_twin(grad: Tensor, *args: Any) -> Tensor:
        position, own = split(args)
        real = real_type(*tensors_in(own))
        return gradient_of(
            twin, position, grad, *(a.to(real) if isinstance(a, Tensor) else a for a in own)
        )

    def backward_fake(grad: Tensor, *args: Any) -> Tensor:
        return like_boxes(args[split(args)[0]], *args)

    backward = define(backward_twin, backward_fake, name=f"{twin.__name__}_backward")

    def gradients(
        position: int, tensors: Sequence[Tensor], rest: Sequence[Any], _: Tensor
    ) -> Pullback:
        return backward, tensors, (*rest, position == 1) if pair else rest

    return define(twin, fake, gradients)
