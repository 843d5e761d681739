"""COCO's average precision, computed by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_ops.data import Detections, Sample


def coco_ap(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> np.ndarray:
    """AP as `[classes, 10]`, at IoU 0.5, 0.55, ... 0.95."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    category_of = {name: category for category, name in enumerate(classes)}

    def index(images: Sequence[Sample | Detections]) -> Any:
        objects = [
            {**fields, "image_id": image_id, "category_id": category_of[label]}
            for image_id, image in enumerate(images)
            for label, fields in zip(image.labels, _describe(image), strict=True)
            if label in category_of
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image_id} for image_id in range(len(images))],
            "categories": [{"id": category} for category in category_of.values()],
            # From 1, because pycocotools takes a match with id 0 for no match.
            "annotations": [{**fields, "id": n} for n, fields in enumerate(objects, start=1)],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(index(samples), index(detections), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision: np.ndarray = evaluation.eval["precision"][..., 0, 0]  # [IoU, recall, class]
    return precision.mean(1).T


def _describe(image: Sample | Detections) -> list[dict[str, Any]]:
    boxes = np.hstack([image.boxes[:, :2], image.boxes[:, 2:] - image.boxes[:, :2]]).tolist()
    if isinstance(image, Detections):
        scores = image.scores.tolist()
        return [{"bbox": b, "area": 1, "score": s} for b, s in zip(boxes, scores, strict=True)]
    # An area out of range is ignored as VOC's `difficult` is. A crowd would change the IoU too.
    areas = np.where(image.difficult, -1, 1).tolist()
    rows = zip(boxes, areas, image.crowd.tolist(), strict=True)
    return [{"bbox": box, "area": area, "iscrowd": int(crowd)} for box, area, crowd in rows]
