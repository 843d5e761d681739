import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import (
    assert_as_twin,
    assert_close,
    assert_equal,
    boxes_in,
    floats,
    rand,
    reals,
    run,
    seeds,
    spoil,
    threads,
    turned,
)

import rcnn_ops as ops

thresholds = st.sampled_from([0.0, 0.05, 0.3, 0.5, 0.7, 0.95, 1.0, -0.1])
counts = st.integers(0, 150)


def scored(g, count, dtype=torch.float32, ties=False, wild=False):
    boxes, scores = boxes_in(g, count), rand(g, count) - 0.3
    if ties:
        boxes, scores = (boxes / 8).round(), (scores * 4).round()
    if wild:
        boxes, scores = spoil(g, boxes, 0.05), spoil(g, scores)
    return boxes.to(dtype), scores.to(dtype)


@given(seeds, counts, floats, thresholds, st.booleans(), st.booleans())
def test_nms_equals_twin(device, g, n, dtype, threshold, ties, wild):
    assert_as_twin(device, ops.nms, *scored(g, n, dtype, ties, wild), threshold)


@given(seeds, counts, floats, thresholds, st.booleans(), st.sampled_from([1, -3, 2**61, 0.5]))
def test_batched_nms_equals_twin(device, g, n, dtype, threshold, ties, spacing):
    groups = (torch.randint(5, (n,), generator=g) - 2) * spacing
    assert_as_twin(device, ops.batched_nms, *scored(g, n, dtype, ties, ties), groups, threshold)


@given(
    seeds, st.integers(0, 3), counts, st.integers(0, 40), thresholds, st.booleans(), st.booleans()
)
def test_nms_padded_equals_twin(device, g, images, n, limit, threshold, ties, grouped):
    boxes, scores = scored(g, images * n, ties=ties, wild=ties)
    groups = torch.randint(3, (images, n), generator=g) if grouped else None
    assert_as_twin(
        device,
        ops.nms_padded,
        boxes.view(images, n, 4),
        scores.view(images, n),
        threshold,
        limit,
        groups,
    )


@given(seeds, st.integers(1, 900), reals, st.sampled_from([0.25, 0.5, 0.75]))
def test_equals_torchvision(device, tv, g, n, dtype, threshold):
    boxes, scores = boxes_in(g, n).to(dtype), torch.randperm(n, generator=g).to(dtype)
    groups = torch.randint(4, (n,), generator=g)
    assert_equal(run(device, ops.nms, boxes, scores, threshold), tv.nms(boxes, scores, threshold))
    wanted = tv.boxes._batched_nms_vanilla(boxes, scores, groups, threshold)
    assert_equal(run(device, ops.batched_nms, boxes, scores, groups, threshold), wanted)


def spread(g, count, kind):
    """Enough survivors for the CPU's grid, in the shapes that could break it."""
    sides = 4 * 100 ** rand(g, count, 2) if kind == "all sizes" else 8 + 8 * rand(g, count, 2)
    corners = rand(g, count, 2) * 500
    if kind == "long and thin":
        sides = sides * torch.tensor([40, 0.02])
    if kind == "a line":
        corners = corners * torch.tensor([40, 0])
    boxes = torch.cat([corners, corners + sides], 1)
    if kind == "wild":
        return spoil(g, boxes, 0.02)
    if kind == "far apart":
        boxes[::2] -= 1e6
    if kind == "one huge":
        boxes[::500] = torch.tensor([-1e6, -1e6, 1e6, 1e6])
    return {"far away": boxes + 3e7, "subnormal areas": boxes * 1e-22, "vast": boxes * 1e18}.get(
        kind, boxes
    )


@pytest.mark.parametrize(
    "kind",
    [
        "all sizes",
        "long and thin",
        "a line",
        "far apart",
        "one huge",
        "far away",
        "subnormal areas",
        "vast",
        "wild",
    ],
)
@pytest.mark.parametrize("threshold", [0.0, 0.125, 0.5, 0.75])
def test_many_boxes_equal_torchvision(device, runs_cuda_source, tv, kind, threshold):
    count = 1300 if runs_cuda_source and device.type == "cpu" else 9000
    boxes, scores = spread(torch.default_generator, count, kind), torch.randperm(count).float()
    (finite,) = boxes.isfinite().all(1).nonzero(as_tuple=True)
    wanted = finite[tv.nms(boxes[finite], scores[finite], threshold)]
    assert_equal(run(device, ops.nms, boxes, scores, threshold), wanted)


@pytest.mark.parametrize("limit", [2500, 40_000])
def test_a_crowd_on_several_threads(device, runs_cuda_source, tv, limit):
    count = 1300 if runs_cuda_source and device.type == "cpu" else 40_000
    boxes, scores = spread(torch.default_generator, count, "plain"), torch.randperm(count).float()
    boxes[::97, 2:] = boxes[::97, :2]
    wanted = tv.nms(boxes, scores, 0.3)[:limit]
    with threads(4):
        indices, counts = run(device, ops.nms_padded, boxes[None], scores[None], 0.3, limit)
    assert_equal(indices[0, : counts[0]], wanted)


@pytest.mark.parametrize("limit", [3, 40, 700])
def test_nms_padded_goes_on_until_it_has_enough(device, limit):
    g = torch.default_generator
    boxes, scores = boxes_in(g, 2 * 4500).view(2, 4500, 4), rand(g, 2, 4500)
    boxes[scores > 0.2] = torch.tensor([0.0, 0, 50, 50])
    indices, found = run(device, ops.nms_padded, boxes, scores, 0.6, limit)
    for b in range(2):
        wanted = run(device, ops.nms, boxes[b], scores[b], 0.6)[:limit]
        assert indices[b].tolist() == wanted.tolist() + [-1] * (limit - found[b])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("kind", ["equal", "close", "few values", "outliers"])
def test_order_is_by_score_then_index(device, dtype, kind):
    count = 1001 if kind == "equal" else 2500
    steps = {"equal": 1, "close": 10**6, "few values": 3, "outliers": 900}[kind]
    scores = torch.randint(steps, (count,)).to(dtype) + (2**40 if dtype != torch.float32 else 0)
    if kind == "outliers":
        scores[:2] = torch.tensor([-(2**60), 2**60])
    left = torch.arange(count)[:, None] * 2.0
    boxes = left * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 1, 1])
    assert_equal(
        run(device, ops.nms, boxes, scores, 0.5), scores.argsort(descending=True, stable=True)
    )


@pytest.mark.parametrize(
    ("boxes", "dtype", "groups", "threshold", "kept"),
    [
        ([[0, 0, 400, 400], [0, 0, 400, 300]], torch.float16, [0, 0], 0.5, [0]),
        ([[900, 900, 1000, 1000]] * 2, torch.float16, [70, 70], 0.5, [0]),
        ([[0, 0, 10, 10], [-11, -11, -1, -1]], torch.float32, [0, 1], 0.5, [0, 1]),
        ([[0, 0, 10, 1], [0, 0, 3, 1]], torch.float32, [0, 0], 0.3, [0, 1]),
        ([[0, 0, 5, 5], [5, 0, 9, 5]], torch.float32, [0, 0], 0.0, [0, 1]),
        ([[0, 0, 200, 200], [0, 0, 200, 190]], torch.uint8, [0, 0], 0.5, [0]),
        ([[0, 0, math.nan, 9], [0, 0, 9, 9]], torch.float32, [0, 0], 0.5, [1]),
    ],
)
def test_edge_cases(device, boxes, dtype, groups, threshold, kept):
    boxes, scores = torch.tensor(boxes, dtype=dtype), torch.tensor([0.9, 0.8])
    assert (
        run(device, ops.batched_nms, boxes, scores, torch.tensor(groups), threshold).tolist()
        == kept
    )
    if groups[0] == groups[1]:
        assert run(device, ops.nms, boxes, scores, threshold).tolist() == kept


def test_a_chain_in_which_each_box_hides_only_the_next(device):
    left = torch.arange(1100.0)[:, None]
    boxes = left * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 4, 1])
    assert run(device, ops.nms, boxes, -left[:, 0], 0.5).tolist() == list(range(0, 1100, 2))


@given(seeds, st.integers(0, 60), reals, thresholds, st.booleans())
def test_nms_rotated_equals_twin(device, g, n, dtype, threshold, grouped):
    boxes = spoil(g, turned(g, boxes_in(g, n)), 0.02, [math.nan, math.inf, 0.0, -7.0]).to(dtype)
    groups = torch.randint(2, (n,), generator=g) if grouped else None
    assert_as_twin(device, ops.nms_rotated, boxes, rand(g, n), threshold, groups)


def test_nms_rotated_of_upright_boxes_equals_nms(device):
    g = torch.default_generator
    boxes, scores = spread(g, 1500, "all sizes").double(), rand(g, 1500)
    upright = turned(g, boxes) * torch.tensor([1, 1, 1, 1, 0])
    assert_equal(run(device, ops.nms_rotated, upright, scores, 0.4), ops.nms(boxes, scores, 0.4))


@given(
    seeds,
    counts,
    st.sampled_from(["linear", "gaussian"]),
    st.sampled_from([0.0, 1e-3, 0.2, -1.0]),
    st.booleans(),
)
def test_soft_nms_equals_twin(device, g, n, method, min_score, wild):
    boxes, scores = scored(g, n, torch.float64, wild=wild)
    assert_as_twin(device, ops.soft_nms, boxes, scores.clamp(-9, 9), 0.3, 0.5, min_score, method)


def test_soft_nms_by_hand(device):
    boxes = torch.tensor(
        [[0, 0, 10, 5], [0, 0, 10, 10], [20, 0, 30, 9], [40, 0, 50, 9]], dtype=torch.float16
    )
    scores = torch.tensor([0.8, 0.9, 0.6, 0.6])
    indices, lowered = run(device, ops.soft_nms, boxes, scores)
    assert indices.tolist() == [1, 2, 3, 0]
    assert_close(lowered, torch.tensor([0.9, 0.6, 0.6, 0.8 * math.exp(-0.5)]), 1e-6)
    assert run(device, ops.soft_nms, boxes, scores, 0.5, method="linear")[0].tolist() == [
        1,
        0,
        2,
        3,
    ]


def test_400000_boxes():
    cells = ops.generate_anchors(torch.tensor([[0, 0, 4, 4]]), (400, 500), 8)
    kept = ops.nms(cells.repeat(2, 1), torch.ones(400_000), 0.5)
    assert_equal(kept, torch.arange(200_000))
