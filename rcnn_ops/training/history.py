"""What a run has done so far, and the files that show it."""

import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from rcnn_ops.data import write_atomically
from rcnn_ops.evaluation.plots import chart

METRICS_FILE = "metrics.jsonl"
STEPS_FILE = "steps.csv"
PLOT_FILE = "loss.png"

_PLOTTED_POINTS = 150


@dataclass(frozen=True)
class EpochReport:
    stage: str
    epoch: int  # from 1, through all stages
    epochs: int
    step: int  # how many have been taken
    losses: dict[str, float]  # means over the epoch
    seconds: float  # without validation
    val_ap50: float | None  # VOC's area AP


@dataclass
class History:
    steps: int  # of the whole run
    step: int = 0  # how many have been taken
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # a value a step, or NaN
    reports: list[EpochReport] = field(default_factory=list)

    def add_step(self, losses: dict[str, float], learning_rate: float, seconds: float) -> None:
        for name, value in {"learning_rate": learning_rate, "seconds": seconds, **losses}.items():
            if name not in self.columns:
                self.columns[name] = np.full(self.steps, np.nan)
            self.columns[name][self.step] = value
        self.step += 1

    def add_epoch(self, stage: str, epochs: int, val_ap50: float | None) -> EpochReport:
        own = slice(self.reports[-1].step if self.reports else 0, self.step)
        means = {name: float(values[own].mean()) for name, values in self._losses().items()}
        losses = {name: mean for name, mean in means.items() if not np.isnan(mean)}
        seconds, epoch = float(self.columns["seconds"][own].sum()), len(self.reports) + 1
        self.reports.append(EpochReport(stage, epoch, epochs, self.step, losses, seconds, val_ap50))
        return self.reports[-1]

    def write_metrics(self, folder: Path) -> None:
        lines = "".join(json.dumps(asdict(report)) + "\n" for report in self.reports)
        write_atomically(folder / METRICS_FILE, lines.encode())

    def write_steps(self, folder: Path) -> None:
        names, text = sorted(self.columns), io.BytesIO()
        table = np.column_stack([np.arange(self.steps) + 1, *map(self.columns.__getitem__, names)])
        header, formats = ",".join(["step", *names]), ["%d"] + ["%.6g"] * len(names)
        np.savetxt(text, table[: self.step], formats, ",", header=header, comments="")
        write_atomically(folder / STEPS_FILE, text.getvalue().replace(b"nan", b""))

    def write_plot(self, folder: Path) -> None:
        scored = [(r.step, r.val_ap50) for r in self.reports if r.val_ap50 is not None]
        window = max(self.step // _PLOTTED_POINTS, 1)

        def smooth(values: np.ndarray) -> np.ndarray:
            return values[: self.step - self.step % window].reshape(-1, window).mean(1)

        with chart(folder / PLOT_FILE, 7, 6 if scored else 4.2) as figure:
            panels = figure.subplots(1 + bool(scored), sharex=True, squeeze=False)[:, 0]
            for name, values in sorted(self._losses().items()):
                panels[0].plot(smooth(np.arange(self.step) + 1), smooth(values), label=name)
            panels[0].set(ylabel="loss", ylim=(0, None))
            panels[0].legend()
            if scored:
                panels[1].plot(*zip(*scored, strict=True), "k.-")
                panels[1].set(ylabel="validation AP50", ylim=(0, 1.02))
            panels[-1].set_xlabel("step")

    def _losses(self) -> dict[str, np.ndarray]:
        return {k: v for k, v in self.columns.items() if k not in ("learning_rate", "seconds")}
