"""All that an unfinished run needs to go on, in one file that is replaced atomically."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rcnn_ops.models.run_folder import read_tensors, write_tensors
from rcnn_ops.training.history import EpochReport, History

CHECKPOINT_FILE = "checkpoint.safetensors"


class Checkpoint(NamedTuple):
    """It holds no random state, since each step is seeded from its number."""

    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    stage: str  # the one that the optimizer belongs to
    history: History

    def save(self, folder: Path) -> None:
        history = self.history
        columns = {name: torch.from_numpy(values) for name, values in history.columns.items()}
        parts = {"weights": self.weights, "optimizer": self.optimizer, "history": columns}
        tensors = {f"{part}:{k}": v for part, own in parts.items() for k, v in own.items()}
        progress = json.dumps({**asdict(replace(history, columns={})), "columns": list(columns)})
        write_tensors(folder / CHECKPOINT_FILE, tensors, {"stage": self.stage, "history": progress})

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        tensors, metadata = read_tensors(folder / CHECKPOINT_FILE)
        parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}, "history": {}}
        for path, tensor in tensors.items():
            part, _, name = path.partition(":")
            parts[part][name] = tensor
        progress = json.loads(metadata["history"])
        columns = {name: parts["history"][name].numpy().copy() for name in progress["columns"]}
        reports = [EpochReport(**report) for report in progress["reports"]]
        history = History(progress["steps"], progress["step"], columns, reports)
        return cls(parts["weights"], parts["optimizer"], metadata["stage"], history)
