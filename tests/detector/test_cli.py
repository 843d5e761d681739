import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rcnn_ops
from rcnn_ops.data import Detections
from rcnn_ops.evaluation import draw_detections
from rcnn_ops.models import load_run
from rcnn_ops.training import demo

ODD_NAME = '[/red] :cat: "猫"=<1>'
QUICK = ["--backbone", "test_resnet-fpn", "--no-pretrained", "--size", 64, "--steps", 2]


@pytest.fixture
def voc(write_voc):
    write_voc(stem="empty")
    return write_voc((ODD_NAME.replace("<", "&lt;"), (11, 21, 60, 70)), stem="[bold]é")


def records(result):
    code, out = result
    assert code == 0
    return [json.loads(line) for line in out.splitlines()]


def test_data(cli, voc):
    assert records(cli("data", voc, "--json"))[0] == {
        "file": str(voc / "[bold]é.jpg"),
        "boxes": [[10, 20, 60, 70]],
        "labels": [ODD_NAME],
        "difficult": [False],
        "crowd": [False],
    }
    summary = cli("data", voc)[1]
    assert "2 images (1 without objects), 1 objects in 1 classes" in summary
    assert ODD_NAME in summary


def test_data_decodes_the_images_unless_told_not_to(cli, voc):
    (voc / "empty.jpg").write_bytes((voc / "empty.jpg").read_bytes()[:-500])
    assert "empty.jpg: cannot read the image" in cli("data", voc)[0]
    assert cli("data", voc, "--no-decode")[0] == 0


def test_train_evaluate_detect(cli, voc):
    pytest.importorskip("pycocotools")
    run, image = Path("runs/train-1"), voc / "[bold]é.jpg"
    assert str(run) in cli("train", voc, *QUICK)[1]
    (metrics,) = records(cli("evaluate", voc, "--run", run, "--json"))
    assert all(0 <= metrics[key] <= 1 for key in ("ap", "ap50", "voc07_map"))
    assert ODD_NAME in cli("evaluate", voc, "--run", run)[1]
    (found,) = records(cli("detect", run, image, "--json", "--min-score", 0))
    assert (found["file"], set(found["labels"])) == (str(image), {ODD_NAME})
    assert len(found["boxes"]) == len(found["scores"]) == len(found["labels"])
    assert (np.array(found["boxes"]) <= [100, 80, 100, 80]).all()
    assert str(image) in cli("detect", run, image)[1]
    assert [path.name for path in Path("runs").glob("detect-*/*")] == ["[bold]é.detections.png"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_proposals_and_plots(cli, voc):
    pytest.importorskip("pycocotools")
    options = ["--val-data", voc, "--multi-scale", "--small-objects", "--out", "run"]
    assert "validation AP50" in cli("train", voc, *QUICK, *options)[1]
    scoring = ["evaluate", voc, "--run", "run", "--proposals"]
    (metrics,) = records(cli(*scoring, "--plots", "plots", "--json"))
    assert metrics["proposal_recall"]["2000"]["0.5"] == 1
    assert len(list(Path("plots").iterdir())) == 4
    assert "IoU 0.7" in cli(*scoring)[1]
    (found,) = records(cli("detect", "run", voc / "empty.jpg", "--proposals", 7, "--json"))
    assert found["labels"] == ["object"] * 7


def test_detections_are_scored_without_the_images(cli, voc):
    pytest.importorskip("pycocotools")
    for image in voc.glob("*.jpg"):
        image.unlink()
    found = {"image_id": "[bold]é", "category_id": 1, "bbox": [10, 20, 50, 50], "score": 0.5}
    for results, ap in (([found], 1), ([{**found, "category_id": ODD_NAME}], 1), ([], 0)):
        Path("found.json").write_text(json.dumps(results))
        (metrics,) = records(cli("evaluate", voc, "--detections", "found.json", "--json"))
        assert [metrics[key] for key in ("ap", "ap50", "voc07_map")] == pytest.approx([ap] * 3)


def test_resume_takes_the_runs_own_settings(cli, voc):
    assert cli("train", voc, *QUICK, "--out", "run", "--resume")[0] == 0
    weights = Path("run/model.safetensors").read_bytes()
    Path("run/model.safetensors").unlink()
    assert "--resume" in cli("detect", "run", voc / "empty.jpg")[0]
    assert "size 64, not 96" in cli("train", voc, "--size", 96, "--out", "run", "--resume")[0]
    assert cli("train", voc, "--out", "run", "--resume")[0] == 0
    assert Path("run/model.safetensors").read_bytes() == weights


def test_fine_tuning_takes_new_classes(cli, voc, untrained_run):
    assert cli("train", voc, "--start-from", untrained_run, "--steps", 1, "--out", "run")[0] == 0
    earlier, tuned = load_run(untrained_run), load_run("run")
    assert tuned.config == dataclasses.replace(earlier.config, classes=(ODD_NAME,))
    assert 0 < (tuned.rpn.conv.weight - earlier.rpn.conv.weight).abs().max() < 0.003


def test_train_never_overwrites(cli, voc):
    for number in (1, 2):
        assert f"train-{number}" in cli("train", voc, *QUICK)[1]
    weights = Path("runs/train-1/model.safetensors").read_bytes()
    assert "never overwritten" in cli("train", voc, *QUICK, "--seed", 1, "--out", "runs/train-1")[0]
    assert Path("runs/train-1/model.safetensors").read_bytes() == weights


def test_detect_keeps_images_of_one_name_apart(cli, untrained_run, write_voc):
    images = [write_voc(images=name, annotations=name) / "a.jpg" for name in ("x", "y")]
    assert cli("detect", untrained_run, *images, "--out", "drawn")[0] == 0
    assert len(list(Path("drawn").iterdir())) == 2


def test_boxes_are_drawn_where_they_are():
    detections = Detections(np.array([[20.0, 40, 150, 90]]), np.array([0.9]), ("cat",))
    picture = draw_detections(Image.new("RGB", (200, 100)), detections, ["cat"])
    left, top, right, bottom = picture.getbbox()
    assert (left, right, bottom) == (20, 151, 91)
    assert top < 35  # the caption
    assert picture.getpixel((80, 70)) == (0, 0, 0)


def test_demo_runs_twice_and_needs_no_coco_evaluator(cli, monkeypatch, tiny_config):
    monkeypatch.setitem(sys.modules, "pycocotools.coco", None)
    monkeypatch.setattr(demo, "DETECTOR", tiny_config)
    monkeypatch.setattr(demo, "TRAINING", dataclasses.replace(demo.TRAINING, steps=1))
    monkeypatch.setattr(demo, "TRAINING_IMAGES", 8)
    monkeypatch.setattr(demo, "FRESH_IMAGES", 2)
    for number in (1, 2):
        assert "AP50 on fresh images: 0." in cli("demo")[1]
        assert Path(f"runs/demo-{number}/detections.png").is_file()


def test_info(cli):
    isa = rcnn_ops.build_info()["cpu_isa"]
    assert f"CPU ISA   {isa}" in cli("info")[1]
    assert records(cli("info", "--json"))[0]["cpu_isa"] == isa


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data nowhere", "nowhere does not exist"),
        ("data untrained", "found no labels"),
        ("train voc --epochs 1 --steps 1", "not both"),
        ("train voc --epochs 0", "epochs must be positive"),
        ("train voc --size 8", "size must be at least 32"),
        ("train voc --device cuda:99", "'cuda:99' is not available"),
        ("train voc --backbone resnet19", "timm has no model 'resnet19'"),
        ("train voc --preset fast", "preset must be default or paper"),
        ("train voc --scheme both", "scheme must be one of"),
        ("train voc --scheme joint --pooling max --no-pretrained", "needs pooling 'align'"),
        ("train voc --backbone zf --pretrained", "zf has no ImageNet weights"),
        ("train voc --resume", "name the run's folder"),
        ("train voc --val-split val", "no split 'val'"),
        ("evaluate voc", "either --run or --detections"),
        ("detect nothing a.jpg", "neither a run folder nor one of: fasterrcnn"),
        ("evaluate voc --run voc", "voc is not a run"),
        ("evaluate voc --run untrained", "the run detects ['ellipse'"),
        ("detect untrained gone.jpg", "gone.jpg: cannot read the image"),
    ],
)
def test_an_expected_error_is_one_line(cli, voc, untrained_run, arguments, message):
    error, out = cli(*arguments.split())
    assert message in error
    assert ("\n" not in error, out) == (True, "")


def test_a_name_that_the_locale_cannot_spell_is_escaped(voc):
    command = [sys.executable, "-m", "rcnn_ops.cli", "data", voc]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert rb'"\u732b"' in output


def test_missing_extras_are_explained():
    script = "import sys; sys.modules['typer'] = None; from rcnn_ops.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'pip install "rcnn-ops[all]"' in result.stderr
    assert "Traceback" not in result.stderr
