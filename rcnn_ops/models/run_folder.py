"""A trained model on disk: `config.json` and `model.safetensors`. Nothing is pickled."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from rcnn_ops.data import write_atomically
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.config import MODELS, DetectorConfig
from rcnn_ops.models.family import create_model
from rcnn_ops.models.spp_net import SPPClassifier

# Released runs must stay readable: a new config field needs a default that keeps old behaviour.
FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


class RunDescription(NamedTuple):
    """What `config.json` holds. Only `detector` is needed to use the weights."""

    detector: DetectorConfig
    training: Mapping[str, Any] = {}
    data: Mapping[str, Any] = {}


def save_run(model: RegionModel, folder: str | Path) -> None:
    """Writes the model into a folder that holds no run yet."""
    if isinstance(model, SPPClassifier):
        raise ValueError("a run holds a detector: save a classifier's state_dict with safetensors")
    folder = Path(folder)
    if (folder / CONFIG_FILE).exists():
        raise FileExistsError(f"{folder} already holds a run")
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS_FILE, model.state_dict())
    write_description(folder, RunDescription(model.config))


def load_run(folder: str | Path) -> RegionModel:
    """Reads a run, without the network, as a model on the CPU in eval mode."""
    config, path = read_description(folder).detector, Path(folder, WEIGHTS_FILE)
    if not path.exists():
        raise FileNotFoundError(f"{folder} has no {path.name} yet: finish the run with --resume")
    model = create_model(config, pretrained=False)
    try:
        model.load_state_dict(read_tensors(path)[0])
    except RuntimeError as error:
        raise ValueError(f"{path}: not this run's weights: {error}") from error
    return model.eval()


def write_description(folder: Path, description: RunDescription) -> None:
    detector = dataclasses.asdict(description.detector)
    content = {
        "format_version": FORMAT_VERSION,
        "model": detector.pop("model"),
        "detector": detector,
        "training": dict(description.training),
        "data": dict(description.data),
    }
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    write_atomically(folder / CONFIG_FILE, text.encode())


def read_description(folder: str | Path) -> RunDescription:
    path = Path(folder, CONFIG_FILE)
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a run: it has no {path.name}")
    try:
        content = _as_tuples(json.loads(path.read_bytes()))
        version, model = content["format_version"], content["model"]
        if version > FORMAT_VERSION or model not in MODELS:
            raise ValueError(f"a {model} in format {version} needs a newer rcnn-ops")
        detector = DetectorConfig(**content["detector"], model=model)
        return RunDescription(detector, content["training"], content["data"])
    except KeyError as error:
        raise ValueError(f"{path}: the key {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, since safetensors refuses tensors that share memory, as tied layers' do.
    layout = torch.contiguous_format
    dense = {k: tensor.to("cpu", memory_format=layout, copy=True) for k, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(dense, metadata))


def read_tensors(path: str | Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and its metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a whole safetensors file: {error}") from error


def _as_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tuples(entry) for key, entry in value.items()}
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
