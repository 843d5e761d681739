"""PASCAL VOC 2007's 11-point average precision."""

from collections.abc import Sequence

import numpy as np
import torch

from rcnn_ops import ops
from rcnn_ops.data import Detections, Sample

MIN_IOU = 0.5


def voc07_ap(samples: Sequence[Sample], detections: Sequence[Detections], name: str) -> float:
    """The AP of one class: the mean of the best precisions at recalls of 0, 0.1, ... 1."""
    outcomes: list[tuple[float, bool]] = []
    positives = 0
    for sample, found in zip(samples, detections, strict=True):
        wanted = [index for index, label in enumerate(sample.labels) if label == name]
        given = [index for index, label in enumerate(found.labels) if label == name]
        positives += int(np.count_nonzero(~sample.difficult[wanted]))
        outcomes += _judge(
            found.boxes[given], found.scores[given], sample.boxes[wanted], sample.difficult[wanted]
        )
    outcomes.sort(key=lambda outcome: -outcome[0])
    hits = np.cumsum([hit for _, hit in outcomes])
    precision = hits / np.arange(1, len(hits) + 1)
    # In integers, because a recall of 3/10 is below 3 * 0.1.
    best = [precision[10 * hits >= tenths * positives].max(initial=0) for tenths in range(11)]
    return float(np.mean(best))


def _judge(
    boxes: np.ndarray, scores: np.ndarray, objects: np.ndarray, difficult: np.ndarray
) -> list[tuple[float, bool]]:
    """Each detection's score and whether it is a hit, leaving out those on difficult objects."""
    matches = ops.match_boxes(
        torch.from_numpy(objects).double(), torch.from_numpy(boxes).double(), MIN_IOU, MIN_IOU
    ).tolist()
    outcomes, taken = [], set()
    for index in np.argsort(-scores, kind="stable"):
        match = matches[index]
        if match < 0 or not difficult[match]:
            outcomes.append((float(scores[index]), match >= 0 and match not in taken))
            taken.add(match)
    return outcomes
