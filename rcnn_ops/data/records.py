"""Labelled and detected objects, whatever file format or model they come from.

Boxes are continuous `x1, y1, x2, y2` in the pixels of the upright image.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Id = int | str


class LabelledObject(NamedTuple):
    box: Sequence[float]
    label: str
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """An image on disk and its M objects."""

    file: Path
    boxes: NDArray[np.float64]  # [M,4]
    labels: tuple[str, ...]
    difficult: NDArray[np.bool_]  # [M], VOC's flag
    crowd: NDArray[np.bool_]  # [M], COCO's flag
    id: Id  # what a file of detections calls the image

    @classmethod
    def of(
        cls, file: str | Path, objects: Sequence[LabelledObject], id: Id | None = None
    ) -> "Sample":
        """Builds a sample from its objects. The id is by default the file's stem."""
        file = Path(file)
        boxes, labels, difficult, crowd = zip(*objects, strict=True) if objects else ((),) * 4
        return cls(
            file,
            np.array(boxes, float).reshape(-1, 4),
            labels,
            np.array(difficult, bool),
            np.array(crowd, bool),
            file.stem if id is None else id,
        )

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """The objects that are neither rewarded nor punished, in training and in scoring."""
        return self.difficult | self.crowd

    def as_json(self) -> dict[str, Any]:
        return {
            "file": str(self.file),
            "boxes": self.boxes.tolist(),
            "labels": list(self.labels),
            "difficult": self.difficult.tolist(),
            "crowd": self.crowd.tolist(),
        }


class Dataset(list[Sample]):
    """The samples that were read from one path."""

    def __init__(
        self, samples: Iterable[Sample], format: str, categories: Mapping[str, str]
    ) -> None:
        super().__init__(samples)
        self.format = format
        self.categories = categories  # each class's name, by its id as text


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


class Proposals(NamedTuple):
    """The R boxes of one image that may hold an object, best first."""

    boxes: NDArray[np.floating[Any]]  # [R,4]
    scores: NDArray[np.floating[Any]]  # [R]

    def as_detections(self) -> Detections:
        return Detections(self.boxes, self.scores, ("object",) * len(self.scores))


def class_names(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Every label that occurs, sorted."""
    return tuple(sorted({label for sample in samples for label in sample.labels}))
