import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rcnn_ops.data import LabelledObject, Sample, generate_shapes, read_image
from rcnn_ops.evaluation import detect_all, voc_ap50
from rcnn_ops.models import IGNORED, Detector, load_run
from rcnn_ops.training import TrainingConfig, configure, train
from rcnn_ops.training.batches import Batches, Draw, plan_epoch
from rcnn_ops.training.optimizer import rate_at
from rcnn_ops.training.schemes import Alternating

BRIEF = TrainingConfig(steps=3, pretrained=False)


def test_it_learns_and_answers_in_the_original_pixels(tiny_config):
    schedule = TrainingConfig(epochs=5, batch_size=8, learning_rate=5e-3, pretrained=False)
    run = train(generate_shapes("seen", 400, size=64), tiny_config, schedule)
    fresh = generate_shapes("fresh", 30, size=200, seed=1)
    assert voc_ap50(fresh, detect_all(Detector.load(run), fresh)) > 0.7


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
    assert not Path("run/model.safetensors").exists()


def test_a_truncated_image_stops_the_run_before_it_starts(shapes, tiny_config):
    shapes[3].file.write_bytes(shapes[3].file.read_bytes()[:-500])
    with pytest.raises(ValueError, match=shapes[3].file.name):
        train(shapes, tiny_config, BRIEF)
    assert not Path("runs").exists()


def test_every_epoch_visits_every_image_once_in_a_new_order():
    first, second = ([d.sample for batch in plan_epoch(9, BRIEF, e) for d in batch] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second


@pytest.mark.parametrize(
    ("draw", "box"),
    [
        (Draw(0), [5, 10, 25, 30]),
        (Draw(0, flip=True), [75, 10, 95, 30]),
        (Draw(0, scale=2), [10, 20, 50, 60]),
    ],
)
def test_boxes_follow_their_image(tiny_config, draw, box):
    image = Image.new("RGB", (200, 128))
    image.paste("white", (10, 20, 50, 60))
    image.save("a.png")
    one = LabelledObject((10, 20, 50, 60), "triangle")
    without_area = one._replace(box=(10, 20, 10, 60))
    objects = [one, without_area, one._replace(difficult=True), one._replace(crowd=True)]
    batch = Batches([Sample.of("a.png", objects)], tiny_config)[[draw]]
    assert batch.targets[0].boxes.tolist() == [box] * 3
    assert batch.targets[0].labels.tolist() == [3, IGNORED, IGNORED]
    white = (batch.images[0, 0] > 0.5).nonzero().flip(1)
    assert [*white.amin(0).tolist(), *(white.amax(0) + 1).tolist()] == box


def test_a_path_an_image_and_a_tensor_give_the_same_detections(untrained_run, shapes):
    detector = Detector.load(untrained_run)
    from_path = detector(shapes[0].file, min_score=0)
    assert from_path.labels
    image = read_image(shapes[0].file)
    for given in (image, torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255):
        assert detector(given, min_score=0).as_json() == from_path.as_json()


def test_the_logs_hold_each_step_and_each_epoch(shapes, tiny_config):
    run = train(shapes, tiny_config, BRIEF, validation=shapes[:2])
    files = {"config.json", "model.safetensors", "metrics.jsonl", "steps.csv", "loss.png"}
    assert {path.name for path in run.glob("[!.]*")} == files
    epochs = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    steps = list(csv.DictReader((run / "steps.csv").read_text().splitlines()))
    assert [(epoch["step"], 0 <= epoch["val_ap50"] <= 1) for epoch in epochs] == [
        (2, True),
        (3, True),
    ]
    first_two = np.mean([float(step["head_class"]) for step in steps[:2]])
    assert (len(steps), epochs[0]["losses"]["head_class"]) == (3, pytest.approx(first_two, 1e-4))


def test_validation_leaves_the_weights_alone(shapes, tiny_config):
    runs = [train(shapes, tiny_config, BRIEF, validation=v, device="cpu") for v in ((), shapes)]
    assert len({(run / "model.safetensors").read_bytes() for run in runs}) == 1


def test_each_alternating_stage_trains_its_own_parts(shapes, tiny_model, tiny_config):
    scheme, batch = Alternating(tiny_model), Batches(shapes, tiny_config)[[Draw(0), Draw(1)]]
    parts = {"first": scheme.first_backbone, **dict(tiny_model.named_children())}
    trained = []
    for stage in scheme.stages():
        scheme.train().zero_grad()
        statistics = {name: [b.clone() for b in part.buffers()] for name, part in parts.items()}
        sum(scheme(stage, *batch[:3]).values()).backward()
        trained.append(
            {
                name
                for name, part in parts.items()
                if any(p.grad is not None for p in part.parameters())
                or not all(map(torch.equal, part.buffers(), statistics[name]))
            }
        )
    assert trained == [{"first", "rpn"}, {"backbone", "head"}, {"rpn"}, {"head"}]


@pytest.mark.parametrize("scheme", ["approximate", "joint"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_close_to_float32(shapes, tiny_config, scheme, precision):
    def first_loss(precision):
        reports = []
        training = dataclasses.replace(BRIEF, steps=1, scheme=scheme, precision=precision)
        run = train(shapes, tiny_config, training, on_epoch=reports.append)
        assert all(
            p.dtype == torch.float32 and p.isfinite().all() for p in load_run(run).parameters()
        )
        return reports[0].losses["rpn_objectness"]

    assert 0 < abs(first_loss(precision) - first_loss("float32")) < 0.02


def test_the_paper_preset_has_the_published_schedule():
    detector, training = configure(["cat"], "paper")
    assert (detector.backbone, detector.size, detector.max_size) == ("vgg16", 600, 1000)
    rates = [rate_at(step, training.steps, training) for step in (0, 49_999, 50_000, 69_999)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4])
    assert configure(["cat"], "paper", epochs=2)[1].steps is None
    assert configure(["cat"], "paper", scheme="joint")[0].pooling == "align"


def test_processes_share_an_epoch_and_each_batch_has_one_scale():
    training = dataclasses.replace(BRIEF, scales=(0.5, 1, 2), flip=False)
    plans = [plan_epoch(41, training, 0, rank, processes=2) for rank in (0, 1)]
    assert [len(plan) for plan in plans] == [11, 11]
    draws = [draw for plan in plans for batch in plan for draw in batch]
    assert (len(draws), len({draw.sample for draw in draws})) == (42, 41)
    assert {(draw.flip, draw.scale) for draw in draws} == {(False, 0.5), (False, 1), (False, 2)}
    assert all(len({draw.scale for draw in a + b}) == 1 for a, b in zip(*plans, strict=True))
