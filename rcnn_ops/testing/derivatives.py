"""Every mode of differentiation against finite differences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Tensor]

STEP = 1e-6


@dataclass(frozen=True)
class Outcome:
    """One mode's verdict. `detail` names the worst element, or the error that the mode raised."""

    mode: str
    passed: bool
    error: float
    detail: str


def compare(
    mode: str, got: Tensor, wanted: Tensor, tolerance: float, describe: Callable[..., str]
) -> Outcome:
    """The error is absolute for values under 1, and relative above. `describe` takes an index."""
    if got.shape != wanted.shape:
        return Outcome(
            mode, False, math.inf, f"shape {list(got.shape)}, expected {list(wanted.shape)}"
        )
    got, wanted = got.detach().cpu().double(), wanted.detach().cpu().double()
    errors = ((got - wanted).abs() / wanted.abs().clamp(min=1)).nan_to_num(math.inf, math.inf)
    if errors.numel() == 0:
        return Outcome(mode, True, 0.0, "nothing to compare")
    worst = tuple(int(i) for i in torch.unravel_index(errors.argmax(), errors.shape))
    detail = f"{describe(*worst)} is {got[worst]:.9g}, expected {wanted[worst]:.9g}"
    return Outcome(mode, bool(errors[worst] <= tolerance), float(errors[worst]), detail)


def _differences(function: Function, point: Tensor) -> Tensor:
    steps = STEP * torch.eye(len(point), dtype=point.dtype, device=point.device)
    return torch.stack(
        [(function(point + s) - function(point - s)) / (2 * STEP) for s in steps], -1
    )


def _pull(result: Tensor, point: Tensor, weights: Tensor, **options: bool) -> Tensor:
    """A result that ignores the point has a zero gradient, which is then for the check to judge."""
    shape = (*weights.shape[: weights.dim() - result.dim()], len(point))
    if not result.requires_grad:
        return point.new_zeros(shape)
    (gradient,) = torch.autograd.grad(
        result, point, weights, retain_graph=True, allow_unused=True, **options
    )
    return point.new_zeros(shape) if gradient is None else gradient


class _Problem:
    """The function as one from a vector to a vector, and a loss on it that has curvature."""

    def __init__(self, function: Function, inputs: Sequence[Tensor]) -> None:
        self.function, self.inputs = function, inputs
        self.point = torch.cat([tensor.detach().flatten() for tensor in inputs])
        self.output_shape = function(*(tensor.detach() for tensor in inputs)).shape
        self.rows = torch.eye(self.output_shape.numel()).to(self.point)
        self.weights = torch.arange(1, len(self.rows) + 1).to(self.point).sin()

    def __call__(self, point: Tensor) -> Tensor:
        parts = point.split([tensor.numel() for tensor in self.inputs])
        return self.function(
            *(p.view(t.shape) for p, t in zip(parts, self.inputs, strict=True))
        ).flatten()

    def loss(self, point: Tensor) -> Tensor:
        return (self.weights * (self(point) + 1).square()).sum() / 2

    def gradient(self, point: Tensor, create_graph: bool = False) -> Tensor:
        point = point if point.requires_grad else point.clone().requires_grad_()
        return _pull(self.loss(point), point, point.new_ones(()), create_graph=create_graph)

    def leaf(self) -> Tensor:
        return self.point.clone().requires_grad_()

    @cached_property
    def jacobian(self) -> Tensor:
        return _differences(self, self.point)

    @cached_property
    def hessian(self) -> Tensor:
        return _differences(self.gradient, self.point)

    def name_output(self, flat: int) -> str:
        return _element("output", flat, self.output_shape)

    def name_input(self, flat: int) -> str:
        position = 0
        while flat >= self.inputs[position].numel():
            flat, position = flat - self.inputs[position].numel(), position + 1
        return _element(f"input{position}", flat, self.inputs[position].shape)


def _element(name: str, flat: int, shape: torch.Size) -> str:
    return (
        f"{name}{[int(i) for i in torch.unravel_index(torch.tensor(flat), shape)] if shape else ''}"
    )


def _backward(f: _Problem) -> Tensor:
    result = f(point := f.leaf())
    return torch.stack([_pull(result, point, row) for row in f.rows])


def _batched_backward(f: _Problem) -> Tensor:
    return _pull(f(point := f.leaf()), point, f.rows, is_grads_batched=True)


def _forward(f: _Problem) -> Tensor:
    def column(direction: Tensor) -> Tensor:
        with forward_ad.dual_level():
            value, tangent = forward_ad.unpack_dual(f(forward_ad.make_dual(f.point, direction)))
        return torch.zeros_like(value) if tangent is None else tangent

    return torch.stack([column(d) for d in torch.eye(len(f.point)).to(f.point)], -1)


def _double_backward(f: _Problem) -> Tensor:
    gradient = f.gradient(point := f.leaf(), create_graph=True)
    return torch.stack([_pull(gradient, point, row) for row in torch.eye(len(point)).to(point)])


def _nearby(f: _Problem) -> Tensor:
    return torch.stack([f.point, f.point * 1.01])


# Each mode: what it computes, and which of the expected values that is.
_MODES: dict[str, tuple[Callable[[_Problem], Tensor], str]] = {
    "backward": (_backward, "jacobian"),
    "batched backward": (_batched_backward, "jacobian"),
    "double backward": (_double_backward, "hessian"),
    "forward": (_forward, "jacobian"),
    "vmap": (lambda f: torch.vmap(f)(_nearby(f)), "values"),
    "grad": (lambda f: torch.func.grad(f.loss)(f.point), "gradient"),
    "jacrev": (lambda f: torch.func.jacrev(f)(f.point), "jacobian"),
    "jacfwd": (lambda f: torch.func.jacfwd(f)(f.point), "jacobian"),
    "hessian": (lambda f: torch.func.hessian(f.loss)(f.point), "hessian"),
}
MODES = tuple(_MODES)


def _expect(kind: str, f: _Problem, truth: _Problem) -> tuple[Tensor, Callable[..., str]]:
    if kind == "jacobian":
        return truth.jacobian, lambda i, j: f"d {f.name_output(i)} / d {f.name_input(j)}"
    if kind == "hessian":
        return truth.hessian, lambda i, j: f"d2 loss / d {f.name_input(i)} d {f.name_input(j)}"
    if kind == "gradient":
        return (
            f.weights * (truth(f.point) + 1)
        ) @ truth.jacobian, lambda j: f"d loss / d {f.name_input(j)}"
    return torch.stack(
        [f(p) for p in _nearby(f)]
    ), lambda b, i: f"{f.name_output(i)} of element {b}"


def check_derivatives(
    function: Function,
    *inputs: Tensor,
    modes: Sequence[str] = MODES,
    tolerance: float = 1e-5,
    numerical: Function | None = None,
) -> list[Outcome]:
    """Checks the derivatives of `function(*inputs)` by every input, in each of the modes.

    The inputs are float64, and small: whole Jacobians and Hessians are compared. Finite differences
    are taken of `numerical` if it is given, for a function that holds some term constant on
    purpose. A mode that raises has failed.
    """
    if not inputs or any(tensor.dtype != torch.float64 for tensor in inputs):
        raise ValueError(f"inputs must be float64 tensors, got {[t.dtype for t in inputs]}")
    if unknown := set(modes) - set(MODES):
        raise ValueError(f"modes must be among {MODES}, got {sorted(unknown)}")
    problem = _Problem(function, inputs)
    truth = _Problem(numerical, inputs) if numerical else problem

    def judge(mode: str) -> Outcome:
        compute, kind = _MODES[mode]
        try:
            wanted, describe = _expect(kind, problem, truth)
            return compare(mode, compute(problem), wanted, tolerance, describe)
        except Exception as error:
            return Outcome(mode, False, math.inf, f"{type(error).__name__}: {error}")

    with torch.enable_grad():
        return [judge(mode) for mode in modes]


def assert_derivatives(
    function: Function,
    *inputs: Tensor,
    modes: Sequence[str] = MODES,
    tolerance: float = 1e-5,
    numerical: Function | None = None,
) -> None:
    """As `check_derivatives`, but raises AssertionError naming each failure's worst element."""
    outcomes = check_derivatives(
        function, *inputs, modes=modes, tolerance=tolerance, numerical=numerical
    )
    if failed := [f"{o.mode}: {o.detail}" for o in outcomes if not o.passed]:
        raise AssertionError("\n".join(failed))
