"""A benchmark's results as a table, as JSON and as a chart."""

import dataclasses
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import rcnn_ops
from rcnn_ops.benchmark.race import FLOOR, OURS, Result

HEADERS = (
    "case",
    "ours ms",
    "baseline ms",
    "speed-up",
    "target",
    "fastest peer",
    "over it",
    "floor ms",
    "ours MB",
    "baseline MB",
)
PACKAGES = ("torch", "torchvision", "openvino", "onnxruntime", "powerboxes")


def describe_machine(device: torch.device) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = names[0] if names else platform.processor()
    installed = {dist.name.lower(): dist.version for dist in metadata.distributions()}
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        **rcnn_ops.build_info(),
        "packages": {name: installed[name] for name in PACKAGES if name in installed},
    }


def as_record(result: Result) -> dict[str, Any]:
    return {**dataclasses.asdict(result), "speedup": result.speedup}


def _figure(value: float | None, unit: str = "") -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):g}{unit}"


def as_row(result: Result) -> tuple[str, ...]:
    times, peer = result.milliseconds, result.fastest_peer
    peaks = (result.peak_megabytes.get(name) for name in (OURS, result.baseline))
    return (
        result.case + ("" if result.baseline == "torchvision" else f" (against {result.baseline})"),
        _figure(times[OURS]),
        _figure(times[result.baseline]),
        _figure(result.speedup, "x"),
        _figure(result.target, "x"),
        f"{peer}{' (differs)' if peer in result.disagreeing else ''}" if peer else "",
        _figure(times[peer] / times[OURS], "x") if peer else "",
        _figure(times.get(FLOOR)),
        *("" if peak is None else f"{peak:.1f}" for peak in peaks),
    )


def save_chart(results: Sequence[Result], machine: dict[str, Any], path: Path) -> None:
    """Speed-ups over torchvision. The path's suffix decides the format."""
    from matplotlib.figure import Figure

    shown = [result for result in results if result.baseline == "torchvision"]
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(shown)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [r.case for r in shown],
        [r.speedup - 1 for r in shown],
        left=1,
        color="#2a6fb0",
        label="rcnn-ops",
    )
    axes.bar_label(bars, [_figure(r.speedup, "x") for r in shown], padding=3, fontsize=8)
    peers = [
        (r.milliseconds[r.baseline] / r.milliseconds[r.fastest_peer], row)
        for row, r in enumerate(shown)
        if r.fastest_peer
    ]
    if peers:
        axes.plot(
            *zip(*peers, strict=True),
            "D",
            color="#e8a33d",
            markersize=5,
            label="fastest other library",
        )
    axes.set(xscale="log", xlabel="times as fast as torchvision", ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(
        f"{machine['device']}, {machine['cpu_isa']}, {machine['threads']} threads", fontsize=10
    )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
