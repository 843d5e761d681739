"""How good a detector's boxes are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rcnn_ops.data import Detections, Sample, Track, untracked
from rcnn_ops.evaluation.coco_ap import coco_ap
from rcnn_ops.evaluation.voc_ap import voc07_ap
from rcnn_ops.models import Detector


@dataclass(frozen=True)
class ClassMetrics:
    ap: float  # COCO's: the mean over IoU 0.5 to 0.95
    ap50: float  # COCO's, at IoU 0.5
    voc07_ap: float  # 11-point, at IoU 0.5


@dataclass(frozen=True)
class Metrics:
    """Means, from 0 to 1, over the classes that have an object that is not difficult."""

    ap: float
    ap50: float
    voc07_map: float
    classes: dict[str, ClassMetrics]


def evaluate(detector: Detector, samples: Sequence[Sample], track: Track = untracked) -> Metrics:
    """Runs the detector on every sample and scores it. Classes are matched by name."""
    known, wanted = detector.model.config.classes, _scored_classes(samples)
    if set(known).isdisjoint(wanted):
        raise ValueError(f"the run detects {list(known)}, but the data has only {wanted}")
    found = [detector(one.file, min_score=0) for one in track(samples, "Detecting", len(samples))]
    return score_detections(samples, found)


def score_detections(samples: Sequence[Sample], detections: Sequence[Detections]) -> Metrics:
    """Scores detections, one entry a sample, from any source."""
    names = _scored_classes(samples)
    voc = [voc07_ap(samples, detections, name) for name in names]
    coco = coco_ap(samples, detections, names)
    classes = {
        name: ClassMetrics(float(by_iou.mean()), float(by_iou[0]), eleven_point)
        for name, by_iou, eleven_point in zip(names, coco, voc, strict=True)
    }
    return Metrics(float(coco.mean()), float(coco[:, 0].mean()), float(np.mean(voc)), classes)


def _scored_classes(samples: Sequence[Sample]) -> list[str]:
    names = {
        label
        for sample in samples
        for label, difficult in zip(sample.labels, sample.difficult, strict=True)
        if not difficult
    }
    if not names:
        raise ValueError("AP is undefined: the data has no objects, or only difficult ones")
    return sorted(names)
