import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rcnn_ops
from rcnn_ops.data import Detections
from rcnn_ops.evaluation import draw_detections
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
    assert "2 images (1 without objects), 1 objects" in summary
    assert ODD_NAME in summary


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


def test_demo_runs_twice(cli, monkeypatch, tiny_config):
    pytest.importorskip("pycocotools")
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
        ("data nowhere", "nowhere is not a folder"),
        ("data untrained", "no VOC XML files"),
        ("train voc --epochs 1 --steps 1", "not both"),
        ("train voc --epochs 0", "epochs must be positive"),
        ("train voc --size 8", "size must be at least 32"),
        ("train voc --device cuda:99", "'cuda:99' is not available"),
        ("train voc --backbone resnet18", "-fpn"),
        ("evaluate voc --run voc", "voc is not a run"),
        ("evaluate voc --run untrained", "the run detects ['ellipse'"),
        ("detect untrained gone.jpg", "gone.jpg: cannot read the image"),
    ],
)
def test_an_expected_error_is_one_line(cli, voc, untrained_run, arguments, message):
    error, out = cli(*arguments.split())
    assert message in error
    assert ("\n" not in error, out) == (True, "")


def test_missing_extras_are_explained():
    script = "import sys; sys.modules['typer'] = None; from rcnn_ops.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'pip install "rcnn-ops[all]"' in result.stderr
    assert "Traceback" not in result.stderr
