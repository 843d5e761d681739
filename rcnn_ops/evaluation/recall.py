"""How many objects the proposals cover: the Faster R-CNN paper's recall against IoU."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from rcnn_ops import ops
from rcnn_ops.data import Proposals, Sample, Track, untracked
from rcnn_ops.evaluation.voc_ap import count_objects
from rcnn_ops.models import Detector

COUNTS = (10, 100, 300, 1000, 2000)
IOUS = tuple(percent / 100 for percent in range(50, 101, 5))

Recall = dict[int, dict[float, float]]  # by the number of proposals, then by IoU


def evaluate_proposals(
    detector: Detector,
    samples: Sequence[Sample],
    track: Track = untracked,
    counts: Sequence[int] = COUNTS,
) -> Recall:
    """Scores the proposals alone, of the RPN or of selective search."""
    tracked = track(samples, "Proposing", len(samples))
    return proposal_recall(
        samples, (detector.propose(one.file, max(counts)) for one in tracked), counts
    )


def proposal_recall(
    samples: Sequence[Sample], proposals: Iterable[Proposals], counts: Sequence[int] = COUNTS
) -> Recall:
    """The share of the objects that one of an image's first proposals overlaps by each IoU."""
    total = sum(count_objects(samples).values())
    covered = np.zeros((len(counts), len(IOUS)))
    for sample, proposed in zip(samples, proposals, strict=True):
        objects = torch.from_numpy(sample.boxes[~sample.ignored])
        overlaps = ops.box_iou(objects, torch.from_numpy(proposed.boxes).double()).numpy()
        for row, count in zip(covered, counts, strict=True):
            row += (overlaps[:, :count].max(1, initial=0)[:, None] >= IOUS).sum(0)
    rows = zip(counts, (covered / total).tolist(), strict=True)
    return {count: dict(zip(IOUS, row, strict=True)) for count, row in rows}
