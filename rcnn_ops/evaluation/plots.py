"""Scores as charts. A file's suffix picks its format."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rcnn_ops.data import write_atomically
from rcnn_ops.evaluation.metrics import Metrics
from rcnn_ops.evaluation.recall import Recall

_MOST_PANELS = 120
_STYLE: Any = {
    "axes.grid": True,
    "grid.alpha": 0.3,
    # A class's name is no formula, and in an SVG it is left to the viewer's fonts.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
}


@contextmanager
def chart(path: str | Path, width: float, height: float) -> Iterator[Figure]:
    """A figure, in inches, that is saved when the block ends."""
    path, content = Path(path), io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(content, format=path.suffix[1:])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def plot_precision_recall(metrics: Metrics, path: str | Path) -> None:
    """A panel for each class, or for the 120 that have the most objects."""
    curves = metrics.curves
    names = sorted(sorted(curves, key=lambda name: -curves[name].objects)[:_MOST_PANELS])
    columns = min(len(names), math.ceil(math.sqrt(2 * len(names))))
    rows = math.ceil(len(names) / columns)
    with chart(path, 0.6 + 2.6 * columns, 0.6 + 2.4 * rows) as figure:
        for number, name in enumerate(names, start=1):
            axes, curve = figure.add_subplot(rows, columns, number), curves[name]
            # From recall 0, so that a single detection draws a line.
            axes.plot(
                [0, *curve.recall], [*(curve.precision[:1].tolist() or [0]), *curve.precision]
            )
            axes.set(xlim=(0, 1.02), ylim=(0, 1.03))
            axes.set_title(f"{name}: AP {curve.area_ap:.3f}", fontsize=10)
        figure.supxlabel("recall at IoU 0.5", fontsize=11)
        figure.supylabel("precision", fontsize=11)


def plot_proposal_recall(recall: Recall, path: str | Path) -> None:
    with chart(path, 6, 4.2) as figure:
        axes = figure.add_subplot(xlabel="IoU", ylabel="recall", xlim=(0.5, 1), ylim=(0, 1.02))
        for count, by_iou in recall.items():
            axes.plot(list(by_iou), list(by_iou.values()), marker=".", label=str(count))
        axes.legend(title="proposals")
