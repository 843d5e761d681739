import math
from types import SimpleNamespace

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
    run,
    seeds,
    spoil,
)

import rcnn_ops as ops

SIZES = [(120, 160), (100, 131)]
WEIGHTS = (10.0, 10.0, 5.0, 5.0)
RPN = dict(pre_nms_top_n=300, post_nms_top_n=100, iou_threshold=0.7, min_size=4.0)
HEAD = dict(score_threshold=0.05, iou_threshold=0.5, max_detections=30, weights=WEIGHTS)


def rpn_outputs(g, strides=(8, 16, 32), images=2):
    grids = [(128 // s, 160 // s) for s in strides]
    logits = [2 * randn(g, images, 3, *grid) for grid in grids]
    deltas = [0.4 * randn(g, images, 12, *grid) for grid in grids]
    cells = [ops.cell_anchors((4 * s,), (0.5, 1, 2)) for s in strides]
    return [logits, deltas, cells, list(strides), torch.tensor(SIZES)[:images]]


def head_outputs(g, rois=60, classes=7):
    proposals = boxes_in(g, 2 * rois, 150, 110).view(2, rois, 4)
    scores, deltas = (2 * randn(g, 2, rois, classes)).softmax(-1), randn(g, 2, rois, 4 * classes)
    return [scores, deltas, proposals, torch.tensor([rois, rois // 2]), torch.tensor(SIZES)]


@given(
    seeds,
    st.sampled_from([(16,), (4,), (8, 16, 32)]),
    st.integers(0, 2),
    floats,
    st.integers(0, 400),
    st.integers(0, 90),
    st.sampled_from([0.0, 0.9]),
    st.sampled_from(["", "channels_last", "ties", "wild"]),
)
def test_proposals_equal_twin(device, g, strides, images, dtype, before, after, floor, twist):
    args = rpn_outputs(g, strides, images)
    change = {
        "": lambda t: t,
        "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
        "ties": lambda t: t.round(),
        "wild": lambda t: spoil(g, t, 0.03),
    }[twist]
    args[:2] = ([change(level).to(dtype) for level in maps] for maps in args[:2])
    options = dict(RPN, pre_nms_top_n=before, post_nms_top_n=after, score_threshold=floor)
    assert_as_twin(device, ops.generate_proposals, *args, **options)


@given(seeds, st.sampled_from([(4,), (8, 16, 32)]), st.sampled_from([0.25, 0.75]))
def test_proposals_equal_torchvision(device, tv, g, strides, threshold):
    from torchvision.models.detection import rpn

    logits, deltas, cells, *_ = args = rpn_outputs(g, strides)
    limits = [{"training": RPN[key]} for key in ("pre_nms_top_n", "post_nms_top_n")]
    theirs = rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, *limits, threshold)
    theirs.min_size = RPN["min_size"]
    anchors = torch.cat(
        [
            ops.generate_anchors(c, m.shape[2:], s)
            for c, m, s in zip(cells, logits, strides, strict=True)
        ]
    )
    scores, shifts = rpn.concat_box_prediction_layers(logits, deltas)
    decoded = theirs.box_coder.decode(shifts, [anchors] * 2).view(2, -1, 4)
    wanted = theirs.filter_proposals(decoded, scores, SIZES, [m[0].numel() for m in logits])

    boxes, probabilities, counts = run(
        device, ops.generate_proposals, *args, **dict(RPN, iou_threshold=threshold)
    )
    for b, count in enumerate(counts):
        assert_close((boxes[b, :count], probabilities[b, :count]), (wanted[0][b], wanted[1][b]))
        assert not boxes[b, count:].any() and not probabilities[b, count:].any()


@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_nan_anchor_is_as_if_absent(device, spoilt):
    args, options = rpn_outputs(torch.default_generator, (16,), 1), dict(RPN, pre_nms_top_n=20)
    args[0][0][0, 0, 3, 3] = -99
    wanted = run(device, ops.generate_proposals, *args, **options)
    args[0][0][0, 0, 3, 3] = 99
    args[spoilt][0][0, 0, 3, 3] = math.nan
    assert_equal(run(device, ops.generate_proposals, *args, **options), wanted)


@given(
    seeds,
    st.integers(0, 90),
    st.integers(1, 30),
    floats,
    st.integers(0, 60),
    st.sampled_from([0.0, 0.05, 0.25]),
    st.booleans(),
)
def test_detections_equal_twin(device, g, rois, classes, dtype, limit, floor, wild):
    args = head_outputs(g, rois, classes)
    args[:3] = ((spoil(g, t, 0.02) if wild else t).to(dtype) for t in args[:3])
    assert_as_twin(
        device,
        ops.select_detections,
        *args,
        **dict(HEAD, max_detections=limit, score_threshold=floor),
    )


@given(seeds)
def test_detections_equal_torchvision(device, tv, g):
    from torchvision.models.detection import _utils, roi_heads

    scores, deltas, proposals, counts, _ = args = head_outputs(g)
    head = SimpleNamespace(
        box_coder=_utils.BoxCoder(WEIGHTS), score_thresh=0.05, nms_thresh=0.5, detections_per_img=30
    )
    *got, found = run(device, ops.select_detections, *args, **HEAD)
    for b, n in enumerate(counts):
        wanted = roi_heads.RoIHeads.postprocess_detections(
            head, scores[b, :n].log(), deltas[b, :n], [proposals[b, :n]], SIZES[b:]
        )
        assert_close([part[b, : found[b]] for part in got], wanted)


def test_wanting_gradients_changes_no_bit(device):
    g = torch.default_generator
    rpn, head = rpn_outputs(g), head_outputs(g)
    head[1] = spoil(g, head[1], 0.02)

    def both():
        return run(device, ops.generate_proposals, *rpn, **dict(RPN, post_nms_top_n=900)), run(
            device, ops.select_detections, *head, **HEAD
        )

    wanted = both()
    leaves = [tensor.requires_grad_() for tensor in (*rpn[0], *rpn[1], *head[:3])]
    got = both()
    assert_equal(got, wanted)
    loss = sum((part * rand(g, *part.shape)).sum() for result in got for part in result[:2])
    assert all(grad.isfinite().all() and grad.any() for grad in torch.autograd.grad(loss, leaves))


def test_counts_are_checked_on_the_cpu_and_clamped_on_a_gpu(device, runs_cuda_source):
    args = head_outputs(torch.default_generator)
    args[3] = torch.tensor([10**9, -5])
    if not runs_cuda_source:
        with pytest.raises(IndexError, match=r"counts\[0\] must be from 0 to 60"):
            ops.select_detections(*args, **HEAD)
        return
    got = run(device, ops.select_detections, *args, **HEAD)
    args[3] = torch.tensor([60, 0])
    assert_equal(got, run(device, ops.select_detections, *args, **HEAD))
