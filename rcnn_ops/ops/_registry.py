"""Joins a native op to its fake kernel, its twin and its derivatives.

`define` returns the function that the public ops call. It takes one of these routes:

    no derivative is wanted             the kernel, and nothing else
    reverse mode, or vmap               an autograd.Function around the kernel (_autograd.py)
    forward mode, or a foreign device   the twin, which torch differentiates itself
    compiling, exporting or scripting   the registered op, whose Autograd kernel takes the above
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from rcnn_ops import _backend
from rcnn_ops.ops._autograd import (
    Gradients,
    Op,
    functions_for,
    map_over_batch,
    pull_through,
    tensors_in,
    with_list_spread,
)

_library = torch.library.Library("rcnn_ops", "IMPL")
_below_autograd = torch._C._AutoDispatchBelowAutograd
_any_requires_grad = torch._C._any_requires_grad
_is_tracing = torch._C._is_tracing
_is_transformed = torch._C._are_functorch_transforms_active


class _ThreadState(threading.local):
    use_twins = False


_state = _ThreadState()


@contextmanager
def use_reference() -> Iterator[None]:
    """Within this block, and on this thread, every op runs its plain-torch twin."""
    before, _state.use_twins = _state.use_twins, True
    try:
        yield
    finally:
        _state.use_twins = before


def is_differentiated(*tensors: Tensor) -> bool:
    """Whether some mode may want a derivative. In forward mode, requires_grad is false."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    return not is_compiling() and (forward_ad._current_level >= 0 or _is_transformed())


def _on_one_device(name: str, function: Op, *args: Any) -> Any:
    devices = [tensor.device for tensor in tensors_in(args)]
    if len(set(devices)) > 1:
        found = ", ".join(map(str, devices))
        raise ValueError(f"the tensors of {name} must be on the same device, got {found}")
    return function(*args)


def _refuse_cuda(*args: Any) -> None:
    raise RuntimeError(
        "rcnn-ops was built without CUDA, so it cannot take CUDA tensors. Put nvcc on the PATH and "
        "reinstall it with `pip install --force-reinstall --no-deps --no-cache-dir`."
    )


def _register(name: str, fake: Op, twin: Op, route: Op) -> None:
    op = getattr(torch.ops.rcnn_ops, name).default
    _library._register_fake(name, partial(_on_one_device, name, fake))
    _library.impl(name, twin, "CompositeExplicitAutograd")
    if not _backend.HAS_CUDA:
        _library.impl(name, _refuse_cuda, "CUDA")
    torch.library.register_vmap(f"rcnn_ops::{name}", partial(map_over_batch, op), lib=_library)
    torch.jit._builtins._register_builtin(route, f"rcnn_ops::{name}")


def define_selection(twin: Op, fake: Op) -> Op:
    """An op that chooses among its inputs, and so has no derivative."""
    name = twin.__name__
    op = getattr(torch.ops.rcnn_ops, name).default
    kernel = op._op

    def detached_twin(*args: Any) -> Any:
        with torch.no_grad():
            return _on_one_device(name, twin, *args)

    def route(*args: Any) -> Any:
        if is_compiling():
            return op(*args)
        return detached_twin(*args) if _state.use_twins else kernel(*args)

    _register(name, fake, detached_twin, route)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return route


def define(twin: Op, fake: Op, gradients: Gradients | None = None, name: str = "") -> Op:
    """A differentiable op. Without `gradients`, its backward pass is that of its twin."""
    name = name or twin.__name__
    op = getattr(torch.ops.rcnn_ops, name).default
    kernel = op._op
    checked_twin = partial(_on_one_device, name, twin)
    kinds = [str(argument.type) for argument in op._schema.arguments]
    count, takes_list = sum("Tensor" in kind for kind in kinds), kinds[0] != "Tensor"

    def bare(*args: Any) -> Any:
        with _below_autograd():
            return kernel(*args)

    def differentiate(args: Any, transformed: bool) -> Any:
        if forward_ad._current_level >= 0 or _state.use_twins:
            return checked_twin(*args)
        tensors = (*args[0], *args[1:count]) if takes_list else args[:count]
        if not (transformed or (torch.is_grad_enabled() and _any_requires_grad(*tensors))):
            with _below_autograd():
                return kernel(*args)
        if not (tensors[0].is_cpu or tensors[0].is_cuda or tensors[0].is_meta):
            return checked_twin(*args)
        return (under_transform if transformed else under_autograd)(args[count:], *tensors)

    def route(*args: Any) -> Any:
        if is_compiling() or _is_tracing():
            return op(*args)
        return differentiate(args, _is_transformed())

    def autograd_kernel(*args: Any) -> Any:
        # torch.func cannot follow a Function that starts inside the dispatcher.
        if torch._C._functorch.peek_interpreter_stack() is not None:
            return checked_twin(*args)
        return differentiate(args, transformed=False)

    # autograd sees only the tensors that are passed one by one.
    spread = with_list_spread if takes_list else lambda function: function
    under_autograd, under_transform = functions_for(
        name, spread(bare), spread(route), gradients or partial(pull_through, spread(twin))
    )
    _register(name, fake, checked_twin, route)
    _library.impl(name, autograd_kernel, "Autograd")
    return route
