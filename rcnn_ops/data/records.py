"""Labelled and detected objects, whatever file format or model they come from.

Boxes are continuous `x1, y1, x2, y2` in the pixels of the upright image.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Sample:
    """An image on disk and its M objects. A data set is a sequence of these."""

    file: Path
    boxes: NDArray[np.float64]  # [M,4]
    labels: tuple[str, ...]
    difficult: NDArray[np.bool_]  # [M]; neither rewarded nor punished, in training and in scoring

    def as_json(self) -> dict[str, Any]:
        return {
            "file": str(self.file),
            "boxes": self.boxes.tolist(),
            "labels": list(self.labels),
            "difficult": self.difficult.tolist(),
            "crowd": [False] * len(self.labels),  # VOC has no crowds
        }


class Detections(NamedTuple):
    """The K objects found in one image, best first."""

    boxes: NDArray[np.floating[Any]]  # [K,4]
    scores: NDArray[np.floating[Any]]  # [K]
    labels: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "boxes": self.boxes.tolist(),
            "scores": self.scores.tolist(),
            "labels": list(self.labels),
        }


def class_names(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Every label that occurs, sorted."""
    return tuple(sorted({label for sample in samples for label in sample.labels}))
