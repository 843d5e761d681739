import json

import pytest
import torch

from rcnn_ops.models import load_run, save_run


def test_a_run_loads_as_it_was_saved(tiny_model, untrained_run):
    assert {path.name for path in untrained_run.iterdir()} == {"config.json", "model.safetensors"}
    loaded = load_run(untrained_run)
    assert loaded.config == tiny_model.config
    inputs = torch.rand(1, 3, 64, 64), torch.tensor([[64, 64]])
    torch.testing.assert_close(loaded(*inputs), tiny_model.eval()(*inputs), rtol=0, atol=0)


def test_format_1_keeps_its_tensor_names(tiny_model):
    layers = "backbone.lateral.0 backbone.lateral.1 backbone.smooth.0 backbone.smooth.1 rpn.conv "
    layers += "rpn.objectness rpn.deltas head.hidden.fc6 head.hidden.fc7 head.logits head.deltas"
    names = {f"{layer}.{kind}" for layer in layers.split() for kind in ("weight", "bias")}
    ours = {name for name in tiny_model.state_dict() if not name.startswith("backbone.trunk.")}
    assert ours == names | {"backbone.mean", "backbone.std"}


def test_format_1_keeps_its_settings(untrained_run):
    names = """classes backbone size max_size strides channels anchor_sizes aspect_ratios
    anchor_convention balance_objects rpn_ignores_border rpn_background_iou rpn_foreground_iou
    rpn_samples rpn_foreground_fraction rpn_box_weight rpn_smooth_l1_beta rpn_nms_iou rpn_min_size
    train_pre_nms_top_n train_proposals test_pre_nms_top_n test_proposals pooling pool_size
    pool_sampling_ratio head_width head_foreground_iou head_samples head_foreground_fraction
    head_smooth_l1_beta box_weights score_threshold nms_iou max_detections"""
    content = json.loads((untrained_run / "config.json").read_text())
    assert (content["format_version"], content["model"]) == (1, "faster-rcnn")
    whole = load_run(untrained_run).config
    content["detector"] = {name: content["detector"][name] for name in names.split()}
    (untrained_run / "config.json").write_text(json.dumps(content))
    assert load_run(untrained_run).config == whole


def test_a_run_is_never_overwritten(tiny_model, untrained_run):
    with pytest.raises(FileExistsError):
        save_run(tiny_model, untrained_run)


def test_an_interrupted_save_leaves_no_run(tiny_model, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        save_run(tiny_model, "run")
    assert [path.suffix for path in (tmp_path / "run").iterdir()] == [".partial"]


def test_a_newer_format_is_refused(untrained_run):
    path = untrained_run / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 2}))
    with pytest.raises(ValueError, match="format 2 needs a newer rcnn-ops"):
        load_run(untrained_run)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_file_is_named(untrained_run, name):
    path = untrained_run / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=name):
        load_run(untrained_run)
