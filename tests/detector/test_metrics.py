import json
from xml.etree import ElementTree

import numpy as np
import pytest

from rcnn_ops.data import (
    Detections,
    LabelledObject,
    Proposals,
    Sample,
    read_dataset,
    read_detections,
)
from rcnn_ops.evaluation import plot_precision_recall, proposal_recall, score_detections, voc_ap50

pytest.importorskip("pycocotools")

ROW = [[20 * i, 0, 20 * i + 10, 10] for i in range(10)]
ELSEWHERE = [0, 50, 10, 60]


def sample(boxes, labels=None, difficult=(), crowd=()):
    rows = enumerate(zip(boxes, labels or ("cat",) * len(boxes), strict=True))
    objects = [LabelledObject(*row, i in difficult, i in crowd) for i, row in rows]
    return Sample.of("unread.jpg", objects)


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


def test_a_crowd_excuses_all_that_lies_within_it_in_coco_ap_only():
    detections = found([[1, 1, 3, 3], [4, 4, 6, 6], ROW[1]])
    assert scores([sample(ROW[:2], crowd=[0])], [detections]) == (1, 1, 1 / 3)


def test_area_ap_takes_the_best_precision_at_or_past_each_recall():
    truth, detections = [sample(ROW[:4])], [found([ROW[0], ELSEWHERE, ELSEWHERE, ROW[1], ROW[2]])]
    area = pytest.approx((1 + 3 / 5 + 3 / 5) / 4)
    assert score_detections(truth, detections).voc12_map == area
    assert voc_ap50(truth, detections) == area


def test_coco_ap_equals_pycocotools_on_real_labels(real_data, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(real_data / "coco-sample/annotations/instances_val2017.json")
    random, results = np.random.default_rng(0), []
    for one in [*truth.anns.values()] * 6:
        box = np.array(one["bbox"]) + random.normal(0, 0.12, 4) * (one["bbox"][2:] * 2)
        category = one["category_id"] if random.random() < 0.8 else 1
        score = round(random.random(), 1)  # with ties
        results.append(
            {"image_id": one["image_id"], "category_id": category, "bbox": [*box], "score": score}
        )
    (tmp_path / "found.json").write_text(json.dumps(results))
    theirs = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    dataset = read_dataset(real_data / "coco-sample")
    ours = score_detections(dataset, read_detections("found.json", dataset))
    assert 0.1 < ours.ap < 0.9
    assert [ours.ap, ours.ap50, ours.ap75] == pytest.approx(theirs.stats[:3], abs=1e-12)


def test_proposal_recall_by_count_and_iou():
    boxes = np.array([ELSEWHERE, [0, 0, 10, 7], ROW[1], ROW[3]], float)
    truth = [sample(ROW[:4], difficult=[3]), sample([]), sample(ROW[:1])]
    proposals = [Proposals(own, np.ones(len(own))) for own in (boxes, boxes, boxes[:0])]
    recall = proposal_recall(truth, proposals, counts=(1, 2, 9))
    assert [recall[count][0.7] for count in (1, 2, 9)] == [0, 1 / 4, 2 / 4]
    assert [recall[9][iou] for iou in (0.75, 1.0)] == [1 / 4, 1 / 4]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_name_stays_text_in_a_plot():
    name = '_$\\x$ <b>="猫"'
    metrics = score_detections([sample(ROW[:2], (name, "missed"))], [found(ROW[:1], (name,))])
    plot_precision_recall(metrics, "curves.svg")
    texts = set(ElementTree.parse("curves.svg").getroot().itertext())
    assert {f"{name}: AP 1.000", "missed: AP 0.000"} <= texts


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
