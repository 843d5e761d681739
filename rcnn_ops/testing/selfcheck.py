"""Every op against its twin in every dtype, and against finite differences in every mode."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops._registry import use_reference
from rcnn_ops.testing.derivatives import Outcome, check_derivatives, compare
from rcnn_ops.testing.examples import Example

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
DTYPES = tuple(str(dtype).removeprefix("torch.") for dtype in TOLERANCES)


def as_results(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def results_and_gradients(example: Example, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The results without and with autograd, which take different paths, then the gradients."""
    found = list(as_results(example.function(*inputs)))
    if not example.differentiable:
        return found
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = as_results(example.function(*leaves))[0]
    weights = torch.arange(result.numel()).sin().view(result.shape).to(result)
    return [*found, result, *torch.autograd.grad(result, leaves, weights, materialize_grads=True)]


def _against_twin(example: Example, dtype: torch.dtype, device: torch.device) -> Outcome:
    name, inputs = str(dtype).removeprefix("torch."), [t.to(dtype) for t in example.inputs]
    try:
        got = results_and_gradients(example, [tensor.to(device) for tensor in inputs])
        with use_reference():
            wanted = results_and_gradients(example, inputs)
    except Exception as error:
        return Outcome(name, False, math.inf, f"{type(error).__name__}: {error}")
    outcomes = [
        compare(
            name,
            a,
            b,
            TOLERANCES[dtype] * b.is_floating_point(),
            lambda *at, i=i: f"tensor {i} at {list(at)}",
        )
        for i, (a, b) in enumerate(zip(got, wanted, strict=True))
    ]
    return max(outcomes, key=lambda outcome: (not outcome.passed, outcome.error))


def check_example(example: Example, device: torch.device) -> list[Outcome]:
    """An outcome for each dtype and, if the op is differentiable, for each mode."""
    has_float64 = device.type != "mps"
    dtypes = [dtype for dtype in TOLERANCES if has_float64 or dtype != torch.float64]
    outcomes = [_against_twin(example, dtype, device) for dtype in dtypes]
    if not (example.differentiable and has_float64):
        return outcomes
    inputs = [tensor.to(device) for tensor in example.inputs]
    return outcomes + check_derivatives(
        lambda *tensors: as_results(example.function(*tensors))[0],
        *inputs,
        numerical=example.numerical(*inputs) if example.numerical else None,
    )
