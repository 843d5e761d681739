from pathlib import Path

import numpy as np
import pytest

from rcnn_ops.data import Detections, Sample
from rcnn_ops.evaluation import score_detections

pytest.importorskip("pycocotools")

ROW = [[20 * i, 0, 20 * i + 10, 10] for i in range(10)]
ELSEWHERE = [0, 50, 10, 60]


def sample(boxes, labels=None, difficult=()):
    flags = np.isin(np.arange(len(boxes)), difficult)
    labels = labels or ("cat",) * len(boxes)
    return Sample(Path("unread.jpg"), np.array(boxes, float).reshape(-1, 4), labels, flags)


def found(boxes, labels=None, best=0.9):
    scores = best - 0.01 * np.arange(len(boxes))
    return Detections(sample(boxes).boxes, scores, labels or ("cat",) * len(boxes))


def scores(samples, detections):
    metrics = score_detections(samples, detections)
    return pytest.approx((metrics.ap, metrics.ap50, metrics.voc07_map))


def test_perfect_detections_score_one():
    assert scores([sample(ROW), sample([])], [found(ROW), found([])]) == (1, 1, 1)


def test_no_detections_score_zero():
    assert scores([sample(ROW)], [found([])]) == (0, 0, 0)


def test_three_of_ten_found():
    assert scores([sample(ROW)], [found(ROW[:3])]) == (31 / 101, 31 / 101, 4 / 11)


def test_a_loose_box_counts_at_the_low_thresholds_only():
    assert scores([sample(ROW[:1])], [found([[0, 0, 10, 6.2]])]) == (0.3, 1, 1)


def test_a_duplicate_is_a_false_positive():
    coco = (51 + 50 * 2 / 3) / 101
    detections = found([ROW[0], ROW[0], ROW[1]])
    assert scores([sample(ROW[:2])], [detections]) == (coco, coco, (6 + 5 * 2 / 3) / 11)


def test_detections_are_ranked_across_images():
    detections = [found(ROW[:1], best=0.5), found([ELSEWHERE], best=0.9)]
    assert scores([sample(ROW[:1]), sample([])], detections) == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("boxes", [[ROW[1]], [ROW[0], ROW[1]]], ids=["missed", "found"])
def test_a_difficult_object_neither_helps_nor_harms(boxes):
    assert scores([sample(ROW[:2], difficult=[0])], [found(boxes)]) == (1, 1, 1)


def test_a_difficult_object_does_not_excuse_what_merely_lies_within_it():
    detections = found([[1, 1, 3, 3], ROW[1]])
    assert scores([sample(ROW[:2], difficult=[0])], [detections]) == (0.5, 0.5, 0.5)


def test_the_mean_is_over_classes_with_objects():
    truth = sample(ROW[:3], ("cat", "dog", "eel"), difficult=[2])
    metrics = score_detections([truth], [found(ROW[:2], ("cat", "fox"))])
    assert {name: one.ap50 for name, one in metrics.classes.items()} == pytest.approx(
        {"cat": 1, "dog": 0}
    )
    assert (metrics.ap50, metrics.voc07_map) == pytest.approx((0.5, 0.5))


def test_data_without_objects_has_no_ap():
    with pytest.raises(ValueError, match="undefined"):
        score_detections([sample([])], [found(ROW)])
