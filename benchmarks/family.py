"""Trains and scores the four detectors on one backbone, and times them at the papers' sizes.

python benchmarks/family.py bccd [--out FOLDER]

A second call with the same folder reuses the finished runs.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch

from rcnn_ops.cli.output import print_table, track
from rcnn_ops.data import batch_images, class_names, read_dataset, read_image, resize_image
from rcnn_ops.evaluation import detect_all, evaluate_proposals, score_detections
from rcnn_ops.evaluation.plots import chart
from rcnn_ops.models import Detector, DetectorConfig, PaddedProposals, ProposalSearch, create_model
from rcnn_ops.training import SPP_SCALES, configure, train

VARIANTS = {
    "rcnn": {"R-CNN, no regression": {"regression": False}, "R-CNN": {}},
    "spp-net": {"SPP-net": {}},
    "fast-rcnn": {"Fast R-CNN": {}, "Fast R-CNN, SVD": {"svd": True}},
    "faster-rcnn": {"Faster R-CNN": {}},
}
TIMED_IMAGES = 9


class Row(NamedTuple):
    name: str
    ap50: float
    ap: float
    recall: float
    training: float
    proposals: float
    network: float


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


@torch.inference_mode()
def time_image(model, image):
    """The seconds for the proposals, and for the rest of the network."""
    config = model.config
    resized = resize_image(image, config.size, config.max_size)
    batch = batch_images([resized])
    if not config.searches:
        proposing = seconds(model.rpn, model.backbone(batch[0]), batch[1])
        return proposing, seconds(model, *batch) - proposing
    search, args = ProposalSearch(config), (image, resized.size, config.test_proposals)
    return seconds(search, *args), seconds(model, *batch, PaddedProposals.of([search(*args)]))


def median_times(model, samples):
    times = [time_image(model, read_image(sample.file)) for sample in samples]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def compare(options):
    seen = read_dataset(options.data, "trainval")[: options.images]
    fresh = read_dataset(options.data, "test")
    for model in options.models:
        settings = configure(
            class_names(seen),
            model=model,
            backbone=options.backbone,
            size=options.size,
            epochs=options.epochs,
            train_proposals=options.proposals,
            test_proposals=options.proposals,
            crop_size=options.crop_size,
        )
        run = train(
            seen, *settings, out=options.out / model, resume=True, device="cpu", track=track
        )
        epochs = (run / "metrics.jsonl").read_text().splitlines()
        training = sum(json.loads(line)["seconds"] for line in epochs)
        recall = evaluate_proposals(Detector.load(run, "cpu"), fresh, track, [options.proposals])
        for name, variant in VARIANTS[model].items():
            detector = Detector.load(run, "cpu", **variant)
            metrics = score_detections(fresh, detect_all(detector, fresh, track))
            times = median_times(detector.model, fresh[:TIMED_IMAGES])
            yield Row(
                name, metrics.ap50, metrics.ap, recall[options.proposals][0.5], training, *times
            )


def time_published_sizes(options):
    """Random weights take as long as trained ones."""
    samples = read_dataset(options.data, "test")[:3]
    for backbone in (options.backbone, "alexnet"):
        rcnn = None
        for name, settings in {
            "R-CNN": {"model": "rcnn"},
            "SPP-net, five scales": {"model": "spp-net", "size": 1200, "spp_scales": SPP_SCALES},
            "SPP-net, one scale": {"model": "spp-net", "size": 688},
            "Fast R-CNN": {"model": "fast-rcnn"},
            "Faster R-CNN": {},
        }.items():
            config = DetectorConfig(class_names(samples), backbone, **settings)
            proposing, network = median_times(create_model(config, False).eval(), samples)
            rcnn = rcnn or network
            yield backbone, name, f"{proposing:.3f}", f"{network:.3f}", f"{rcnn / network:.1f}"


def draw(rows, path):
    with chart(path, 9, 3) as figure:
        quality, speed = figure.subplots(1, 2, sharey=True)
        names = [row.name for row in rows]
        quality.bar_label(quality.barh(names, [row.ap50 for row in rows], color="C2"), fmt=" %.2f")
        quality.set(xlabel="AP50", xlim=(0, 1.05))
        quality.invert_yaxis()
        proposing = [row.proposals for row in rows]
        speed.barh(names, proposing, label="proposals", color="C1")
        bars = speed.barh(names, [row.network for row in rows], left=proposing, label="network")
        speed.bar_label(bars, [f" {row.proposals + row.network:.2f}" for row in rows])
        speed.set(xlabel="seconds an image")
        speed.margins(x=0.12)
        speed.legend(loc="lower right")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with the splits trainval and test")
    parser.add_argument("--out", type=Path, default=Path("runs/family"))
    parser.add_argument("--models", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--backbone", default="resnet18")
    for name, default in dict(images=100, epochs=5, size=360, proposals=1000, crop_size=64).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    options = parser.parse_args()

    rows = list(compare(options))
    print_table(
        ("detector", "AP50", "AP", "recall", "training, s", "proposals, s", "network, s"),
        [(row.name, *(f"{v:.0f}" if v > 10 else f"{v:.3f}" for v in row[1:])) for row in rows],
    )
    draw(rows, options.out / "family.png")
    print(f"\nThe chart is {options.out / 'family.png'}. At the papers' sizes:", flush=True)
    headers = "backbone", "detector", "proposals, s", "network, s", "times R-CNN's speed"
    print_table(headers, time_published_sizes(options))


if __name__ == "__main__":
    main()
