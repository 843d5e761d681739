"""Looks for any input on which an op loses to torchvision, and prints the worst ratios first.

python benchmarks/sweep.py [part of a name] [--run RUN IMAGE]
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import torch
import torchvision.ops as theirs

import rcnn_ops as ours
from rcnn_ops.benchmark import inputs
from rcnn_ops.benchmark.race import median_milliseconds

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
MATRICES = ("box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou")


def box_cases():
    for n, dtype in itertools.product((1, 30, 1000, 10**6), (*DTYPES[:3], torch.int64)):
        a, b = inputs.random_boxes(2 * n, (200, 200), (4, 99)).to(dtype).chunk(2)
        label = f"{n} {dtype}"
        yield label, "box_area", (a,)
        yield label, "box_convert", (a, "xyxy", "cxcywh")
        yield f"{label} xywh", "box_convert", (a, "xyxy", "xywh")
        yield (
            f"{label} rotated",
            "box_convert",
            (inputs.rotated(a).to(dtype), "cxcywhr", "xyxyxyxy"),
        )
        yield label, "clip_boxes_to_image", (a, (100, 150))
        yield label, "remove_small_boxes", (a, 20.0)
        for name in MATRICES[1:]:
            yield label, f"{name}_loss", (a, b)
        for name, (rows, columns) in itertools.product(
            MATRICES, {(n, 1), (1, n), (min(n, 500),) * 2}
        ):
            yield f"{rows}x{columns} {dtype}", name, (a[:rows], b[:columns])
    for n in (1, 30, 300):
        tilted = inputs.rotated(inputs.random_boxes(n))
        yield f"{n} rotated", "box_iou", (tilted, tilted, "cxcywhr")
    yield "1000 batches", "box_iou", tuple(inputs.random_boxes(6000).view(2, 1000, 3, 4))
    for n, side, dtype in itertools.product(
        (1, 20), (28, 600), (torch.bool, torch.uint8, torch.float32)
    ):
        yield (
            f"{n}x{side} {dtype}",
            "masks_to_boxes",
            ((torch.rand(n, side, side) > 0.999).to(dtype),),
        )


def nms_layouts(n):
    apart = ours.generate_anchors(torch.tensor([[0, 0, 4, 4]]), (n // 100 + 1, 100), 8)[:n]
    yield "clustered", inputs.clustered_boxes(n)
    yield "nothing overlaps", apart
    yield "all overlap", torch.tensor([0, 0, 99, 99]) + torch.rand(n, 4)
    yield "one huge", torch.cat([torch.tensor([[-1e6, -1e6, 1e6, 1e6]]), apart[1:]])


def nms_cases():
    for n, dtype in itertools.product((1, 10, 100, 3000), DTYPES[:2]):
        scores = inputs.distinct_scores(n).to(dtype)
        for label, boxes in nms_layouts(n):
            yield f"{n} {label} {dtype}", "nms", (boxes.to(dtype), scores, 0.5)
            for classes in (1, 1000):
                args = boxes.to(dtype), scores, torch.randint(classes, (n,)), 0.5
                yield f"{n} {label} {classes} classes {dtype}", "batched_nms", args
    same = torch.tensor([0, 0, 99, 99]) + torch.rand(10**6, 4)
    yield "1000000 all overlap", "nms", (same, torch.rand(10**6), 0.5)
    yield "1000000 all overlap, one score", "nms", (same, torch.ones(10**6), 0.5)


def pooling_cases():
    shapes = [
        (1, 1, 8, 8),
        (1, 1, 400, 600),
        (1, 3, 400, 600),
        (2, 5, 50, 76),
        (8, 24, 25, 38),
        (1, 256, 100, 152),
        (1, 2048, 7, 7),
    ]
    for shape, count, last in itertools.product(shapes, (1, 40), (False, True)):
        for dtype in DTYPES[:1] if last else DTYPES[:3]:
            layout = torch.channels_last if last else torch.contiguous_format
            x = torch.randn(shape, dtype=dtype).contiguous(memory_format=layout)
            boxes = inputs.random_boxes(count, shape[2:], (2, shape[2]))
            rois = torch.cat([torch.randint(shape[0], (count, 1)), boxes], 1).to(dtype)
            label = f"{count} on {shape} {dtype}{' channels_last' * last}"
            yield label, "roi_pool", (x, rois, 7)
            yield f"{label} 2 samples", "roi_align", (x, rois, 7, 1.0, 2)
            yield f"{label} 1 bin, 1 sample", "roi_align", (x, rois, 1, 1.0, 1)
            yield f"{label} adaptive", "roi_align", (x, rois, 7)
            for name in ("ps_roi_pool", "ps_roi_align") if shape[1] % 4 == 0 else ():
                yield label, name, (x, rois, 2)


def real_cases(run, image):
    """The tensors that a trained detector hands to its ops."""
    from rcnn_ops.models import Detector

    seen, detector = {}, Detector.load(run, "cpu")
    detector.model.head.register_forward_pre_hook(lambda _, args: seen.update(head=args))
    detector(image)
    features, proposals, _ = seen["head"]
    x, boxes = features[0].clone(), proposals.boxes[0, : proposals.counts[0]].clone()
    scale = 1 / detector.model.config.strides[0]
    yield "real proposals", "nms", (boxes, torch.linspace(1, 0, len(boxes)), 0.5)
    yield "real proposals", "box_iou", (boxes, boxes)
    yield "real features", "roi_align", (x, [boxes], 7, scale, 2)
    yield "real features", "roi_pool", (x, [boxes], 7, scale)


def with_backward(function, first, *rest):
    result = function(leaf := first.detach().requires_grad_(), *rest)
    return torch.autograd.grad(result, leaf, result.detach())


def ratios(label, name, args):
    functions = {"ours": getattr(ours, name), "theirs": getattr(theirs, name)}
    passes = {"": lambda function: partial(function, *args)}
    if args[0].is_floating_point() and ("roi" in name or "iou" in name) and "rotated" not in label:
        passes[" backward"] = lambda function: partial(with_backward, function, *args)
    for (suffix, bind), threads in itertools.product(passes.items(), (1, 2)):
        torch.set_num_threads(threads)
        times = median_milliseconds({key: bind(f) for key, f in functions.items()}, 0.01)
        yield (
            times["theirs"] / times["ours"],
            times["ours"],
            f"{name}{suffix}, {label}, {threads} threads",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="")
    parser.add_argument("--run", nargs=2, type=Path, metavar=("RUN", "IMAGE"))
    parser.add_argument("--rows", type=int, default=40)
    options = parser.parse_args()
    torch.manual_seed(0)
    cases = itertools.chain(
        box_cases(), nms_cases(), pooling_cases(), real_cases(*options.run) if options.run else ()
    )
    rows = sorted(
        row for case in cases if options.filter in f"{case[1]} {case[0]}" for row in ratios(*case)
    )
    for ratio, milliseconds, label in rows[: options.rows]:
        print(f"{ratio:7.2f}x {milliseconds:9.4f} ms  {label}")
    losing, median = sum(row[0] < 1 for row in rows), rows[len(rows) // 2][0]
    print(f"{len(rows)} timings, {losing} slower than torchvision, median {median:.1f}x")


if __name__ == "__main__":
    main()
