"""A run from its start to its end: the checks, the folder, the first weights and the last."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import filelock
import torch

from rcnn_ops.data import Sample, Track, check_images, class_names, create_output_folder, untracked
from rcnn_ops.evaluation.metrics import check_scorable
from rcnn_ops.models import DetectorConfig, RegionModel, create_model, load_run, transfer_weights
from rcnn_ops.models.run_folder import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    RunDescription,
    read_description,
    write_description,
    write_tensors,
)
from rcnn_ops.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.history import EpochReport
from rcnn_ops.training.loop import Loop
from rcnn_ops.training.schemes import create_scheme
from rcnn_ops.training.team import join_team


def train(
    samples: Sequence[Sample],
    detector: DetectorConfig,
    training: TrainingConfig | None = None,
    *,
    validation: Sequence[Sample] = (),
    out: str | Path | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    track: Track = untracked,
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
) -> Path:
    """Trains a detector and returns its run folder: `out`, or a fresh one under `runs/`.

    With `resume`, a run in `out` goes on from its last checkpoint; it must have been started with
    the same samples and settings. Under `torchrun`, call it in every process. It seeds torch's
    global generator. On a CPU, equal arguments and threads give equal weights, resumed or not.

    Example::

        samples = read_dataset("VOC2007", split="trainval")
        run = train(samples, *configure(class_names(samples), epochs=4))
    """
    training, team = training or TrainingConfig(), join_team(device)
    track = track if team.leads else untracked
    if resume and out is None:
        raise ValueError("to resume, name the run's folder with --out")
    _check_classes(samples, validation, detector)
    if detector.has_svms:
        import sklearn  # noqa: F401  If it is missing, say so now and not after fine-tuning.
    data = {"images": len(samples), "labels_sha256": _digest(samples), "processes": team.size}
    description = RunDescription(detector, asdict(training), data)
    started = Path(out) if resume and out and is_run(out) else None
    if started:
        _check_unchanged(started, description)
        if (started / WEIGHTS_FILE).exists():
            (started / CHECKPOINT_FILE).unlink(missing_ok=True)
            return started
    check_images([*samples, *validation][team.rank :: team.size], track)
    goes_on = started is not None and (started / CHECKPOINT_FILE).exists()
    if len(set(team.gather(goes_on))) > 1:
        raise ValueError(f"to resume on several machines, each must see {out}")
    model = _create_model(detector, training, load_weights=not goes_on)
    scheme = create_scheme(training.scheme, model).to(team.device)
    with ExitStack() as cleanup:
        folder = started or Path()
        if team.leads:
            folder = started or create_output_folder(out, "train")
            cleanup.callback(_lock(folder).release)
            write_description(folder, description)
        folder = team.gather(folder)[0]
        loop = Loop(scheme, samples, validation, training, folder, team, track)
        for report in loop.run(Checkpoint.load(folder) if goes_on else None):
            on_epoch(report)
        if team.leads:
            loop.history.write_steps(folder)
            loop.history.write_plot(folder)
            write_tensors(folder / WEIGHTS_FILE, model.state_dict())  # marks the run as finished
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return team.gather(folder)[0]  # no process returns before the weights are there


def is_run(folder: str | Path) -> bool:
    return Path(folder, CONFIG_FILE).exists()


def _check_classes(
    samples: Sequence[Sample], validation: Sequence[Sample], detector: DetectorConfig
) -> None:
    if not samples:
        raise ValueError("there are no images to train on")
    if unknown := set(class_names(samples)) - set(detector.classes):
        raise ValueError(f"the data has classes that the detector lacks: {sorted(unknown)}")
    if validation:
        check_scorable(detector.classes, validation)


def _digest(samples: Sequence[Sample]) -> str:
    """Tells whether the labels have changed, wherever the data set has moved."""
    digest = hashlib.sha256()
    for one in samples:
        digest.update(ascii((one.file.name, one.labels)).encode())
        digest.update(one.boxes.tobytes() + one.ignored.tobytes())
    return digest.hexdigest()


def _check_unchanged(folder: Path, wanted: RunDescription) -> None:
    old, new = (
        {**asdict(detector), **training, **data}
        for detector, training, data in (read_description(folder), wanted)
    )
    if old.get("labels_sha256") != new["labels_sha256"]:
        raise ValueError(
            f"{folder} was started on other labels ({old.get('images', 'no')} images, now "
            f"{new['images']}); resume it with the same data and split"
        )
    # A setting that is newer than the run has its default, which keeps the old behaviour.
    if changed := [key for key in old if json.dumps(old[key]) != json.dumps(new.get(key))]:
        changes = "; ".join(f"{key} {old[key]}, not {new.get(key)}" for key in changed)
        raise ValueError(f"{folder} was started with {changes}")


def _create_model(
    detector: DetectorConfig, training: TrainingConfig, load_weights: bool
) -> RegionModel:
    torch.manual_seed(training.seed)
    from_imagenet = load_weights and training.pretrained and training.start_from is None
    model = create_model(detector, from_imagenet)
    if load_weights and training.start_from is not None:
        transfer_weights(load_run(training.start_from), model)
    if training.starts_trained and not from_imagenet:
        model.freeze_early_layers()
    return model


def _lock(folder: Path) -> filelock.BaseFileLock:
    """The system releases it when the process dies, so a killed run can be resumed at once."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(f"another process is training in {folder}") from None
    return lock
