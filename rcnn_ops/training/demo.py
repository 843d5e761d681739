"""The whole pipeline in about a minute, with nothing to download."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from rcnn_ops.data import Track, create_output_folder, generate_shapes, read_image, untracked
from rcnn_ops.data.shapes import SHAPES
from rcnn_ops.evaluation import contact_sheet, detect_all, draw_detections, voc_ap50
from rcnn_ops.models import Detector, DetectorConfig, pick_device
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.history import EpochReport
from rcnn_ops.training.run import train

DETECTOR = DetectorConfig(
    SHAPES,
    backbone="resnet10t-fpn",
    size=96,
    strides=(8, 16),
    channels=64,
    train_proposals=200,
    test_proposals=100,
    head_samples=32,
)
TRAINING = TrainingConfig(epochs=3, batch_size=8, pretrained=False)
TRAINING_IMAGES = 800
FRESH_IMAGES = 100


class DemoResult(NamedTuple):
    run: Path
    ap50: float  # VOC's area AP, on images that training never saw
    picture: Path


def run_demo(
    out: str | Path | None = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
    track: Track = untracked,
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
) -> DemoResult:
    """Trains a small detector from random weights on generated shapes, scores it and draws."""
    device, training = pick_device(device), dataclasses.replace(TRAINING, seed=seed)
    run = create_output_folder(out, "demo")
    with tempfile.TemporaryDirectory() as images:
        seen = generate_shapes(images, TRAINING_IMAGES, DETECTOR.size, seed=2 * seed)
        train(seen, DETECTOR, training, out=run, device=device, track=track, on_epoch=on_epoch)
        fresh = generate_shapes(images, FRESH_IMAGES, size=256, seed=2 * seed + 1)
        detector = Detector.load(run, device)
        ap50 = voc_ap50(fresh, detect_all(detector, fresh, track))
        shown = [read_image(sample.file) for sample in fresh[:8]]
    pictures = [draw_detections(image, detector(image), SHAPES) for image in shown]
    picture = run / "detections.png"
    contact_sheet(pictures, columns=4).save(picture)
    return DemoResult(run, ap50, picture)
