"""The benchmark's cases: one job each, for every library that can do it."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torchvision.ops as theirs
from torch import Tensor
from torchvision.models.detection import _utils, anchor_utils, image_list, roi_heads, rpn

import rcnn_ops as ours
from rcnn_ops.benchmark import inputs, peers
from rcnn_ops.benchmark.inputs import IMAGE, VGG_IMAGE
from rcnn_ops.benchmark.job import Call, Case, Job
from rcnn_ops.ops._registry import use_reference


def _same_call(name: str, *args: Any) -> Job:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    return Job(partial(getattr(ours, name), *args), partial(getattr(theirs, name), *args), tensors)


def _against_twin(function: Call, *args: Any) -> Job:
    call = partial(function, *args)
    reads = [arg for arg in args if isinstance(arg, Tensor)]
    return Job(call, use_reference()(call), reads, baseline_name="plain torch")


def _with_backward(job: Job, leaves: list[Tensor]) -> Job:
    grad = torch.randn_like(job.ours())
    for leaf in leaves:
        leaf.requires_grad_()

    def both_ways(forward: Call) -> Call:
        return lambda: (result := forward(), *torch.autograd.grad(result, leaves, grad))

    return Job(both_ways(job.ours), both_ways(job.baseline), [*job.reads, grad])


def nms(count: int, threshold: float, device: torch.device, aerial: bool = False) -> Job:
    boxes = inputs.clustered_boxes(
        count, *(((8000, 8000), (16, 64), count // 10) if aerial else ())
    )
    args = boxes.to(device), inputs.distinct_scores(count).to(device), threshold
    job = _same_call("nms", *args)
    job.peers = {
        "OpenVINO": partial(peers.openvino_nms, *args),
        "ONNX Runtime": partial(peers.onnxruntime_nms, *args),
        "powerboxes": partial(peers.powerboxes_nms, *args, tree=count > 1000),
    }
    return job


def batched_nms(count: int, classes: int, device: torch.device) -> Job:
    args = (
        inputs.clustered_boxes(count),
        inputs.distinct_scores(count),
        torch.randint(classes, (count,)),
    )
    return _same_call("batched_nms", *(arg.to(device) for arg in args), 0.5)


def box_iou(count: int, device: torch.device) -> Job:
    boxes1, boxes2 = inputs.clustered_boxes(2 * count).to(device).chunk(2)
    job = _same_call("box_iou", boxes1, boxes2)
    job.peers = {"powerboxes": partial(peers.powerboxes_iou, boxes1, boxes2)}
    job.translate = {"powerboxes": lambda distance: 1 - distance}
    return job


def _map_and_rois(
    device: torch.device, channels: int = 512, count: int = 300, stride: int = 16
) -> tuple[Tensor, Tensor]:
    image, sides = (VGG_IMAGE, (16, 500)) if stride == 16 else (IMAGE, (16, 112))
    rois = inputs.with_image_index(inputs.random_boxes(count, image, sides))
    return torch.randn(1, channels, *inputs.grid_of(image, stride)).to(device), rois.to(device)


def roi_pool(device: torch.device, backward: bool = False) -> Job:
    features, rois = _map_and_rois(device)
    job = _same_call("roi_pool", features, rois, 7, 1 / 16)
    job.peers = {"OpenVINO": partial(peers.openvino_roi_pool, features, rois, 7, 1 / 16)}
    return _with_backward(job, [features]) if backward else job


def roi_align(device: torch.device, p2: bool = False, channels_last: bool = False) -> Job:
    features, rois = _map_and_rois(device, 256, 1000, 4) if p2 else _map_and_rois(device)
    if channels_last:
        features = features.contiguous(memory_format=torch.channels_last)
    args = (features, rois, 7, *((1 / 4, 2) if p2 else (1 / 16, -1)))
    job = _same_call("roi_align", *args)
    if not channels_last:
        job.peers = {
            "OpenVINO": partial(peers.openvino_roi_align, *args),
            "ONNX Runtime": partial(peers.onnxruntime_roi_align, *args),
        }
    return job


def fpn_pooler(device: torch.device) -> Job:
    maps = {
        str(s): torch.randn(2, 256, *inputs.grid_of(IMAGE, s)).to(device) for s in (4, 8, 16, 32)
    }
    boxes = [inputs.random_boxes(512, sides=(16, 800)).to(device) for _ in range(2)]
    mine, other = (
        partial(library.MultiScaleRoIAlign(list(maps), 7, 2), maps, boxes, [IMAGE] * 2)
        for library in (ours, theirs)
    )
    return _with_backward(Job(mine, other, list(maps.values())), list(maps.values()))


def spp_pool(device: torch.device) -> Job:
    features, levels = torch.randn(1, 256, 40, 60).to(device), (6, 3, 2, 1)
    # On whole cells, so that roi_pool can be given the same windows.
    cells = (inputs.random_boxes(2000, (640, 960), (32, 500)) / 16).floor().to(device)
    windows = inputs.with_image_index(cells)
    inclusive = windows - windows.new_tensor([0, 0, 0, 1, 1])
    return Job(
        partial(ours.spp_pool, features, windows, levels),
        lambda: [theirs.roi_pool(features, inclusive, n) for n in levels],
        [features],
        translate={"torchvision": lambda pooled: torch.cat([p.flatten(1) for p in pooled], 1)},
    )


def warp_regions(device: torch.device) -> Job:
    image = torch.randn(1, 3, 375, 500).to(device)
    boxes = inputs.random_boxes(128, (375, 500), (16, 375)).to(device)
    context = (boxes[:, 2:] - boxes[:, :2]) * (16 / 195)
    widened = boxes + torch.cat([-context, context], 1)
    baseline = partial(theirs.roi_align, image, [widened], 227, aligned=True)
    return Job(partial(ours.warp_regions, image, [boxes]), baseline, [image])


def _fpn_anchors(device: torch.device) -> tuple[list[Tensor], list[int]]:
    strides = [4, 8, 16, 32, 64]
    return [ours.cell_anchors((8 * s,), (0.5, 1, 2)).to(device) for s in strides], strides


def proposals(device: torch.device, fpn: bool = False) -> Job:
    if fpn:
        (cells, strides), image, before, after = _fpn_anchors(device), IMAGE, 1000, 1000
    else:
        cells, strides = [ours.cell_anchors((128, 256, 512), (0.5, 1, 2)).to(device)], [16]
        image, before, after = (608, 1008), 6000, 300
    grids, per_cell = [inputs.grid_of(image, s) for s in strides], len(cells[0])
    logits = [inputs.smooth_logits(per_cell, grid).to(device) for grid in grids]
    deltas = [0.2 * torch.randn(1, 4 * per_cell, *grid).to(device) for grid in grids]
    steps = [(image[0] // h, image[1] // w) for h, w in grids]  # as torchvision has them
    sizes = torch.tensor([image], device=device)

    generator = anchor_utils.AnchorGenerator()
    generator.cell_anchors = cells
    counts = {"training": before, "testing": before}, {"training": after, "testing": after}
    network = rpn.RegionProposalNetwork(generator, None, 0.7, 0.3, 256, 0.5, *counts, 0.7)
    images = image_list.ImageList(torch.empty(1, 0, *image), [image])

    def baseline() -> Tensor:
        scores, shifts = rpn.concat_box_prediction_layers(logits, deltas)
        boxes = network.box_coder.decode(shifts, generator(images, logits)).view(1, -1, 4)
        return network.filter_proposals(boxes, scores, [image], [m.numel() for m in logits])[0][0]

    def mine() -> Any:
        return ours.generate_proposals(
            logits,
            deltas,
            cells,
            steps,
            sizes,
            pre_nms_top_n=before,
            post_nms_top_n=after,
            iou_threshold=0.7,
            min_size=1e-3,
        )

    job = Job(mine, baseline, logits, translate={"ours": lambda r: r[0][0, : r[2][0]]})
    if not fpn:
        anchors = ours.generate_anchors(cells[0], grids[0], 16)
        job.peers = {
            "OpenVINO": partial(
                peers.openvino_proposals, logits[0], deltas[0], anchors, image, before, after
            )
        }
    return job


def match(device: torch.device) -> Job:
    levels = zip(*_fpn_anchors(device), strict=True)
    anchors = torch.cat([ours.generate_anchors(c, inputs.grid_of(IMAGE, s), s) for c, s in levels])
    targets, matcher = inputs.random_boxes(50).to(device), _utils.Matcher(0.7, 0.3, True)
    return Job(
        partial(ours.match_boxes, targets, anchors, 0.3, 0.7, True),
        lambda: matcher(theirs.box_iou(targets, anchors)),
        [anchors],
    )


def detections(device: torch.device) -> Job:
    boxes, weights = inputs.clustered_boxes(1000).to(device), (10.0, 10.0, 5.0, 5.0)
    logits = 2 * torch.randn(1000, 91).to(device)
    logits[:, 0] += 6
    deltas = torch.randn(1000, 4 * 91).to(device)
    head = SimpleNamespace(
        box_coder=_utils.BoxCoder(weights),
        score_thresh=0.05,
        nms_thresh=0.5,
        detections_per_img=100,
    )
    counts, sizes = torch.tensor([1000], device=device), torch.tensor([IMAGE], device=device)
    batch = logits[None], deltas[None], boxes[None]

    def mine() -> Any:
        return ours.select_detections(
            batch[0].softmax(-1),
            *batch[1:],
            counts,
            sizes,
            score_threshold=0.05,
            iou_threshold=0.5,
            max_detections=100,
            weights=weights,
        )

    return Job(
        mine,
        partial(roi_heads.RoIHeads.postprocess_detections, head, logits, deltas, [boxes], [IMAGE]),
        [logits],
        translate={
            "ours": lambda result: [part[0, : result[3][0]] for part in result[:3]],
            "torchvision": lambda result: [part[0] for part in result],
        },
    )


def iou_loss(name: str, device: torch.device) -> Job:
    boxes = inputs.random_boxes(100_000).to(device)
    predicted = boxes + torch.randn_like(boxes)
    return _with_backward(_same_call(name, predicted, boxes), [predicted])


def position_sensitive(name: str, device: torch.device) -> Job:
    return _same_call(name, *_map_and_rois(device, 21 * 49), 7, 1 / 16)


def rotated_iou(device: torch.device) -> Job:
    boxes = inputs.rotated(inputs.clustered_boxes(1000)).to(device)
    return _same_call("box_iou", *boxes.chunk(2), "cxcywhr")


def other_nms(function: Call, device: torch.device) -> Job:
    boxes = inputs.clustered_boxes(2000)
    boxes = inputs.rotated(boxes) if function is ours.nms_rotated else boxes
    return _against_twin(function, boxes.to(device), inputs.distinct_scores(2000).to(device), 0.5)


def rotated_align(device: torch.device) -> Job:
    features, rois = _map_and_rois(device, 256)
    boxes = [inputs.rotated(rois[:, 1:].cpu()).to(device)]
    return _against_twin(ours.roi_align_rotated, features, boxes, 7, 1 / 16, 2)


CASES = [
    Case("nms 300", 8, 2, partial(nms, 300, 0.5)),
    Case("nms 2000", 50, 3, partial(nms, 2000, 0.7)),
    Case("nms 12000", 100, 3, partial(nms, 12000, 0.7)),
    Case("nms 50000 aerial", 500, 3, partial(nms, 50000, 0.5, aerial=True)),
    Case("batched_nms 5000x80", 40, 5, partial(batched_nms, 5000, 80)),
    Case("box_iou 100x100", 15, 5, partial(box_iou, 100)),
    Case("box_iou 2000x2000", 40, 5, partial(box_iou, 2000)),
    Case("roi_pool VGG 300", 25, 2, roi_pool),
    Case("roi_pool VGG 300 fwd+bwd", 12, 2, partial(roi_pool, backward=True)),
    Case("roi_align VGG 300 adaptive", 15, 2, roi_align),
    Case("roi_align P2 1000", 15, 2, partial(roi_align, p2=True)),
    Case("roi_align P2 1000 channels_last", 25, 4, partial(roi_align, p2=True, channels_last=True)),
    Case("FPN pooler 2x512 fwd+bwd", 20, 4, fpn_pooler),
    Case("spp_pool 2000 windows", 20, 4, spp_pool),
    Case("proposals VGG 6000->300", 150, 10, proposals),
    Case("proposals FPN 1000->1000", 25, 10, partial(proposals, fpn=True)),
    Case("match 50x242991", 100, 10, match),
    Case("detections 1000x91", 20, 10, detections),
    Case("GIoU loss 100000 fwd+bwd", 10, None, partial(iou_loss, "generalized_box_iou_loss")),
    Case("DIoU loss 100000 fwd+bwd", 10, None, partial(iou_loss, "distance_box_iou_loss")),
    Case("CIoU loss 100000 fwd+bwd", 10, None, partial(iou_loss, "complete_box_iou_loss")),
    Case("ps_roi_pool R-FCN 300", 10, None, partial(position_sensitive, "ps_roi_pool")),
    Case("ps_roi_align R-FCN 300", 10, None, partial(position_sensitive, "ps_roi_align")),
    Case("rotated box_iou 500x500", 10, None, rotated_iou),
    Case("nms_rotated 2000", 10, None, partial(other_nms, ours.nms_rotated)),
    Case("soft_nms 2000", 10, None, partial(other_nms, ours.soft_nms)),
    Case("roi_align_rotated 300", 10, None, rotated_align),
    Case("warp_regions 128", 2, None, warp_regions),
]
