"""Whole detectors: torchvision's with and without `optimize`, and ours beside it."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

import rcnn_ops
from rcnn_ops.benchmark import inputs
from rcnn_ops.benchmark.job import Call, Case, Job


def _as_published(name: str, image: Tensor) -> nn.Module:
    """Random weights, but norm layers frozen on real statistics as in the published models."""
    model = getattr(detection, name)(weights=None, weights_backbone=None, box_score_thresh=0.01)
    norms = {key: m for key, m in model.named_modules() if isinstance(m, nn.BatchNorm2d)}
    for norm in norms.values():
        norm.momentum = 1.0
    with torch.no_grad():
        model.backbone(model.transform.normalize(image)[None])
    for key, norm in norms.items():
        frozen = FrozenBatchNorm2d(norm.num_features, norm.eps)
        frozen.load_state_dict(norm.state_dict())
        model.set_submodule(key, frozen)
    if "resnet" in name:
        for early in (model.backbone.body.conv1, model.backbone.body.layer1):
            early.requires_grad_(False)
    return model


def optimized(name: str, device: torch.device, training: bool = False) -> Job:
    image = torch.rand(3, *inputs.IMAGE)
    stock = _as_published(name, image).to(device).train(training)
    images = [image.to(device)]
    targets = [
        {"boxes": inputs.random_boxes(10).to(device), "labels": torch.arange(1, 11, device=device)}
    ]

    def infer(model: nn.Module) -> Tensor:
        with torch.inference_mode():
            return model(images)[0]["scores"]

    def step(model: nn.Module) -> Any:
        torch.manual_seed(0)
        model.zero_grad()
        losses = model(images, targets)
        torch.stack(list(losses.values())).sum().backward()
        return losses

    run: Call = step if training else infer
    # Rounding reorders a random model's nearly equal scores, and so changes which boxes are drawn.
    return Job(
        partial(run, rcnn_ops.optimize(copy.deepcopy(stock))),
        partial(run, stock),
        [],
        tolerance=2e-2,
    )


def own_detector(device: torch.device) -> Job:
    """Ours with torchvision's widths and counts, but without its coarsest level of anchors."""
    from rcnn_ops.models import DetectorConfig, FasterRCNN

    image = torch.rand(3, *inputs.IMAGE)
    stock = _as_published("fasterrcnn_resnet50_fpn", image).to(device).eval()
    config = DetectorConfig(
        tuple(map(str, range(90))),
        "resnet50-fpn",
        strides=(4, 8, 16, 32),
        channels=256,
        anchor_sizes=((32,), (64,), (128,), (256,)),
        test_proposals=1000,
        head_width=1024,
    )
    model = FasterRCNN(config, pretrained=False).to(device).eval()
    batch = image[None].to(device), torch.tensor([inputs.IMAGE], device=device)
    ours: Call = torch.no_grad()(partial(model, *batch))
    if device.type == "cuda":
        ours()  # cuDNN and cuBLAS set themselves up
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            ours()
        # The graph reads the weights and the batch, but does not keep them alive.
        ours = partial(lambda _: graph.replay(), ours)
    return Job(ours, torch.no_grad()(partial(stock, [*batch[0]])), [], tolerance=None)


CASES = [
    Case("our ResNet-50-FPN inference", None, 2, own_detector),
    Case(
        "optimize MobileNet-FPN inference",
        1.6,
        None,
        partial(optimized, "fasterrcnn_mobilenet_v3_large_fpn"),
    ),
    Case(
        "optimize ResNet-50-FPN inference", 1.4, None, partial(optimized, "fasterrcnn_resnet50_fpn")
    ),
    Case(
        "optimize ResNet-50-FPN training",
        1.25,
        None,
        partial(optimized, "fasterrcnn_resnet50_fpn", training=True),
    ),
]
