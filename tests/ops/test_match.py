import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import assert_as_twin, assert_equal, boxes_in, floats, run, seeds, spoil

import rcnn_ops as ops

thresholds = st.sampled_from([(0.3, 0.7), (0.5, 0.5), (0.0, 0.0), (0.0, 0.25), (0.1, 1.1)])


@given(
    seeds,
    st.integers(0, 300),
    st.integers(0, 700),
    floats,
    thresholds,
    st.booleans(),
    st.booleans(),
)
def test_equals_twin(device, g, m, n, dtype, limits, promote, wild):
    # Whole coordinates make many ties.
    targets, candidates = (boxes_in(g, count, 12).round() for count in (m, n))
    if wild:
        targets, candidates = spoil(g, targets), spoil(g, candidates)
    assert_as_twin(
        device, ops.match_boxes, targets.to(dtype), candidates.to(dtype), *limits, promote
    )


@pytest.mark.parametrize("promote", [False, True])
def test_anchors_equal_torchvision(device, tv, promote):
    from torchvision.models.detection._utils import Matcher

    anchors = ops.generate_anchors(ops.cell_anchors((32, 128), (0.5, 1, 2)), (60, 70), 8)
    targets = boxes_in(torch.default_generator, 40, 450, largest=0.3).abs()
    targets = torch.cat([targets[:, :2], targets[:, :2] + targets[:, 2:] / 4 + 5], 1)
    wanted = Matcher(0.7, 0.3, promote)(tv.box_iou(targets, anchors))
    assert_equal(run(device, ops.match_boxes, targets, anchors, 0.3, 0.7, promote), wanted)


def test_a_target_that_touches_nothing_promotes_nothing(device):
    candidates = boxes_in(torch.default_generator, 50)
    far = torch.tensor([[900.0, 900, 950, 950]])
    for targets in (far, far[:0]):
        assert (
            run(device, ops.match_boxes, targets, candidates, 0.3, 0.7, True).tolist() == [-1] * 50
        )


def test_a_promoted_candidate_gets_its_own_best_target(device):
    targets, candidates = (
        torch.tensor([[0, 0, 2, 10], [0, 0, 4, 10]]),
        torch.tensor([[0, 0, 10, 10], [0, 0, 4, 10]]),
    )
    assert run(
        device, ops.match_boxes, targets[:1].expand(2, 4), candidates, 0.6, 0.9, True
    ).tolist() == [-1, 0]
    assert run(device, ops.match_boxes, targets, candidates[:1], 0.6, 0.9, True).tolist() == [1]


def test_1000_targets_and_250000_candidates():
    cells = ops.generate_anchors(torch.tensor([[0, 0, 4, 4]]), (500, 500), 8)
    wanted = torch.full((250_000,), -1)
    wanted[::250] = torch.arange(1000)
    assert_equal(ops.match_boxes(cells[::250] + 2, cells, 0.3, 0.7, True), wanted)
