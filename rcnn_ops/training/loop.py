"""The training loop: through a scheme's stages, epochs and steps, from wherever it stopped."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from rcnn_ops.data import Sample, Track
from rcnn_ops.evaluation import detect_all, voc_ap50
from rcnn_ops.models import Detector, ProposalSearch
from rcnn_ops.models.svm_model import SvmModel
from rcnn_ops.training.batches import Batch, Batches, Draw, plan_epoch
from rcnn_ops.training.checkpoint import Checkpoint
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.history import EpochReport, History
from rcnn_ops.training.optimizer import Optimizer, rate_at
from rcnn_ops.training.schemes import Scheme, Stage
from rcnn_ops.training.team import Team

CHECKPOINT_SECONDS = 600  # within a long epoch
WORK_PER_SAVE = 20  # short epochs skip their checkpoint until they took this many times its cost


class Epoch(NamedTuple):
    stage: Stage
    stage_steps: range  # steps are numbered through the whole run
    steps: range


def plan_run(
    stages: Sequence[Stage], steps_per_epoch: int, training: TrainingConfig
) -> list[Epoch]:
    length, epochs, first = training.steps or training.epochs * steps_per_epoch, [], 0
    for stage in stages:
        steps = range(first, first + math.ceil(stage.length * length))
        starts = range(0, len(steps), steps_per_epoch)
        epochs += [Epoch(stage, steps, steps[start : start + steps_per_epoch]) for start in starts]
        first = steps.stop
    return epochs


class Loop:
    def __init__(
        self,
        scheme: Scheme,
        samples: Sequence[Sample],
        validation: Sequence[Sample],
        training: TrainingConfig,
        folder: Path,
        team: Team,
        track: Track,
    ) -> None:
        self.scheme, self.samples, self.validation = scheme, samples, validation
        self.training, self.folder, self.team, self.track = training, folder, team, track
        steps_per_epoch = math.ceil(len(samples) / (training.batch_size * team.size))
        self.epochs = plan_run(scheme.stages(), steps_per_epoch, training)
        self.history = History(self.epochs[-1].steps.stop)
        self.search = ProposalSearch(scheme.model.config)
        self.batches = Batches(samples, scheme.model.config, self.search)
        self.saved_at, self.save_seconds = time.monotonic(), 0.0

    def run(self, checkpoint: Checkpoint | None) -> Iterator[EpochReport]:
        """Trains to the end, and yields each epoch's report once its files are written."""
        if checkpoint is not None:
            self.scheme.load_state_dict(checkpoint.weights)
            self.history = checkpoint.history
        remaining = self.epochs[len(self.history.reports) :]
        for stage, epochs in itertools.groupby(remaining, lambda epoch: epoch.stage):
            optimizer = Optimizer(self.scheme, self.training, self.team.device)
            if checkpoint is not None and checkpoint.stage == stage.name:
                optimizer.load_state_dict(checkpoint.optimizer)
            checkpoint, shared = None, self.team.share(self.scheme)
            for epoch in epochs:
                self._train_epoch(epoch, shared, optimizer)
                is_last = epoch is self.epochs[-1]
                if is_last and isinstance(self.scheme.model, SvmModel):
                    self._save(stage, optimizer, after=0)
                    self._fit_head(self.scheme.model)
                can_detect = stage.can_detect or is_last
                score = self._validate() if self.validation and can_detect else None
                report = self.history.add_epoch(stage.name, len(self.epochs), score)
                if not is_last:
                    self._save(stage, optimizer, after=WORK_PER_SAVE * self.save_seconds)
                if self.team.leads:
                    self.history.write_metrics(self.folder)
                    yield report

    def _train_epoch(self, epoch: Epoch, shared: nn.Module, optimizer: Optimizer) -> None:
        history, team, number = self.history, self.team, len(self.history.reports)
        plan = plan_epoch(len(self.samples), self.training, number, team.rank, team.size)
        plan = plan[history.step - epoch.steps.start : len(epoch.steps)]
        # On a CPU the network needs every core itself.
        workers = 0 if team.device.type == "cpu" else min(max(torch.get_num_threads(), 2), 8)
        loader = DataLoader(self.batches, batch_size=None, sampler=plan, num_workers=workers)
        shared.train()
        start = time.perf_counter()
        self._search(self.samples[draw.sample] for draws in plan for draw in draws)
        for batch in self.track(loader, f"Epoch {number + 1}/{len(self.epochs)}", len(plan)):
            rate = rate_at(
                epoch.stage_steps.index(history.step), len(epoch.stage_steps), self.training
            )
            losses = self._step(epoch.stage, batch.to(team.device), shared, optimizer, rate)
            history.add_step(losses, rate, time.perf_counter() - start)
            self._save(epoch.stage, optimizer, after=CHECKPOINT_SECONDS)
            start = time.perf_counter()

    def _step(
        self, stage: Stage, batch: Batch, shared: nn.Module, optimizer: Optimizer, rate: float
    ) -> dict[str, float]:
        seed = np.random.SeedSequence([self.training.seed, self.history.step, self.team.rank])
        torch.manual_seed(seed.generate_state(1)[0])
        searched = [] if batch.proposals is None else [batch.proposals]
        with optimizer.autocast:
            losses = shared(stage, batch.images, batch.image_sizes, *searched, batch.targets)
        values = torch.stack([loss.float() for loss in losses.values()])
        if not (values.isfinite().all() and optimizer.step(values.sum(), rate)):
            raise FloatingPointError(
                f"the loss or its gradient is not finite at step {self.history.step + 1}, on "
                f"{', '.join(map(str, batch.files))}; try a lower learning rate"
            )
        return dict(zip(losses, self.team.mean(values).tolist(), strict=True))

    def _search(self, own: Iterable[Sample]) -> None:
        """Each image is searched once, by the process that needs it first."""
        if self.scheme.model.config.searches:
            new = self.search.search_files((sample.file for sample in own), self.track)
            for found in self.team.gather(new):
                self.search.known |= found

    def _fit_head(self, model: SvmModel) -> None:
        """On the images that fine-tuning saw, so that a short run stays short."""
        from rcnn_ops.training.fitting import fit_head

        start, team = time.perf_counter(), self.team
        order = plan_epoch(len(self.samples), self.training, epoch=0)
        seen = [draw.sample for draws in order[: self.history.steps * team.size] for draw in draws]
        self._search(self.samples[index] for index in seen[team.rank :: team.size])
        # Every process fits its own copy: one that only waited would time out.
        batches = (self.batches[[Draw(index)]].to(team.device) for index in seen)
        fit_head(model, batches, len(seen), self.training, self.folder, self.track)
        self.history.columns["seconds"][-1] += time.perf_counter() - start

    def _validate(self) -> float:
        team = self.team
        shares = [self.validation[rank :: team.size] for rank in range(team.size)]
        self._search(shares[team.rank])
        found = team.gather(
            detect_all(Detector(self.scheme.model, self.search), shares[team.rank], self.track)
        )
        return voc_ap50([*itertools.chain(*shares)], [*itertools.chain(*found)])

    def _save(self, stage: Stage, optimizer: Optimizer, after: float) -> None:
        """Writes a checkpoint and the logs, if the last ones are `after` seconds old."""
        start, history = time.monotonic(), self.history
        if not self.team.leads or start - self.saved_at < after:
            return
        state = Checkpoint(self.scheme.state_dict(), optimizer.state_dict(), stage.name, history)
        state.save(self.folder)
        history.write_steps(self.folder)
        history.write_plot(self.folder)
        self.saved_at = time.monotonic()
        self.save_seconds = self.saved_at - start
