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
    turned,
    with_gradients,
)

import rcnn_ops as ops

MATRICES = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
LOSSES = [f"{name}_loss" for name in MATRICES[1:]]
counts = st.integers(0, 70)


@given(
    seeds, st.sampled_from(MATRICES), counts, counts, floats, st.sampled_from([(), (2,), (2, 3)])
)
def test_matrices_and_gradients_equal_twins(device, g, name, n, m, dtype, batch):
    a, b = (boxes_in(g, math.prod(batch) * k).view(*batch, k, 4).to(dtype) for k in (n, m))
    assert_as_twin(device, with_gradients(getattr(ops, name)), a, b)


@given(seeds, st.sampled_from(MATRICES + LOSSES), st.integers(1, 70), reals)
def test_values_and_gradients_equal_torchvision(device, tv, g, name, n, dtype):
    a, b = boxes_in(g, 2 * n).to(dtype).chunk(2)
    got = run(device, with_gradients(getattr(ops, name)), a, b)
    assert_close(got, with_gradients(getattr(tv, name))(a, b))


@given(seeds, st.sampled_from(LOSSES), counts, floats, st.sampled_from(["none", "mean", "sum"]))
def test_losses_equal_twins(device, g, name, n, dtype, reduction):
    a, b = boxes_in(g, n).to(dtype), boxes_in(g, n)
    assert_as_twin(device, with_gradients(getattr(ops, name)), a, b, reduction)


@given(seeds, st.sampled_from(MATRICES + LOSSES))
def test_ties_inversions_and_empty_boxes_equal_twins(device, g, name):
    a, b = torch.randint(4, (2, 40, 4), generator=g).double()
    assert_as_twin(device, with_gradients(getattr(ops, name)), a, b, tolerance=1e-7)


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (300, 2100)])
def test_large_matrices(device, shape):
    a, b = (boxes_in(torch.default_generator, count) for count in shape)
    assert_as_twin(device, ops.box_iou, a, b, tolerance=0)


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_formats_and_broadcast_batches_equal_torchvision(tv, fmt):
    boxes = tv.box_convert(boxes_in(torch.default_generator, 36), "xyxy", fmt)
    a, b = boxes[:30].view(2, 1, 15, 4), boxes[30:].view(3, 2, 4)
    assert_close(ops.box_iou(a, b, fmt), tv.box_iou(a, b, fmt))
    assert_close(ops.box_iou(boxes, b, fmt), tv.box_iou(boxes, b, fmt))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int64])
def test_narrow_boxes_are_computed_in_float32(device, dtype):
    boxes = torch.tensor([[0, 0, 400, 400], [0, 0, 400, 300]], dtype=dtype)
    assert_equal(run(device, ops.box_iou, boxes[:1], boxes[1:]), torch.tensor([[0.75]]))


@pytest.mark.parametrize("name", MATRICES + LOSSES)
def test_empty_boxes_give_finite_values_and_gradients(device, name):
    boxes = torch.tensor([[5.0, 5, 5, 5], [1, 2, 1, 9], [1, 2, 9, 2]])
    results = run(device, with_gradients(getattr(ops, name)), boxes, boxes)
    assert all(result.isfinite().all() for result in results)
    assert results[0].flatten()[0] == (name in LOSSES)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_box_harms_only_itself(device, name, bad):
    a, b = boxes_in(torch.default_generator, 10).chunk(2)
    spoilt = torch.cat([a, torch.tensor([[0, 0, 50, bad]])])
    function = with_gradients(getattr(ops, name))
    matrix, grad_a, grad_b = run(device, function, spoilt, b)
    assert matrix[5].isnan().all() and not grad_a[5].any()
    assert_close((matrix[:5], grad_a[:5], grad_b), run(device, function, a, b))


def shapely_iou(a, b):
    shapely = pytest.importorskip("shapely")

    def polygon(box):
        x, y, w, h, degrees = box.tolist()
        upright = shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        return shapely.affinity.rotate(upright, -degrees)  # y points down

    def iou(p, q):
        shared = p.intersection(q).area
        return shared / (p.area + q.area - shared)

    return torch.tensor([[iou(polygon(p), polygon(q)) for q in b] for p in a], dtype=a.dtype)


@given(seeds, st.integers(1, 12), st.integers(1, 20), reals, st.booleans())
def test_rotated_iou_equals_shapely_and_twin(device, g, n, m, dtype, thin):
    boxes = turned(g, boxes_in(g, n + m)).to(dtype)
    if thin:
        boxes = torch.tensor([500, 500, 1000, 1e-3, 33]) + (rand(g, n + m, 5) * 1e-3).to(dtype)
    got = assert_as_twin(device, ops.box_iou, boxes[:n], boxes[n:], "cxcywhr")
    assert_close(got, shapely_iou(boxes[:n], boxes[n:]), 1e-6)


@pytest.mark.parametrize("degrees", [0, 1e-6, 30, 45, 90, -137.3, 180, 3600.5])
def test_rotated_iou_of_identical_adjacent_nested_and_thin_boxes(device, degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = [4000.0, 3000, 8, 2, degrees]
    cases = [
        (box, 1),
        ([4000, 3000, 2, 8, degrees + 90], 1),
        ([4000 + 8 * cos, 3000 - 8 * sin, 8, 2, degrees], 0),
        ([4000 + 4 * cos, 3000 - 4 * sin, 8, 2, degrees], 1 / 3),
        ([4000, 3000, 4, 2, degrees], 0.5),
        ([4000, 3000, 1, 1, degrees + 17], 1 / 16),
        ([4000, 3000, 8, 1e-6, degrees], 5e-7),
        ([4000, 3000, 0, 0, degrees], 0),
    ]
    others, wanted = (torch.tensor(part, dtype=torch.float64) for part in zip(*cases, strict=True))
    assert_close(run(device, ops.box_iou, others[:1], others, "cxcywhr")[0], wanted)
    assert_close(run(device, ops.box_iou, others, others[:1], "cxcywhr")[:, 0], wanted)
    needle = torch.tensor([[9000, 7000, 1000, 1e-4, degrees]])
    assert run(device, ops.box_iou, needle, needle, "cxcywhr").item() == 1


@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_rotated_formats_equal_torchvision(tv, fmt):
    if not hasattr(torch.ops.torchvision, "box_iou_rotated"):
        pytest.skip("this torchvision has no rotated IoU")
    g = torch.default_generator
    a, b = tv.box_convert(turned(g, boxes_in(g, 40)), "cxcywhr", fmt).chunk(2)
    assert_close(ops.box_iou(a, b, fmt), tv.box_iou(a, b, fmt))


@given(seeds)
def test_rotated_iou_of_wild_boxes_is_nan_or_in_range(device, g):
    boxes = spoil(g, turned(g, boxes_in(g, 30)))
    iou = run(device, ops.box_iou, boxes, boxes, "cxcywhr")
    finite = boxes.isfinite().all(1)
    assert_equal(~iou.isnan(), finite[:, None] & finite)
    assert ((iou >= 0) & (iou <= 1) | iou.isnan()).all()
