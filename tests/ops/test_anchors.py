import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import assert_as_twin, assert_equal, boxes_in, floats, run, seeds

import rcnn_ops as ops

sides = st.tuples(st.integers(0, 40), st.integers(0, 40))


def test_paper_anchors():
    assert ops.cell_anchors((128, 256, 512), (0.5, 1, 2), "paper").tolist() == [
        [-84, -40, 100, 56], [-176, -88, 192, 104], [-360, -184, 376, 200],
        [-56, -56, 72, 72], [-120, -120, 136, 136], [-248, -248, 264, 264],
        [-36, -80, 52, 96], [-80, -168, 96, 184], [-168, -344, 184, 360],
    ]  # fmt: skip


@given(seeds, st.integers(0, 9), sides, st.integers(1, 64) | st.just((3, 17)), floats)
def test_grid_equals_twin(device, g, per_cell, grid, stride, dtype):
    assert_as_twin(
        device, ops.generate_anchors, boxes_in(g, per_cell).to(dtype), grid, stride, tolerance=0
    )


@given(
    st.lists(st.integers(4, 600), min_size=1, max_size=4),
    st.lists(st.floats(0.1, 9), min_size=1, max_size=4),
)
def test_equals_torchvision(device, tv, sizes, ratios):
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    theirs = AnchorGenerator((tuple(sizes),), (tuple(ratios),))
    cell = ops.cell_anchors(sizes, ratios)
    assert_equal(cell, theirs.cell_anchors[0])
    wanted = theirs.grid_anchors([[5, 7]], [[torch.tensor(16), torch.tensor(12)]])[0]
    assert_equal(run(device, ops.generate_anchors, cell, (5, 7), (16, 12)), wanted)


def test_a_half_precision_module_keeps_exact_anchors():
    module = ops.AnchorGenerator(((33, 1001),), (0.5, 3), "paper").bfloat16()
    assert_equal(module.cell_anchors, [ops.cell_anchors((33, 1001), (0.5, 3), "paper")])
    assert not module.state_dict()
