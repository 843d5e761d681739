"""What the commands print. Results go to standard output, progress to standard error."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

if TYPE_CHECKING:
    from rcnn_ops.data import Detections, Sample
    from rcnn_ops.evaluation import Metrics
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
    print(f"Epoch {report.epoch}/{report.epochs}: {loss}, {report.seconds:.0f} s", flush=True)


def print_metrics(metrics: "Metrics") -> None:
    rows = [(name, one.ap, one.ap50, one.voc07_ap) for name, one in metrics.classes.items()]
    rows.append(("(mean)", metrics.ap, metrics.ap50, metrics.voc07_map))
    print_table(
        ("class", "AP", "AP50", "VOC07 AP"),
        [(name, *(f"{value:.3f}" for value in values)) for name, *values in rows],
    )


def print_samples(samples: Sequence["Sample"]) -> None:
    flags = Counter(
        (label, bool(difficult))
        for sample in samples
        for label, difficult in zip(sample.labels, sample.difficult, strict=True)
    )
    empty = sum(not sample.labels for sample in samples)
    print(f"{len(samples)} images ({empty} without objects), {flags.total()} objects")
    print_table(
        ("class", "objects", "difficult"),
        [
            (name, str(flags[name, False] + flags[name, True]), str(flags[name, True]))
            for name in sorted({name for name, _ in flags})
        ],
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
