"""What a benchmark case consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Call = Callable[..., Any]


@dataclass
class Job:
    """One piece of work, ready to be run by each library that can do it."""

    ours: Call
    baseline: Call
    reads: list[Tensor]
    # The peers run on the CPU only. Each is set up by calling it.
    peers: dict[str, Callable[[], Call]] = field(default_factory=dict)
    # Brings a contestant's result into a common form, outside the timing.
    translate: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    baseline_name: str = "torchvision"
    tolerance: float | None = 1e-4  # None for two different models, whose results are not compared


@dataclass
class Case:
    name: str
    cpu_target: float | None
    gpu_target: float | None
    build: Callable[[torch.device], Job]

    def prepare(self, device: torch.device) -> Job:
        torch.manual_seed(0)
        return self.build(device)
