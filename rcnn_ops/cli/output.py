"""What the commands print. Results go to standard output, progress to standard error."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

if TYPE_CHECKING:
    from rcnn_ops.data import Dataset, Detections
    from rcnn_ops.evaluation import Metrics, Recall
    from rcnn_ops.training import EpochReport

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int, /) -> Iterable[T]:
    """Shows a progress bar while the items are consumed, if standard error is a terminal."""
    console = Console(stderr=True)
    columns = TextColumn(description), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=Console().is_terminal,
    ) as progress:
        yield from progress.track(items, total)


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def print_epoch(report: "EpochReport") -> None:
    parts = ", ".join(f"{name} {value:.3f}" for name, value in report.losses.items())
    loss = f"loss {sum(report.losses.values()):.3f} ({parts})"
    score = "" if report.val_ap50 is None else f", validation AP50 {report.val_ap50:.3f}"
    epoch = f"Epoch {report.epoch}/{report.epochs}"
    print(f"{epoch}: {loss}, {report.seconds:.0f} s{score}", flush=True)


def print_metrics(metrics: "Metrics", recall: "Recall | None" = None) -> None:
    rows = [(name, *astuple(one)) for name, one in metrics.classes.items()]
    means = metrics.ap, metrics.ap50, metrics.ap75, metrics.voc07_map, metrics.voc12_map
    rows.append(("(all)", sum(one.objects for one in metrics.classes.values()), *means))
    print_table(
        ("class", "objects", "AP", "AP50", "AP75", "VOC 11-point", "VOC area"),
        [(name, str(count), *(f"{v:.3f}" for v in values)) for name, count, *values in rows],
    )
    if recall is not None:
        ious = (0.5, 0.6, 0.7, 0.8, 0.9)
        print("\nRecall of the proposals")
        print_table(
            ("proposals", *(f"IoU {iou}" for iou in ious)),
            [(str(count), *(f"{own[iou]:.3f}" for iou in ious)) for count, own in recall.items()],
        )


def print_dataset(dataset: "Dataset") -> None:
    objects = Counter(label for one in dataset for label in one.labels)
    difficult = Counter(label for one in dataset for label in compress(one.labels, one.difficult))
    crowds = Counter(label for one in dataset for label in compress(one.labels, one.crowd))
    images = f"{len(dataset)} images ({sum(not one.labels for one in dataset)} without objects)"
    print(f"{dataset.format}: {images}, {objects.total()} objects in {len(objects)} classes")
    print_table(
        ("class", "objects", "difficult", "crowd"),
        [(name, *(str(n[name]) for n in (objects, difficult, crowds))) for name in sorted(objects)],
    )


def print_detections(file: Path, detections: "Detections", picture: Path | None) -> None:
    counts = ", ".join(f"{n} {name}" for name, n in Counter(detections.labels).most_common())
    print(f"{file}: {counts or 'nothing found'} -> {picture}", flush=True)


def print_build(info: dict[str, Any]) -> None:
    print(f"rcnn-ops  {info['version']}")
    print(f"torch     {info['torch']}")
    print(f"CPU ISA   {info['cpu_isa']} (this machine runs {', '.join(info['cpu_isas'])})")
    print(f"threads   {info['threads']}")
    print(f"CUDA      {', '.join(map(str, info['cuda_architectures'])) or 'not built'}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    # Class names are the user's text: `[red]` and `:cat:` mean nothing.
    width = None if Console().is_terminal else 10_000  # a pipe has no width to fold at
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
