"""The number rules that all twins share."""

import torch
from torch import Tensor


def real_type(*tensors: Tensor) -> torch.dtype:
    """The type that arithmetic runs in: float64 if any tensor has it, else float32."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def as_real(*tensors: Tensor) -> list[Tensor]:
    return [t.to(real_type(*tensors)) for t in tensors]


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A quotient that is 0, with no gradient, where the denominator is 0."""
    empty = denominator == 0
    return torch.where(empty, 0, numerator / torch.where(empty, 1, denominator))


def at_least(values: Tensor, low: float | Tensor) -> Tensor:
    """A value on the bound keeps its gradient. What torch.clamp does there varies by version."""
    return torch.where(values < low, low, values)


def at_most(values: Tensor, high: float | Tensor) -> Tensor:
    return torch.where(values > high, high, values)


def split_finite(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes with the non-finite ones zeroed, and which ones were finite."""
    finite = boxes.isfinite().all(-1)
    return torch.where(finite[..., None], boxes, 0), finite
