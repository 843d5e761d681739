"""The other libraries' forms of the ops. Each function raises ImportError if its library is absent.

A function takes a case's inputs and returns the call to time, with all set-up already done.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.benchmark.job import Call


def powerboxes_nms(boxes: Tensor, scores: Tensor, threshold: float, tree: bool) -> Call:
    import powerboxes

    suppress = powerboxes.rtree_nms if tree else powerboxes.nms
    arrays = boxes.numpy(), scores.double().numpy()
    return lambda: suppress(*arrays, threshold, 0.0).view(np.int64)


def powerboxes_iou(boxes1: Tensor, boxes2: Tensor) -> Call:
    """Its result is 1 - IoU."""
    import powerboxes

    large = len(boxes1) * len(boxes2) > 100_000
    distance = powerboxes.parallel_iou_distance if large else powerboxes.iou_distance
    arrays = boxes1.numpy(), boxes2.numpy()
    return lambda: distance(*arrays)


def _openvino(build: Callable[..., Any], *inputs: Tensor) -> Call:
    """`build(opset, *parameters)` gives the node whose first output is wanted."""
    import openvino
    import openvino.opset13 as opset

    arrays = [tensor.contiguous().numpy() for tensor in inputs]
    parameters = [opset.parameter(list(array.shape), array.dtype) for array in arrays]
    model = openvino.Model([build(opset, *parameters).output(0)], parameters)
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True)[0]


def openvino_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Call:
    def build(opset: Any, boxes_in: Any, scores_in: Any) -> Any:
        limits = np.array([len(boxes)]), np.array([threshold], "f4"), np.zeros(1, "f4")
        return opset.non_max_suppression(boxes_in, scores_in, *map(opset.constant, limits))

    call = _openvino(build, boxes[None], scores[None, None])
    return lambda: call()[:, 2]


def openvino_roi_pool(features: Tensor, rois: Tensor, size: int, scale: float) -> Call:
    return _openvino(
        lambda opset, x, r: opset.roi_pooling(x, r, [size, size], scale, "max"), features, rois
    )


def openvino_roi_align(
    features: Tensor, rois: Tensor, size: int, scale: float, samples: int
) -> Call:
    def build(opset: Any, x: Any, boxes: Any, images: Any) -> Any:
        return opset.roi_align(
            x, boxes, images, size, size, max(samples, 0), scale, "avg", "asymmetric"
        )

    return _openvino(build, features, rois[:, 1:], rois[:, 0].int())


def openvino_proposals(
    logits: Tensor, deltas: Tensor, anchors: Tensor, image: tuple[int, int], before: int, after: int
) -> Call:
    def build(opset: Any, *inputs: Any) -> Any:
        return opset.generate_proposals(*inputs, 1e-3, 0.7, before, after, True)

    grid = anchors.view(*logits.shape[2:], -1, 4)
    return _openvino(build, torch.tensor([[*image, 1.0]]), grid, deltas, logits)


def _onnxruntime(operator: str, inputs: list[Tensor], **attributes: Any) -> Call:
    import onnxruntime
    from onnx import ValueInfoProto, helper

    feed = {f"in{i}": tensor.contiguous().numpy() for i, tensor in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feed.items()
    ]
    node = helper.make_node(operator, list(feed), ["out"], **attributes)
    graph = helper.make_graph([node], operator, declared, [ValueInfoProto(name="out")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Idle threads that spin would slow whoever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]


def onnxruntime_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Call:
    limits = [torch.tensor([len(boxes)]), torch.tensor([threshold])]
    call = _onnxruntime("NonMaxSuppression", [boxes[None], scores[None, None], *limits])
    return lambda: call()[:, 2]


def onnxruntime_roi_align(
    features: Tensor, rois: Tensor, size: int, scale: float, samples: int
) -> Call:
    return _onnxruntime(
        "RoiAlign",
        [features, rois[:, 1:], rois[:, 0].long()],
        output_height=size,
        output_width=size,
        spatial_scale=scale,
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="output_half_pixel",
    )
