"""torchvision's detectors by name. Random weights in torch's cache stand in for the published."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision import models
from torchvision.transforms.functional import to_tensor

from rcnn_ops.models import TorchvisionDetector

NAME = "fasterrcnn_mobilenet_v3_large_320_fpn"
WEIGHTS = models.get_model_weights(NAME).DEFAULT


@pytest.fixture
def photo():
    Image.effect_noise((20, 15), 90).resize((200, 150)).convert("RGB").save("photo.png")
    return Image.open("photo.png")


@pytest.fixture
def cached_file(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    return tmp_path / "checkpoints" / WEIGHTS.url.rpartition("/")[2]


def random_model(classes):
    model = models.get_model(NAME, weights_backbone=None, num_classes=classes + 1)
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model.backbone(torch.randn(2, 3, 128, 128))  # statistics that keep the features alive
    return model.eval()


def assert_same(found, model, photo, names):
    with torch.no_grad():
        (wanted,) = model([to_tensor(photo)])
    assert found["labels"][:3] == [names[label] for label in wanted["labels"][:3]] != []
    np.testing.assert_allclose(found["boxes"][:3], wanted["boxes"][:3], atol=0.05)
    np.testing.assert_allclose(found["scores"][:3], wanted["scores"][:3], atol=1e-3)


def test_a_local_file_with_its_own_classes(cli, photo):
    model = random_model(2)
    safetensors.torch.save_model(model, "own.safetensors", {"classes": '["cat", "dog"]'})
    options = ["--weights", "own.safetensors", "--json", "--out", "drawn"]
    assert_same(
        json.loads(cli("detect", NAME, "photo.png", *options)[1]),
        model,
        photo,
        [None, "cat", "dog"],
    )
    assert Path("drawn/photo.detections.png").is_file()
    safetensors.torch.save_model(model, "unnamed.safetensors")
    with pytest.raises(ValueError, match=f"not the weights of a {NAME} with 90 classes"):
        TorchvisionDetector(NAME, "unnamed.safetensors")


def test_published_weights(cached_file, photo):
    model = random_model(90)
    torch.save(model.state_dict(), cached_file)
    found = TorchvisionDetector(NAME, device="cpu")(photo, min_score=0)
    assert_same(found.as_json(), model, photo, WEIGHTS.meta["categories"])


def test_no_pickle_gets_to_build_objects(cached_file):
    torch.save({"weight": Path("not a tensor")}, cached_file)
    with pytest.raises(ValueError, match="more than tensors"):
        TorchvisionDetector(NAME)
    with pytest.raises(ValueError, match=r"must be a \.safetensors file"):
        TorchvisionDetector(NAME, cached_file)
