"""PASCAL VOC's precision-recall curves, and its two kinds of average precision."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch

from rcnn_ops import ops
from rcnn_ops.data import Detections, Sample

MIN_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's precision and recall at IoU 0.5, after each detection from the best down."""

    hits: np.ndarray  # how many objects have been found so far
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.objects

    @property
    def eleven_point_ap(self) -> float:
        """VOC 2007's: the mean of the best precisions at recalls of 0, 0.1, ... 1."""
        # In integers, because a recall of 3/10 is below 3 * 0.1.
        reached = (10 * self.hits >= tenths * self.objects for tenths in range(11))
        return float(np.mean([self.precision[far].max(initial=0) for far in reached]))

    @property
    def area_ap(self) -> float:
        """That of VOC 2010 and later: the area under the best precision at or past each recall."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(envelope @ np.diff(self.hits, prepend=0) / self.objects)


def count_objects(samples: Sequence[Sample]) -> dict[str, int]:
    """The classes that can be scored, sorted, each with its number of objects that count."""
    counts = Counter(label for one in samples for label in compress(one.labels, ~one.ignored))
    if not counts:
        raise ValueError("scores are undefined: the data has no objects, or only ignored ones")
    return dict(sorted(counts.items()))


def voc_curves(samples: Sequence[Sample], detections: Sequence[Detections]) -> dict[str, Curve]:
    """Each class's curve, given one entry of detections a sample."""
    outcomes: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for sample, found in zip(samples, detections, strict=True):
        for name in set(found.labels):
            wanted = [index for index, label in enumerate(sample.labels) if label == name]
            given = [index for index, label in enumerate(found.labels) if label == name]
            outcomes[name] += _judge(
                found.boxes[given],
                found.scores[given],
                sample.boxes[wanted],
                sample.ignored[wanted],
            )
    return {
        name: Curve(
            np.cumsum([hit for _, hit in sorted(outcomes[name], key=lambda o: -o[0])]), count
        )
        for name, count in count_objects(samples).items()
    }


def voc_ap50(samples: Sequence[Sample], detections: Sequence[Detections]) -> float:
    """The classes' mean area AP. It is quick, and needs no COCO evaluator."""
    return float(np.mean([curve.area_ap for curve in voc_curves(samples, detections).values()]))


def _judge(
    boxes: np.ndarray, scores: np.ndarray, objects: np.ndarray, ignored: np.ndarray
) -> list[tuple[float, bool]]:
    """Each detection's score and whether it is a hit, leaving out those on ignored objects."""
    matches = ops.match_boxes(
        torch.from_numpy(objects).double(), torch.from_numpy(boxes).double(), MIN_IOU, MIN_IOU
    ).tolist()
    outcomes, taken = [], set()
    for index in np.argsort(-scores, kind="stable"):
        match = matches[index]
        if match < 0 or not ignored[match]:
            outcomes.append((float(scores[index]), match >= 0 and match not in taken))
            taken.add(match)
    return outcomes
