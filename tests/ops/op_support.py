"""Inputs and comparisons that the op tests share."""

import math
from contextlib import contextmanager

import torch
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves, tree_map_only

from rcnn_ops.testing import use_reference
from rcnn_ops.testing.selfcheck import TOLERANCES

seeds = st.integers(0, 2**31).map(lambda seed: torch.Generator().manual_seed(seed))
floats = st.sampled_from([torch.float32, torch.float32, *TOLERANCES])
reals = st.sampled_from([torch.float32, torch.float64])
WILD = [math.nan, math.inf, -math.inf, 0.0, -0.0, -7.0, 1e-30, 1e7, -1e7, 3e9, 1e19, -3e38, 3e38]


def rand(generator, *shape):
    return torch.rand(shape, generator=generator)


def randn(generator, *shape):
    return torch.randn(shape, generator=generator)


def boxes_in(generator, count, width=100, height=None, largest=0.6):
    """Some reach past the edges."""
    extent = torch.tensor([width, height or width])
    corner = (rand(generator, count, 2) * 1.1 - 0.15) * extent
    return torch.cat([corner, corner + (rand(generator, count, 2) * largest + 0.01) * extent], 1)


def turned(generator, boxes):
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return torch.cat([centres, sizes, rand(generator, len(boxes), 1) * 720 - 360], 1)


def spoil(generator, tensor, share=0.15, values=WILD):
    """Replaces some elements by wild values."""
    picks = torch.randint(len(values), tensor.shape, generator=generator)
    wild = torch.tensor(values, dtype=tensor.dtype)[picks]
    return torch.where(rand(generator, *tensor.shape) < share, wild, tensor)


def on(device, *args):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), args)


def run(device, function, *args, **options):
    """Calls the function on the device, and brings the results back."""
    return on("cpu", function(*on(device, *args), **options))[0]


def with_gradients(function):
    """The function, also returning the gradient of each floating-point input."""

    def both(*args, **options):
        args = tree_map_only(
            torch.Tensor, lambda t: t.detach().requires_grad_(t.is_floating_point()), args
        )
        leaves = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor) and t.requires_grad]
        result = function(*args, **options)
        weights = torch.arange(result.numel()).sin().view(result.shape).to(result)
        return result.detach(), *torch.autograd.grad(
            result, leaves, weights, materialize_grads=True
        )

    return both


def assert_close(got, wanted, tolerance=None):
    """Integers have to be equal. Floats are judged against the largest finite value beside them."""
    for a, b in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        limit = (
            TOLERANCES.get(b.dtype, 0) if tolerance is None else tolerance * b.is_floating_point()
        )
        scale = (
            max(1.0, float(b.detach().double().nan_to_num(0, 0, 0).abs().max())) if b.numel() else 1
        )
        torch.testing.assert_close(a, b, rtol=0, atol=limit * scale, equal_nan=True)


def assert_equal(got, wanted):
    assert_close(got, wanted, 0)


def assert_as_twin(device, function, *args, tolerance=None, **options):
    got = run(device, function, *args, **options)
    with use_reference():
        assert_close(got, function(*args, **options), tolerance)
    return got


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
