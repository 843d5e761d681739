import inspect
import pickle

import pytest
import torch
from op_support import assert_close, assert_equal, boxes_in
from test_optimize import build, detect, train_step

import rcnn_ops

tv = pytest.importorskip("torchvision.ops")
from torchvision.ops import box_iou as bound_early  # noqa: E402

POINT = torch.tensor([[5.0, 5, 5, 5]])


def is_patched():
    """torchvision's IoU of an empty box is NaN."""
    return bound_early(POINT, POINT).item() == 0


def native_ops(function):
    with torch.profiler.profile(acc_events=True) as profile:
        result = function()
    return result, {
        e.name for e in profile.events() if e.name.startswith(("rcnn_ops::", "torchvision::"))
    }


def test_patches_nest_and_undo_in_any_order():
    signature = inspect.signature(tv.roi_align)
    first = rcnn_ops.patch_torchvision()
    with rcnn_ops.patch_torchvision():
        first.undo()
        first.undo()
        assert is_patched() and inspect.signature(tv.roi_align) == signature
    assert not is_patched() and not hasattr(tv.nms, "__prepare_scriptable__")
    with pytest.raises(ZeroDivisionError), rcnn_ops.patch_torchvision():
        _ = 1 / 0
    assert not is_patched()


def test_a_model_built_earlier_runs_only_our_kernels():
    model = build("mask")
    wanted, before = native_ops(lambda: (detect(model), train_step(model)))
    with rcnn_ops.patch_torchvision():
        got, during = native_ops(lambda: (detect(model), train_step(model)))
        assert model.rpn.box_similarity(POINT, POINT) == 0
        saved = pickle.dumps(model)
    assert_close(got, wanted, 1e-6)
    assert {name.split("::")[0] for name in before} == {"torchvision"}
    assert {name.split("::")[0] for name in during} == {"rcnn_ops"}
    assert b"rcnn_ops" not in saved


def test_patched_code_scripts_and_compiles():
    boxes = boxes_in(torch.default_generator, 9)

    def client(boxes: torch.Tensor):
        return tv.generalized_box_iou(boxes, boxes * 0)

    with rcnn_ops.patch_torchvision():
        wanted = client(boxes)
        assert "rcnn_ops::box_iou" in str(torch.jit.script(client).inlined_graph)
        assert_equal(torch.compile(client, fullgraph=True, backend="eager")(boxes), wanted)


def test_ultralytics(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    nms = pytest.importorskip("ultralytics.utils.nms")
    g = torch.Generator().manual_seed(0)
    prediction = torch.cat(
        [torch.rand(2, 4, 3000, generator=g) * 300, torch.rand(2, 5, 3000, generator=g)], 1
    )

    def post_process():
        return nms.non_max_suppression(prediction.clone(), 0.25, 0.5, max_time_img=60)

    wanted, before = native_ops(post_process)
    with rcnn_ops.patch_torchvision():
        got, during = native_ops(post_process)
    assert (before, during) == ({"torchvision::nms"}, {"rcnn_ops::nms"})
    assert_equal(got, wanted)
