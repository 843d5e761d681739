"""Reverse mode and vmap, written once for all ops.

An op says how to get each input's gradient as a call to other ops. Those are differentiable in
turn, which gives every higher order.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

# (function, *arguments): the gradient is function(grad, *arguments). None if there is none.
Pullback = tuple[Any, ...] | None
# (which tensor among the arguments, the arguments, the result) -> how to get its gradient
Gradients = Callable[[int, Sequence[Any], Any], Pullback]


def _is_tensor_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Tensor)


def tensors_in(args: Sequence[Any]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif _is_tensor_list(arg):
            yield from arg


def with_tensors(args: Sequence[Any], tensors: Iterator[Any]) -> list[Any]:
    """The arguments, with their tensors replaced in order."""
    return [
        next(tensors)
        if isinstance(arg, Tensor)
        else [next(tensors) for _ in arg]
        if _is_tensor_list(arg)
        else arg
        for arg in args
    ]


_HOLE = torch.empty(0, device="cpu")


class _Outline:
    """Arguments without their tensors, which autograd has to be given separately."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._args = with_tensors(args, iter(lambda: _HOLE, None))

    def fill(self, tensors: Iterator[Tensor]) -> list[Any]:
        return with_tensors(self._args, tensors)


def gradient_of(function: Callable[..., Any], position: int, grad: Tensor, *args: Any) -> Tensor:
    """The gradient of one of a plain-torch function's tensors."""
    tensors = list(tensors_in(args))

    def of_one(tensor: Tensor) -> Tensor:
        return function(
            *with_tensors(args, iter([*tensors[:position], tensor, *tensors[position + 1 :]]))
        )

    result, pull = torch.func.vjp(of_one, tensors[position])[:2]
    return pull(grad.to(result.dtype))[0]


def pull_through(
    twin: Callable[..., Any], position: int, args: Sequence[Any], _: Any = None
) -> Pullback:
    return (partial(gradient_of, twin, position), *args)


def map_over_batch(op: Callable[..., Any], info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
    """The vmap rule: a call for each element of the batch."""

    def element(value: Any, dim: Any, i: int) -> Any:
        if _is_tensor_list(value):
            return [element(v, d, i) for v, d in zip(value, dim, strict=True)]
        return value.select(dim, i) if isinstance(dim, int) else value

    results = [
        op(*(element(arg, dim, i) for arg, dim in zip(args, in_dims, strict=True)))
        for i in range(info.batch_size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def functions_for(
    name: str,
    kernel: Callable[..., Any],
    op: Callable[..., Any],
    twin: Callable[..., Any],
    gradients: Gradients | None,
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The op as an autograd.Function, twice: the form that torch.func needs is much slower to call."""
    pullback_for = gradients or partial(pull_through, twin)

    def compute(outline: _Outline, *tensors: Tensor) -> Any:
        return kernel(*outline.fill(iter(tensors)))

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        args = inputs[0].fill(iter(inputs[1:]))
        wanted = ctx.needs_input_grad[1:]
        pullbacks = [pullback_for(i, args, output) if w else None for i, w in enumerate(wanted)]
        ctx.outlines = [pullback and _Outline(pullback) for pullback in pullbacks]
        ctx.save_for_backward(*(t for pullback in pullbacks for t in tensors_in(pullback or ())))
        ctx.set_materialize_grads(False)

    def compute_and_remember(ctx: Any, *inputs: Any) -> Any:
        output = compute(*inputs)
        remember(ctx, inputs, output)
        return output

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        calls = [outline and grad is not None and outline.fill(saved) for outline in ctx.outlines]
        return None, *(call[0](grad, *call[1:]) if call else None for call in calls)

    def vmap(info: Any, in_dims: Sequence[Any], outline: _Outline, *tensors: Tensor) -> Any:
        return map_over_batch(lambda *t: op(*outline.fill(iter(t))), info, in_dims[1:], *tensors)

    def function(**methods: Callable[..., Any]) -> Callable[..., Any]:
        members = {key: staticmethod(method) for key, method in methods.items()}
        made: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), members)
        return lambda *args: made.apply(_Outline(args), *tensors_in(args))

    return (
        function(forward=compute_and_remember, backward=backward),
        function(forward=compute, setup_context=remember, backward=backward, vmap=vmap),
    )
