"""Reverse mode and vmap, written once for all ops.

An op says how to get each input's gradient as a call to other ops. Those are differentiable in
turn, which gives every higher order. In all of them the tensors come first.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

Op = Callable[..., Any]
# The gradient is function(grad, *tensors, *rest). None if there is none.
Pullback = tuple[Op, Sequence[Tensor], Sequence[Any]] | None
# (which tensor, the op's tensors, its other arguments, its result) -> how to get that gradient
Gradients = Callable[[int, Sequence[Tensor], Sequence[Any], Any], Pullback]


def tensors_in(args: Sequence[Any]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, list | tuple):
            yield from tensors_in(arg)


def gradient_of(function: Op, position: int, grad: Tensor, *args: Any) -> Tensor:
    """The gradient of one argument of a plain-torch function."""

    def of_one(tensor: Tensor) -> Tensor:
        return function(*args[:position], tensor, *args[position + 1 :])

    result, pull = torch.func.vjp(of_one, args[position])[:2]
    return pull(grad.to(result.dtype))[0]


def pull_through(
    twin: Op, position: int, tensors: Sequence[Tensor], rest: Sequence[Any], _: Any = None
) -> Pullback:
    return partial(gradient_of, twin, position), tensors, rest


def with_list_spread(function: Op) -> Op:
    """Turns function([a, b], c, *rest) into one that is called as (a, b, c, *rest)."""

    def spread(*args: Any) -> Any:
        count = next(i for i, arg in enumerate(args) if not isinstance(arg, Tensor)) - 1
        return function(list(args[:count]), *args[count:])

    return spread


def map_over_batch(op: Op, info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
    """The vmap rule: a call for each element of the batch."""

    def element(value: Any, dim: Any, i: int) -> Any:
        if isinstance(dim, list | tuple):
            return [element(v, d, i) for v, d in zip(value, dim, strict=True)]
        return value if dim is None else value.select(dim, i)

    results = [op(*element(args, in_dims, i)) for i in range(info.batch_size)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def functions_for(name: str, kernel: Op, op: Op, gradients: Gradients) -> tuple[Op, Op]:
    """The op as an autograd.Function of (its other arguments, *its tensors).

    There are two, since the form that torch.func needs is much slower to call.
    """

    def compute(rest: Sequence[Any], *tensors: Tensor) -> Any:
        return kernel(*tensors, *rest)

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        rest, tensors, wanted = inputs[0], inputs[1:], ctx.needs_input_grad
        saved: list[Tensor] = []
        ctx.calls = calls = []
        for i in range(len(tensors)):
            if wanted[i + 1] and (pullback := gradients(i, tensors, rest, output)):
                function, needed, others = pullback
                calls.append((i + 1, function, slice(len(saved), len(saved) + len(needed)), others))
                saved += needed
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)

    def compute_and_remember(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs[1:], *inputs[0])
        remember(ctx, inputs, output)
        return output

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        saved, found = ctx.saved_tensors, [None] * len(ctx.needs_input_grad)
        for i, function, needed, others in () if grad is None else ctx.calls:
            found[i] = function(grad, *saved[needed], *others)
        return tuple(found)

    def vmap(info: Any, in_dims: Sequence[Any], rest: Sequence[Any], *tensors: Tensor) -> Any:
        return map_over_batch(lambda *each: op(*each, *rest), info, in_dims[1:], *tensors)

    def function(**methods: Op) -> Op:
        members = {key: staticmethod(method) for key, method in methods.items()}
        made: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), members)
        return made.apply

    return (
        function(forward=compute_and_remember, backward=backward),
        function(forward=compute, setup_context=remember, backward=backward, vmap=vmap),
    )
