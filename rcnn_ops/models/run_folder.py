"""A trained model on disk: `config.json` and `model.safetensors`. Nothing is pickled."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.faster_rcnn import FasterRCNN

# Released runs must stay readable: a new config field needs a default that keeps old behaviour.
FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


def save_run(model: FasterRCNN, folder: str | Path, training: Mapping[str, Any] = {}) -> None:
    """Writes the model into a folder that holds no run yet. `training` is kept for the record."""
    folder = Path(folder)
    if (folder / CONFIG_FILE).exists():
        raise FileExistsError(f"{folder} already holds a run")
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "model": "faster-rcnn",
        "detector": dataclasses.asdict(model.config),
        "training": dict(training),
    }
    _write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(weights))
    # Last, since it is what makes the folder a run.
    text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
    _write_atomically(folder / CONFIG_FILE, text.encode())


def load_run(folder: str | Path) -> FasterRCNN:
    """Reads a run, without the network, as a model on the CPU in eval mode."""
    folder = Path(folder)
    model = FasterRCNN(_read_config(folder / CONFIG_FILE), pretrained=False)
    try:
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise ValueError(f"{folder / WEIGHTS_FILE}: not this run's weights: {error}") from error
    return model.eval()


def _read_config(path: Path) -> DetectorConfig:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} is not a run: it has no {path.name}")
    try:
        description = json.loads(path.read_bytes())
        version, model = description["format_version"], description["model"]
        if version > FORMAT_VERSION or model != "faster-rcnn":
            raise ValueError(f"a {model} in format {version} needs a newer rcnn-ops")
        return DetectorConfig(**{k: _as_tuples(v) for k, v in description["detector"].items()})
    except KeyError as error:
        raise ValueError(f"{path}: the key {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
