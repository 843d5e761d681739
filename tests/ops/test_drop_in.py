"""The same names, signatures and ways of being called as torchvision.ops."""

import inspect
import io

import pytest
import torch
from op_support import assert_close, assert_equal, boxes_in, turned

import rcnn_ops as ops

g = torch.Generator().manual_seed(0)
X, A, B = torch.randn(2, 8, 20, 20, generator=g), boxes_in(g, 9, 20), boxes_in(g, 9, 20)
ROIS, SCORES = torch.cat([torch.arange(9)[:, None] % 2, A], 1), torch.rand(9, generator=g)
PAIRWISE = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
CALLS = [
    ("nms", (A, SCORES, 0.3)),
    ("batched_nms", (A, SCORES, torch.arange(9) % 2, 0.3)),
    *((name, (A, B[None])) for name in PAIRWISE),
    ("box_iou", (A, B, "cxcywh")),
    *((f"{name}_loss", (A, B, "mean")) for name in PAIRWISE[1:]),
    ("box_area", (A,)),
    ("box_convert", (A, "xyxy", "cxcywh")),
    ("box_convert", (turned(g, A), "cxcywhr", "xyxyxyxy")),
    ("clip_boxes_to_image", (A, (10, 12))),
    ("remove_small_boxes", (A, 4.0)),
    ("masks_to_boxes", (X[0] > 2,)),
    ("roi_align", (X, [A, B], 3)),
    ("roi_align", (X, ROIS, (3, 2), 0.5, 2, True)),
    ("roi_pool", (X, ROIS, 3)),
    ("ps_roi_align", (X, ROIS, 2)),
    ("ps_roi_pool", (X, [A, B], (2, 1))),
]
MODULES = [
    ("RoIAlign", (3, 0.5, 2), (X, ROIS)),
    ("RoIAlign", ((3, 2), 1, -1, True), (X, [A, B])),
    ("RoIPool", ((3, 3), 0.5), (X, ROIS)),
    ("PSRoIAlign", (2, 0.5, 2), (X, ROIS)),
    ("PSRoIPool", (2, 0.5), (X, ROIS)),
    (
        "MultiScaleRoIAlign",
        (["a", "b"], 3, 2),
        ({"a": X, "b": X[..., ::2, ::2]}, [30 * A, B], [(320, 320)] * 2),
    ),
]


@pytest.mark.parametrize("name", sorted({row[0] for row in CALLS + MODULES}))
def test_signatures_extend_torchvisions(tv, name):
    def parameters(library):
        return [
            (p.name, p.default, p.kind)
            for p in inspect.signature(getattr(library, name)).parameters.values()
        ]

    assert parameters(ops)[: len(parameters(tv))] == parameters(tv)


@pytest.mark.parametrize(("name", "args"), CALLS)
def test_functions_script(tv, name, args):
    assert_close(getattr(ops, name)(*args), getattr(tv, name)(*args))
    assert_equal(torch.jit.script(getattr(ops, name))(*args), getattr(ops, name)(*args))


@pytest.mark.parametrize(("name", "settings", "args"), MODULES)
def test_modules_script_save_and_trace(tv, name, settings, args):
    module = getattr(ops, name)(*settings)
    wanted = module(*args)
    assert_close(wanted, getattr(tv, name)(*settings)(*args))
    saved = io.BytesIO(torch.jit.script(module).save_to_buffer())
    assert_equal(torch.jit.load(saved)(*args), wanted)
    assert_equal(torch.fx.symbolic_trace(module)(*args), wanted)


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_scripted_and_traced_pooling_has_gradients(function):
    x = X.clone().requires_grad_()
    wanted = torch.autograd.grad(function(x, ROIS, 3).sum(), x)
    traced = torch.jit.trace(lambda x, rois: function(x, rois, 3), (X, ROIS))
    for pooled in (torch.jit.script(function)(x, ROIS, 3), traced(x, ROIS)):
        assert_equal(torch.autograd.grad(pooled.sum(), x), wanted)


def test_the_twins_serve_devices_without_kernels():
    other = torch._C.DispatchKeySet(torch._C.DispatchKey.MPS)
    assert_equal(
        torch.ops.rcnn_ops.nms.default.redispatch(other, A, SCORES, 0.3), ops.nms(A, SCORES, 0.3)
    )
    args = X, ROIS, [3, 3], 0, 1.0, 2, 0, 0.0, 1e9, False
    assert_close(
        torch.ops.rcnn_ops.roi_resample.default.redispatch(other, *args),
        ops.roi_align(X, ROIS, 3, 1.0, 2),
    )
