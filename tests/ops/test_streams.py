"""What only a real GPU can show: streams, waits, graphs, and a second card."""

import pytest
import torch
from op_support import assert_equal, boxes_in, on, rand, randn
from test_proposals import HEAD, RPN, head_outputs, rpn_outputs

import rcnn_ops as ops

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def scene(seed, device="cuda"):
    g = torch.Generator().manual_seed(seed)
    boxes, scores = boxes_in(g, 6000).view(2, 3000, 4), rand(g, 2, 3000)
    return on(device, rpn_outputs(g), head_outputs(g), boxes, scores, randn(g, 2, 64, 25, 25))


def padded_ops(rpn, head, boxes, scores, features):
    proposals = ops.generate_proposals(*rpn, **RPN)
    return [
        proposals,
        ops.select_detections(*head, **HEAD),
        ops.nms_padded(boxes, scores, 0.5, 100),
        ops.match_boxes(boxes[0, :30], boxes[1], 0.3, 0.7, True),
        ops.box_iou(boxes[:, :50], boxes),
        ops.roi_pool(features, proposals[0], 7, 0.25),
        ops.multiscale_roi_align(
            [features, features[..., ::2, ::2]], proposals[0], 7, [0.25, 0.125]
        ),
    ]


def test_the_gpu_keeps_exactly_what_the_cpu_keeps():
    assert_equal(on("cpu", *padded_ops(*scene(0)))[:-1], padded_ops(*scene(0, "cpu"))[:-1])


def test_padded_ops_never_wait_for_the_gpu():
    inputs = scene(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = padded_ops(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert results[0][2].all()


def test_a_graph_replays_on_new_inputs():
    inputs, fresh, graph = scene(0), scene(1), torch.cuda.CUDAGraph()
    wanted = padded_ops(*fresh)
    with torch.cuda.graph(graph):
        results = padded_ops(*inputs)
    for old, new in zip(*map(torch.utils._pytree.tree_leaves, (inputs, fresh)), strict=True):
        if isinstance(old, torch.Tensor):
            old.copy_(new)
    graph.replay()
    assert_equal(results, wanted)


def test_kernels_queue_on_the_current_stream():
    rpn, head, boxes, scores, features = inputs = scene(0)
    wanted, late, side = padded_ops(*inputs), torch.zeros_like(boxes), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would see only zeros
        results = padded_ops(rpn, head, late.copy_(boxes), scores, features)
    side.synchronize()
    assert_equal(results, wanted)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_the_second_card():
    assert_equal(on("cuda:0", *padded_ops(*scene(0, "cuda:1"))), padded_ops(*scene(0)))
    assert torch.cuda.current_device() == 0
