import os
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from rcnn_ops.cli import main
from rcnn_ops.data import generate_shapes
from rcnn_ops.models import DetectorConfig, FasterRCNN, save_run


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Seeds torch, and keeps `runs/` out of the checkout."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("RCNN_OPS_TEST_DATA")
    if not folder:
        pytest.skip("RCNN_OPS_TEST_DATA does not name a folder with bccd and the two samples")
    return Path(folder).resolve()


@pytest.fixture
def tiny_config():
    return DetectorConfig(
        ("ellipse", "rectangle", "triangle"),
        backbone="test_resnet-fpn",
        size=64,
        strides=(8, 16),
        channels=32,
        train_proposals=100,
        test_proposals=50,
        head_width=64,
        head_samples=32,
    )


@pytest.fixture
def shapes():
    return generate_shapes("shapes", 4, size=64)


@pytest.fixture
def tiny_model(tiny_config):
    return FasterRCNN(tiny_config, pretrained=False)


@pytest.fixture
def untrained_run(tiny_model, tmp_path):
    save_run(tiny_model, tmp_path / "untrained")
    return tmp_path / "untrained"


@pytest.fixture
def write_voc(tmp_path):
    """Writes a 100x80 image and its XML. An object is `(name, corners)` or its own XML."""

    def as_xml(name, corners):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        return f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"

    def write(*objects, stem="a", images="voc", annotations="voc", suffix=".jpg"):
        for folder in (images, annotations):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((100, 80), 40).convert("RGB").save(tmp_path / images / f"{stem}{suffix}")
        body = "\n".join(o if isinstance(o, str) else as_xml(*o) for o in objects)
        xml = f"<annotation>\n{body}\n</annotation>"
        (tmp_path / annotations / f"{stem}.xml").write_text(xml, "utf-8")
        return tmp_path / annotations

    return write


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process. Returns what it passed to `exit`, and standard output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rcnn-ops", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run
