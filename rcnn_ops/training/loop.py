"""The training loop: all four losses at once."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from rcnn_ops.data import (
    Sample,
    Track,
    check_images,
    class_names,
    create_output_folder,
    untracked,
)
from rcnn_ops.models import DetectorConfig, FasterRCNN, pick_device, save_run
from rcnn_ops.training.batches import Batch, Batches, plan_epoch


@dataclass(frozen=True)
class TrainingConfig:
    """AdamW, with a linear warm-up and then a cosine decay to zero."""

    scheme: str = "approximate"
    """Or "joint", in which the head's losses reach the RPN through the proposals."""
    epochs: int = 12
    steps: int | None = None
    """If given, the run's length in batches, in place of `epochs`."""
    batch_size: int = 2
    learning_rate: float = 2e-3
    trunk_rate_factor: float = 0.1
    """A pretrained trunk learns at this fraction of the rate."""
    weight_decay: float = 0.05
    warmup_fraction: float = 0.1
    max_gradient_norm: float = 5.0
    pretrained: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "steps", "batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive, got {value}")


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1
    epochs: int
    losses: dict[str, float]  # means over the epoch
    seconds: float


def train(
    samples: Sequence[Sample],
    detector: DetectorConfig,
    training: TrainingConfig | None = None,
    *,
    out: str | Path | None = None,
    device: str | torch.device | None = None,
    track: Track = untracked,
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
) -> Path:
    """Trains a Faster R-CNN and returns its run folder: `out`, or a fresh one under `runs/`.

    Seeds torch's global generator. On a CPU, equal arguments and threads give equal weights.

    Example::

        samples = read_voc("VOC2007", split="trainval")
        run = train(samples, DetectorConfig(class_names(samples)), TrainingConfig(epochs=4))
    """
    training, device = training or TrainingConfig(), pick_device(device)
    if not samples:
        raise ValueError("there are no images to train on")
    if unknown := set(class_names(samples)) - set(detector.classes):
        raise ValueError(f"the data has classes that the detector lacks: {sorted(unknown)}")
    check_images([sample.file for sample in samples], track)
    torch.manual_seed(training.seed)
    model = FasterRCNN(detector, training.pretrained).to(device)
    folder = create_output_folder(out, "train")
    for report in _fit(model, samples, training, device, track):
        on_epoch(report)
    save_run(model, folder, dataclasses.asdict(training))
    return folder


def _fit(
    model: FasterRCNN,
    samples: Sequence[Sample],
    training: TrainingConfig,
    device: torch.device,
    track: Track,
) -> Iterator[EpochReport]:
    steps_per_epoch = math.ceil(len(samples) / training.batch_size)
    steps = training.steps or training.epochs * steps_per_epoch
    epochs = math.ceil(steps / steps_per_epoch)
    optimizer = _create_optimizer(model, training)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _rate_factor(step, steps, training.warmup_fraction)
    )
    batches = Batches(samples, model.config)
    # On a CPU the network needs every core itself.
    workers = 0 if device.type == "cpu" else min(torch.get_num_threads(), 8)
    model.train()
    for epoch in range(epochs):
        start, history = time.perf_counter(), []
        whole_epoch = plan_epoch(len(samples), training.batch_size, training.seed, epoch)
        plan = list(itertools.islice(whole_epoch, steps - epoch * steps_per_epoch))
        loader = DataLoader(batches, batch_size=None, sampler=plan, num_workers=workers)
        for batch in track(loader, f"Epoch {epoch + 1}/{epochs}", len(plan)):
            history.append(_step(model, batch.to(device), optimizer, training))
            schedule.step()
        means = {name: sum(step[name] for step in history) / len(plan) for name in history[0]}
        yield EpochReport(epoch + 1, epochs, means, time.perf_counter() - start)


def _step(
    model: FasterRCNN, batch: Batch, optimizer: torch.optim.Optimizer, training: TrainingConfig
) -> dict[str, float]:
    losses = model(batch.images, batch.image_sizes, batch.targets, training.scheme == "joint")
    values = torch.stack(list(losses.values()))
    optimizer.zero_grad()
    values.sum().backward()
    norm = torch.nn.utils.clip_grad_norm_(
        model.parameters(), training.max_gradient_norm, foreach=True
    )
    if not torch.isfinite(values.sum() + norm):
        files = ", ".join(map(str, batch.files))
        raise FloatingPointError(
            f"the loss or its gradient is not finite on {files}; try a lower learning rate"
        )
    optimizer.step()
    return dict(zip(losses, values.tolist(), strict=True))


def _create_optimizer(model: FasterRCNN, training: TrainingConfig) -> torch.optim.Optimizer:
    trunk = set(model.backbone.trunk.parameters())
    trunk_rate = training.learning_rate * (training.trunk_rate_factor if training.pretrained else 1)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p in trunk], "lr": trunk_rate},
        {"params": [p for p in model.parameters() if p not in trunk]},
    ]
    return torch.optim.AdamW(
        groups, training.learning_rate, weight_decay=training.weight_decay, fused=True
    )


def _rate_factor(step: int, steps: int, warmup_fraction: float) -> float:
    warmup = min((step + 1) / max(warmup_fraction * steps, 1), 1)
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2
