import math
import os
import subprocess
import sys

import pytest
import torch

import rcnn_ops as ops
from rcnn_ops import _backend

X, BOXES, SCORES, ROIS = (
    torch.zeros(2, 4, 8, 8),
    torch.zeros(3, 4),
    torch.zeros(3),
    torch.zeros(3, 5),
)
NAN = math.nan
RPN = dict(pre_nms_top_n=9, post_nms_top_n=9, iou_threshold=0.5, min_size=0)

REFUSALS = {
    r"boxes must have shape \[K, 5\].* got \[3, 4\]": lambda: ops.roi_align(X, BOXES, 2),
    r"\[2, L, 4\], got \[1, 3, 4\]": lambda: ops.roi_pool(X, BOXES[None], 2),
    r"\[K, 6\].* got \[3, 5\]": lambda: ops.roi_align_rotated(X, ROIS, 2),
    r"list of boxes must hold shapes \[L, 4\], got \[3, 5\]": lambda: ops.roi_align(X, [ROIS], 2),
    r"input must have shape \[N, C, H, W\], got \[4, 8, 8\]": lambda: ops.roi_align(X[0], ROIS, 2),
    "input must be float32.* got Byte": lambda: ops.roi_align(X.byte(), ROIS, 2),
    "output_size must be from 1 to 4096, got 0": lambda: ops.roi_align(X, ROIS, 0),
    "output_size must be from 1 to 4096, got 100000": lambda: ops.roi_pool(X, ROIS, (2, 100000)),
    r"output_size must be an int or \(height, width\)": lambda: ops.roi_align(X, ROIS, (1, 2, 3)),
    "sampling_ratio must be at most 64, got 1000000": lambda: ops.roi_align(X, ROIS, 2, 1.0, 10**6),
    "spatial_scale must be finite.* got nan": lambda: ops.roi_align(X, ROIS, 2, NAN),
    "past the limit of 1 TiB": lambda: ops.roi_align(X, ROIS[:1].expand(10**5, 5), 4096),
    "multiple of 9 channels.* got 4": lambda: ops.ps_roi_pool(X, ROIS, 3),
    "the height of input must be from 1": lambda: ops.roi_align(X[:, :, :0], ROIS, 2),
    "memory_format must be": lambda: ops.roi_align(X, ROIS, 2, memory_format=torch.preserve_format),
    "number of levels must be from 1 to 16, got 17": lambda: ops.spp_pool(X, levels=[1] * 17),
    "levels must be from 1 to 4096, got 0": lambda: ops.spp_pool(X, levels=(2, 0)),
    "mode must be max or avg": lambda: ops.spp_pool(X, mode="sum"),
    "convention must be cover or paper": lambda: ops.spp_pool(X, convention="x"),
    "spatial_scales must be positive and fall": lambda: ops.multiscale_roi_align(
        [X, X], ROIS, 2, [0.25, 0.5]
    ),
    r"shape \[2, 4, H, W\], got \[2, 1, 8, 8\]": lambda: ops.multiscale_roi_align(
        [X, X[:, :1]], ROIS, 2, [1, 0.5]
    ),
    "none of the maps": lambda: ops.MultiScaleRoIAlign(["a"], 2, 2)({"b": X}, [BOXES], [(8, 8)]),
    "iou_threshold must be a number, got nan": lambda: ops.nms(BOXES, SCORES, NAN),
    r"boxes must have shape \[N, 4\], got \[3, 5\]": lambda: ops.nms(ROIS, SCORES, 0.5),
    r"scores must have shape \[3\], got \[2\]": lambda: ops.nms(BOXES, SCORES[:2], 0.5),
    r"idxs must have shape \[3\], got \[3, 1\]": lambda: ops.batched_nms(
        BOXES, SCORES, SCORES[:, None], 0.5
    ),
    "max_output must be from 0": lambda: ops.nms_padded(BOXES[None], SCORES[None], 0.5, -1),
    "sigma must be positive": lambda: ops.soft_nms(BOXES, SCORES, sigma=0),
    "method must be gaussian or linear": lambda: ops.soft_nms(BOXES, SCORES, method="hard"),
    "same device, got cpu, meta": lambda: ops.nms(BOXES, SCORES.to("meta"), 0.5),
    "same device, got meta, cpu": lambda: ops.roi_align(X.to("meta"), ROIS, 2),
    r"boxes2 must have shape \[..., N, 4\], got \[4\]": lambda: ops.box_iou(BOXES, BOXES[0]),
    "same batch dimensions": lambda: ops.box_iou(BOXES.expand(2, 3, 4), BOXES.expand(3, 3, 4)),
    "must hold real numbers": lambda: ops.box_iou(BOXES, BOXES.cfloat()),
    "format must be.* got 'yxyx'": lambda: ops.box_iou(BOXES, BOXES, "yxyx"),
    "reduction must be": lambda: ops.distance_box_iou_loss(BOXES, BOXES, "max"),
    "low must be at most high": lambda: ops.match_boxes(BOXES, BOXES, 0.7, 0.3),
    r"references must have shape \[3, 4\], got \[2, 4\]": lambda: ops.decode_boxes(
        BOXES, BOXES[:2]
    ),
    "weights must be positive and finite, got 0": lambda: ops.encode_boxes(
        BOXES, BOXES, (1, 1, 0, 1)
    ),
    "size must not be negative": lambda: ops.clip_boxes_to_image(BOXES, (-1, 5)),
    "size must not be negative or NaN": lambda: ops.clip_boxes_to_image(BOXES, (NAN, 5.0)),
    "aspect_ratios must be positive": lambda: ops.cell_anchors((32,), (0,)),
    "stride must be from 1": lambda: ops.generate_anchors(BOXES, (2, 2), 0),
    "at most 2147483647 anchors": lambda: ops.generate_anchors(BOXES, (10**6, 10**6), 1),
    r"deltas must have shape \[2, 12, 8, 8\]": lambda: ops.generate_proposals(
        [X[:, :3]], [X], [BOXES], [8], [(8, 8)] * 2, **RPN
    ),
    "objectness must be a list": lambda: ops.generate_proposals(
        X, [X], [BOXES], [8], [(8, 8)], **RPN
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_argument_is_named(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cpu_and_cuda_tensors_do_not_mix():
    with pytest.raises(
        ValueError, match="scores must be on the same device as boxes, cuda:0, got cpu"
    ):
        ops.nms(BOXES.cuda(), SCORES, 0.5)


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def test_a_build_without_cuda_says_so():
    code = """
import torch
torch.version.cuda = None
import rcnn_ops
cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
torch.ops.rcnn_ops.nms.default.redispatch(cuda, torch.zeros(1, 4), torch.zeros(1), 0.5)
"""
    assert "rcnn-ops was built without CUDA" in python(code).stderr


def test_an_old_torch_is_refused_by_name():
    code = "import torch; torch.__version__ = type(torch.__version__)('2.9.1+cpu'); import rcnn_ops"
    assert "needs torch 2.10 or newer, found 2.9.1" in python(code).stderr


def test_the_isa_can_be_forced_and_nothing_heavy_is_imported():
    plainest = ops.build_info()["cpu_isas"][0]
    code = """
import sys, rcnn_ops
heavy = {"torchvision", "timm", "torch._dynamo", "sympy"}
print(rcnn_ops.build_info()["cpu_isa"], heavy & set(sys.modules))
"""
    assert python(code, RCNN_OPS_CPU_ISA=plainest).stdout == f"{plainest} set()\n"
    assert "RCNN_OPS_CPU_ISA must be one of" in python(code, RCNN_OPS_CPU_ISA="mmx").stderr


@pytest.mark.skipif(not _backend.HAS_CUDA, reason="needs the CUDA library and a CUDA torch")
def test_the_cuda_library_serves_every_op():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("rcnn_ops::"):
            assert "CUDA: registered at rcnn_ops:0" in torch._C._dispatch_dump(name)
