"""The commands about the ops themselves: are they right on this machine, and how fast?"""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
from typer import Argument, Exit, Option

from rcnn_ops.cli import output

if TYPE_CHECKING:
    from rcnn_ops.testing import Outcome

Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. Default: cuda if available.")]
Json = Annotated[bool, Option("--json", help="Print nothing but one-line JSON objects.")]


def _open_device(name: str | None) -> torch.device:
    try:
        return torch.zeros(
            1, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend has its own
        raise ValueError(
            f"device {name!r} is not available: {str(error).splitlines()[0]}"
        ) from error


def _summarize(outcomes: Sequence["Outcome"]) -> str:
    if not all(outcome.passed for outcome in outcomes):
        return "FAILED"
    return f"{len(outcomes)} ok, {max(o.error for o in outcomes):.0e}" if outcomes else "-"


def check(device: Device = None, as_json: Json = False) -> None:
    """Check every op, dtype and derivative against plain torch and finite differences."""
    from rcnn_ops.testing import MODES, examples, selfcheck

    where, rows, failures = _open_device(device), [], []
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # torch's forward mode warns of itself
    everything = examples.all_examples()
    for example in output.track(everything, "Checking", len(everything)):
        outcomes = selfcheck.check_example(example, where)
        failures += [f"{example.name}, {o.mode}: {o.detail}" for o in outcomes if not o.passed]
        dtypes = [
            _summarize([o for o in outcomes if o.mode == dtype]) for dtype in selfcheck.DTYPES
        ]
        modes = _summarize([o for o in outcomes if o.mode in MODES])
        rows.append((example.name, *(cell.removeprefix("1 ok, ") for cell in dtypes), modes))
        for outcome in outcomes if as_json else ():
            error = min(outcome.error, torch.finfo(torch.float64).max)  # JSON has no infinity
            output.print_json({"op": example.name, **dataclasses.asdict(outcome), "error": error})
    if not as_json:
        output.print_table(("op", *selfcheck.DTYPES, "derivatives"), rows)
        print(f"\nFigures are the largest errors. Derivatives: {', '.join(MODES)}.")
        print("\n".join(failures) or f"All {len(rows)} checks passed on {where}.")
    if failures:
        raise Exit(1)


def bench(
    filter: Annotated[
        str, Argument(help="Part of a case's name. Default: every op; 'optimize' is slower.")
    ] = "",
    device: Device = None,
    seconds: Annotated[
        float, Option(min=0.01, max=600, help="The least time to spend on a case.")
    ] = 1.5,
    chart: Annotated[
        Path | None, Option(help="Also draw the speed-ups in this .png or .svg file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Race the ops against torchvision, and OpenVINO, ONNX Runtime and powerboxes if installed."""
    from rcnn_ops.benchmark import find_cases, race, report

    where, cases = _open_device(device), find_cases(filter)
    if where.type not in ("cpu", "cuda"):
        raise ValueError(f"there are kernels to time on cpu and cuda, got {device!r}")
    if chart and not (chart.parent.is_dir() and chart.suffix in (".png", ".svg", ".pdf")):
        raise ValueError(
            f"--chart must be a .png, .svg or .pdf in a folder that exists, got {chart}"
        )
    results = [race(case, where, seconds) for case in output.track(cases, "Timing", len(cases))]
    machine = report.describe_machine(where)
    if as_json:
        output.print_json({**machine, "results": [report.as_record(result) for result in results]})
    else:
        print(f"{machine['device']}, {machine['cpu_isa']}, {machine['threads']} threads")
        output.print_table(report.HEADERS, map(report.as_row, results))
    if chart:
        report.save_chart(results, machine, chart)
