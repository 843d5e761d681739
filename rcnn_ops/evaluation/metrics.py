"""How good a detector's boxes are."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from rcnn_ops.data import Detections, Sample, Track, untracked
from rcnn_ops.evaluation.coco_ap import coco_ap
from rcnn_ops.evaluation.voc_ap import Curve, count_objects, voc_curves
from rcnn_ops.models import Detector, TorchvisionDetector


@dataclass(frozen=True)
class ClassMetrics:
    objects: int
    ap: float  # COCO's: the mean over IoU 0.5 to 0.95
    ap50: float  # COCO's, at IoU 0.5
    ap75: float
    voc07_ap: float  # 11-point, at IoU 0.5
    voc12_ap: float  # area, at IoU 0.5


@dataclass(frozen=True)
class Metrics:
    """Means, from 0 to 1, over the classes that have an object that is not ignored."""

    ap: float
    ap50: float
    ap75: float
    voc07_map: float
    voc12_map: float
    classes: dict[str, ClassMetrics]
    curves: dict[str, Curve] = field(repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "curves"}


def evaluate(
    detector: Detector | TorchvisionDetector, samples: Sequence[Sample], track: Track = untracked
) -> Metrics:
    """Runs the detector on every sample and scores it. Classes are matched by name."""
    check_scorable(detector.classes, samples)
    return score_detections(samples, detect_all(detector, samples, track))


def check_scorable(classes: Sequence[str], samples: Sequence[Sample]) -> None:
    if set(classes).isdisjoint(wanted := list(count_objects(samples))):
        raise ValueError(f"the run detects {list(classes)}, but the data has only {wanted}")


def detect_all(
    detector: Detector | TorchvisionDetector, samples: Sequence[Sample], track: Track = untracked
) -> list[Detections]:
    """Every detection in each sample, however low its score."""
    return [detector(one.file, min_score=0) for one in track(samples, "Detecting", len(samples))]


def score_detections(samples: Sequence[Sample], detections: Sequence[Detections]) -> Metrics:
    """Scores detections, one entry a sample, from any source."""
    curves = voc_curves(samples, detections)
    coco = coco_ap(samples, detections, list(curves))
    voc = [(curve.eleven_point_ap, curve.area_ap) for curve in curves.values()]
    table = np.column_stack([coco.mean(1), coco[:, 0], coco[:, 5], voc])
    rows = zip(curves.items(), table.tolist(), strict=True)
    classes = {name: ClassMetrics(curve.objects, *row) for (name, curve), row in rows}
    ap, ap50, ap75, voc07_map, voc12_map = table.mean(0).tolist()
    return Metrics(ap, ap50, ap75, voc07_map, voc12_map, classes, curves)
