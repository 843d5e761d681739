import itertools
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
    randn,
    reals,
    run,
    seeds,
    spoil,
    turned,
    with_gradients,
)

import rcnn_ops as ops

counts = st.integers(0, 300)
weights = st.sampled_from([(1, 1, 1, 1), (10.0, 10.0, 5.0, 5.0)])
UPRIGHT, ROTATED = ("xyxy", "xywh", "cxcywh"), ("xywhr", "cxcywhr", "xyxyxyxy")


@given(seeds, counts, floats, weights, st.integers(1, 3))
def test_coding_equals_twins(device, g, n, dtype, weights, classes):
    boxes, references = boxes_in(g, n).to(dtype), boxes_in(g, n).to(dtype)
    assert_as_twin(device, with_gradients(ops.encode_boxes), boxes, references, weights)
    deltas = (3 * randn(g, n, 4 * classes)).to(dtype)
    assert_as_twin(device, with_gradients(ops.decode_boxes), deltas, references, weights)


@given(seeds, st.integers(1, 99), reals, weights)
def test_coding_equals_torchvision(device, tv, g, n, dtype, weights):
    from torchvision.models.detection._utils import BoxCoder

    coder, (boxes, references) = BoxCoder(weights), boxes_in(g, 2 * n).to(dtype).chunk(2)
    deltas = 3 * randn(g, n, 12).to(dtype)
    assert_close(
        run(device, ops.encode_boxes, boxes, references, weights),
        coder.encode_single(boxes, references),
    )
    assert_close(
        run(device, ops.decode_boxes, deltas, references, weights),
        coder.decode_single(deltas, references),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exp_and_log_are_good_to_the_last_bits(device, dtype):
    powers = torch.linspace(-13, 4.1, 4001, dtype=dtype)
    unit = torch.tensor([-1, -1, 1, 1], dtype=dtype)
    sides = run(device, ops.decode_boxes, powers[:, None] * (unit > 0), unit)
    limit = 3 * torch.finfo(dtype).eps
    torch.testing.assert_close(sides[:, 2], powers.exp(), rtol=limit, atol=0)
    torch.testing.assert_close(
        run(device, ops.encode_boxes, sides, unit)[:, 2], sides[:, 2].log(), rtol=limit, atol=0
    )


def test_box_code_gives_equal_bits_on_every_backend(library_of, tv):
    from rcnn_ops._backend import cpu_kernels_from

    g = torch.default_generator
    a, b = boxes_in(g, 400).chunk(2)
    deltas, tilted = randn(g, 200, 4), turned(g, a)

    def compute():
        return [
            ops.encode_boxes(a, b),
            ops.decode_boxes(deltas, b),
            ops.complete_box_iou(a, b),
            ops.box_iou(tilted, tilted, "cxcywhr"),
            ops.soft_nms(a, deltas[:, 0]),
        ]

    wanted = compute()
    for name in ["cuda_on_host", *(f"cpu_{isa}" for isa in ops.build_info()["cpu_isas"])]:
        with cpu_kernels_from(library_of(name)):
            assert_equal(compute(), wanted)
    if torch.cuda.is_available():
        a, b, deltas, tilted = (tensor.cuda() for tensor in (a, b, deltas, tilted))
        assert_equal(run("cuda", compute), wanted)


def test_decoding_keeps_the_references_precision(device):
    references = torch.tensor([[1001.0, 1001, 1002, 1002]])
    assert_equal(
        run(device, ops.decode_boxes, torch.zeros(1, 4, dtype=torch.bfloat16), references),
        references,
    )


def test_decoding_bounds_growth_and_vanishes_smoothly(device):
    deltas = torch.tensor([[0, 0, math.inf, -math.inf], [0, 0, 50, -500]])
    boxes = run(device, ops.decode_boxes, deltas, torch.tensor([-8.0, -8, 8, 8]))
    assert_close(boxes, torch.tensor([[-500.0, 0, 500, 0]] * 2), 1e-6)


def test_empty_boxes_have_finite_deltas_and_gradients(device):
    boxes = torch.tensor([[5.0, 5, 5, 5], [0, 0, 9, 9]])
    assert all(
        t.isfinite().all()
        for t in run(device, with_gradients(ops.encode_boxes), boxes, boxes.flip(0))
    )


@given(seeds, counts, floats | st.sampled_from([torch.int64, torch.uint8]))
def test_clipping_and_filtering_equal_twins(device, g, n, dtype):
    boxes = spoil(g, boxes_in(g, n)) if dtype.is_floating_point else boxes_in(g, n).abs()
    assert_as_twin(device, ops.clip_boxes_to_image, boxes.to(dtype), (60, 300), tolerance=0)
    assert_as_twin(device, ops.remove_small_boxes, boxes.to(dtype), 20)


@pytest.mark.parametrize("size", [(50, 70), (50.5, 70.25), torch.tensor([50, 70])])
def test_clipping_and_filtering_equal_torchvision(device, tv, size):
    boxes = boxes_in(torch.default_generator, 60)
    assert_equal(
        run(device, ops.clip_boxes_to_image, boxes.view(3, 20, 4), size),
        tv.clip_boxes_to_image(boxes.view(3, 20, 4), size),
    )
    assert_equal(run(device, ops.remove_small_boxes, boxes, 20), tv.remove_small_boxes(boxes, 20))


@pytest.mark.parametrize(
    "formats", [*itertools.product(UPRIGHT, repeat=2), *itertools.product(ROTATED, repeat=2)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_formats_equal_torchvision(tv, formats, dtype):
    g = torch.default_generator
    boxes = boxes_in(g, 24) + 20
    if formats[0] in ROTATED:
        boxes = turned(g, boxes) * torch.tensor([1, 1, 1, 1, 0.4])
    boxes = (
        tv.box_convert(boxes, "xyxy" if formats[0] in UPRIGHT else "cxcywhr", formats[0])
        .to(dtype)
        .view(2, 12, -1)
    )
    got, wanted = ops.box_convert(boxes, *formats), tv.box_convert(boxes, *formats)
    # torchvision rounds integers again at each step between rotated formats.
    assert got.dtype == wanted.dtype and (got - wanted).abs().max() <= (
        1e-3 if got.is_floating_point() else 1.5 * (formats[0] in ROTATED)
    )
    if formats[0] in UPRIGHT:
        assert_close(ops.box_area(boxes, formats[0]), tv.box_area(boxes, formats[0]))


def test_formats_do_not_overflow_narrow_types(device):
    boxes = torch.tensor([[150, 0, 250, 10]], dtype=torch.uint8)
    assert run(device, ops.box_convert, boxes, "xyxy", "cxcywh").tolist() == [[200, 5, 100, 10]]
    assert run(device, ops.box_convert, boxes, "xywh", "xyxy").tolist() == [[150, 0, 400, 10]]
    assert (
        ops.box_area(torch.tensor([[0, 0, 50000, 50000]], dtype=torch.int32)).item() == 25 * 10**8
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_masks_to_boxes_equals_torchvision(tv, dtype):
    masks = (rand(torch.default_generator, 20, 9, 13) > 0.97).to(dtype)
    masks[0] = 0
    assert_equal(
        ops.masks_to_boxes(masks[1:][masks[1:].flatten(1).sum(1) > 0]),
        tv.masks_to_boxes(masks[masks.flatten(1).sum(1) > 0]),
    )
    assert ops.masks_to_boxes(masks)[0].tolist() == [0, 0, 0, 0]
    assert ops.masks_to_boxes(masks[:0]).shape == (0, 4)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_large_integers_are_clipped_exactly(dtype):
    most = torch.iinfo(dtype).max
    boxes = torch.tensor([[-1, 3, most - 2, most]], dtype=dtype)
    assert ops.clip_boxes_to_image(boxes, (7, 2**63 - 1)).tolist() == [[0, 3, most - 2, 7]]
