import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rcnn_ops.data import Sample, generate_shapes, read_image
from rcnn_ops.evaluation import evaluate
from rcnn_ops.models import IGNORED, Detector
from rcnn_ops.training import TrainingConfig, train
from rcnn_ops.training.batches import Batches, plan_epoch

BRIEF = TrainingConfig(steps=3, pretrained=False)


@pytest.fixture
def shapes():
    return generate_shapes("shapes", 4, size=64)


def test_it_learns_and_answers_in_the_original_pixels(tiny_config):
    pytest.importorskip("pycocotools")
    schedule = TrainingConfig(epochs=5, batch_size=8, learning_rate=5e-3, pretrained=False)
    run = train(generate_shapes("seen", 400, size=64), tiny_config, schedule)
    fresh = generate_shapes("fresh", 30, size=200, seed=1)
    assert evaluate(Detector.load(run), fresh).ap50 > 0.7


def test_one_seed_gives_equal_weights(shapes, tiny_config):
    def weights(seed):
        run = train(shapes, tiny_config, dataclasses.replace(BRIEF, seed=seed), device="cpu")
        return (run / "model.safetensors").read_bytes()

    assert weights(1) == weights(1) != weights(2)


def test_steps_end_a_run_within_an_epoch(shapes, tiny_config):
    totals, reports = [], []

    def track(items, description, total):
        totals.append((description, total))
        return items

    train(shapes, tiny_config, BRIEF, track=track, on_epoch=reports.append)
    assert totals == [("Checking images", 4), ("Epoch 1/2", 2), ("Epoch 2/2", 1)]
    assert [report.epoch for report in reports] == [1, 2]


def test_a_non_finite_loss_names_the_images(shapes, tiny_config):
    diverging = dataclasses.replace(BRIEF, learning_rate=1e30)
    with pytest.raises(FloatingPointError, match=r"shapes-0-000\d\.png, .*shapes-0-000\d\.png"):
        train(shapes, tiny_config, diverging, out="run")
    assert not list(Path("run").iterdir())


def test_a_truncated_image_stops_the_run_before_it_starts(shapes, tiny_config):
    shapes[3].file.write_bytes(shapes[3].file.read_bytes()[:-500])
    with pytest.raises(ValueError, match=shapes[3].file.name):
        train(shapes, tiny_config, BRIEF)
    assert not Path("runs").exists()


def test_every_epoch_visits_every_image_once_in_a_new_order():
    first, second = ([i for batch in plan_epoch(9, 2, 0, e) for i, _ in batch] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second


@pytest.mark.parametrize(("flip", "box"), [(False, [5, 10, 25, 30]), (True, [75, 10, 95, 30])])
def test_boxes_follow_their_image(tiny_config, flip, box):
    image = Image.new("RGB", (200, 128))
    image.paste("white", (10, 20, 50, 60))
    image.save("a.png")
    boxes = np.array([[10.0, 20, 50, 60]] * 2)
    sample = Sample(Path("a.png"), boxes, ("triangle",) * 2, np.array([False, True]))
    batch = Batches([sample], tiny_config)[[(0, flip)]]
    assert batch.targets[0].boxes.tolist() == [box] * 2
    assert batch.targets[0].labels.tolist() == [3, IGNORED]
    white = (batch.images[0, 0] > 0.5).nonzero().flip(1)
    assert [*white.amin(0).tolist(), *(white.amax(0) + 1).tolist()] == box


def test_a_path_and_an_image_give_the_same_detections(untrained_run, shapes):
    detector = Detector.load(untrained_run)
    from_path = detector(shapes[0].file, min_score=0)
    assert from_path.labels
    assert detector(read_image(shapes[0].file), min_score=0).as_json() == from_path.as_json()
