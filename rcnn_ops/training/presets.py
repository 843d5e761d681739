"""From a preset's name and a few options to all the settings of a run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rcnn_ops.models import DetectorConfig
from rcnn_ops.models.config import SINGLE_MAPS
from rcnn_ops.models.run_folder import read_description
from rcnn_ops.training.config import SPP_SCALES, TrainingConfig

Settings = tuple[DetectorConfig, TrainingConfig]


def configure(classes: Sequence[str], preset: str = "default", **options: Any) -> Settings:
    """A preset, changed by `options`: fields of `DetectorConfig` and of `TrainingConfig`.

    With `start_from`, the detector is that run's, but for its classes and the options.

    >>> detector, training = configure(["cat"], "paper", backbone="zf")
    >>> detector.anchor_sizes, detector.pool_size, training.steps
    (((128, 256, 512),), 6, 70000)
    """
    if preset not in _PRESETS:
        raise ValueError(f"preset must be {' or '.join(_PRESETS)}, got {preset!r}")
    earlier = {}
    if options.get("start_from") is not None:
        earlier = dataclasses.asdict(read_description(options["start_from"]).detector)
        if "size" in options:
            del earlier["max_size"]
    settings = _PRESETS[preset](earlier | options) | earlier
    if (settings | options).get("backbone") == "zf":
        settings["pretrained"] = False
    return _split(settings | {"classes": tuple(classes), "preset": preset}, options)


def settings_of(run: str | Path, **options: Any) -> Settings:
    """The settings that a run was started with, changed by `options`."""
    description = read_description(run)
    return _split({**dataclasses.asdict(description.detector), **description.training}, options)


def _default(given: dict[str, Any]) -> dict[str, Any]:
    model, settings = given.get("model", "faster-rcnn"), dict[str, Any]()
    backbone = given.get("backbone") or ("-fpn" if model == "faster-rcnn" else "")
    if backbone in SINGLE_MAPS:
        # The papers' backbones have wide layers without norms, and costly ones for each RoI.
        settings = {"learning_rate": 2e-4, "trunk_rate_factor": 0.25, "head_samples": 64}
    elif not backbone.endswith("-fpn"):
        settings = {"learning_rate": 5e-4, "trunk_rate_factor": 0.4}
    if model in ("rcnn", "spp-net"):
        settings |= {"nms_iou": 0.3, "ridge_penalty": 100.0}
    return settings | ({"head_samples": 64} if model == "rcnn" else {})


def _paper(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("backbone", "").endswith("-fpn"):
        raise ValueError("the paper preset's backbones are alexnet, zf, vgg16 and resnet50-c4")
    return _faster_rcnn_paper(given) | _EARLIER_PAPERS.get(given.get("model"), {})


_ON_PROPOSALS = {"test_proposals": 2000, "batch_size": 2, "head_samples": 64}
_EARLIER_PAPERS: dict[Any, dict[str, Any]] = {
    "fast-rcnn": _ON_PROPOSALS | {"head_background_iou": 0.1, "steps": 40_000},
    "rcnn": _ON_PROPOSALS | {"backbone": "alexnet"},
    "spp-net": _ON_PROPOSALS
    | {
        "backbone": "zf",
        "size": 1200,
        "spp_scales": SPP_SCALES,
        "ridge_penalty": 4000.0,
        "ridge_iou": 0.5,
    },
}


def _faster_rcnn_paper(given: dict[str, Any]) -> dict[str, Any]:
    return {
        "backbone": "vgg16",
        "size": 600,
        "anchor_sizes": ((128, 256, 512),),
        "anchor_convention": "paper",
        "balance_objects": False,
        "rpn_ignores_border": True,
        "rpn_box_weight": 1.0,
        "rpn_min_size": 16.0,
        "train_pre_nms_top_n": 12000,
        "train_proposals": 2000,
        "test_pre_nms_top_n": 6000,
        "pooling": "align" if given.get("scheme") == "joint" else "max",
        "pool_size": 14 if given.get("backbone") == "resnet50-c4" else 0,
        "head_samples": 128,
        "head_foreground_fraction": 0.25,
        "head_smooth_l1_beta": 1.0,
        "score_threshold": 0.05,
        "nms_iou": 0.3,
        "steps": 80_000 if given.get("scheme") == "alternating" else 70_000,
        "batch_size": 1,
        "optimizer": "sgd",
        "learning_rate": 1e-3,
        "trunk_rate_factor": 1.0,
        "weight_decay": 5e-4,
        "schedule": "step",
        "warmup_fraction": 0.0,
        "max_gradient_norm": None,
    }


_PRESETS = {"default": _default, "paper": _paper}


def _split(settings: dict[str, Any], options: dict[str, Any]) -> Settings:
    if "epochs" in options:
        if options.get("steps") is not None:
            raise ValueError("give epochs or steps, not both")
        options = options | {"steps": None}
    training = settings | options
    names = {field.name for field in dataclasses.fields(DetectorConfig)}
    detector = {name: training.pop(name) for name in names & training.keys()}
    return DetectorConfig(**detector), TrainingConfig(**training)
