"""Checks that the contestants agree, then times them in turn."""

import ctypes
import platform
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rcnn_ops.benchmark.job import Call, Case, Job

OURS, FLOOR = "ours", "floor"
BURST_SECONDS = 0.05
MIN_ROUNDS = 3


@dataclass
class Result:
    case: str
    target: float | None
    baseline: str
    milliseconds: dict[str, float]  # medians, by contestant
    peak_megabytes: dict[str, float]
    disagreeing: list[str]  # peers whose result differs; they are timed all the same

    @property
    def speedup(self) -> float:
        return self.milliseconds[self.baseline] / self.milliseconds[OURS]

    @property
    def fastest_peer(self) -> str | None:
        peers = set(self.milliseconds) - {OURS, FLOOR, self.baseline}
        return min(peers, key=self.milliseconds.__getitem__, default=None)


def contestants(job: Job, device: torch.device) -> dict[str, Call]:
    """Ours, the baseline, and the peers that are installed."""
    calls = {OURS: job.ours, job.baseline_name: job.baseline}
    for name, set_up in job.peers.items() if device.type == "cpu" else ():
        try:
            calls[name] = set_up()
        except ImportError:
            continue
    return calls


def agrees(job: Job, name: str, call: Call) -> bool:
    """Whether a contestant's result is ours, within rounding."""
    if (tolerance := job.tolerance) is None:
        return True

    def tensors(who: str, result: Any) -> list[Tensor]:
        common = job.translate[who](result) if who in job.translate else result
        return [torch.as_tensor(leaf).detach() for leaf in tree_leaves(common)]

    def close(a: Tensor, b: Tensor) -> bool:
        limit = (
            tolerance * max(float(a.abs().max()), 1) if a.is_floating_point() and a.numel() else 0
        )
        return a.shape == b.shape and bool(((a - b).abs() <= limit).all())

    return all(
        close(a, b) for a, b in zip(tensors(OURS, job.ours()), tensors(name, call()), strict=True)
    )


def _floor(job: Job, device: torch.device) -> Call:
    """Reads the input and writes a fresh result, with torch's own kernels."""
    reads = [tensor.detach() for tensor in job.reads]
    sizes = [tensor.nbytes // 4 for tensor in tree_leaves(job.ours())]

    def fresh(size: int) -> Tensor:
        # NumPy asks for huge pages, as we do.
        return (
            torch.from_numpy(np.empty(size, np.float32))
            if device.type == "cpu"
            else torch.empty(size, device=device)
        )

    return lambda: ([tensor.sum() for tensor in reads], [fresh(size).fill_(1) for size in sizes])


def synchronized(call: Call, device: torch.device) -> Call:
    def call_and_wait() -> None:
        call()
        torch.cuda.synchronize(device)

    return call_and_wait if device.type == "cuda" else call


def median_milliseconds(calls: dict[str, Call], seconds: float) -> dict[str, float]:
    """Short bursts in turn, so that a change in the machine's speed reaches all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        for name, call in calls.items():
            stop = (now := time.perf_counter()) + min(BURST_SECONDS, seconds / 10)
            while now < stop:
                start = time.perf_counter()
                call()
                samples[name].append((now := time.perf_counter()) - start)
        rounds += 1
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def peak_megabytes(call: Call, device: torch.device) -> float | None:
    """How far one call raises the memory in use, its result included. Needs glibc on the CPU."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    if platform.libc_ver()[0] != "glibc":
        return None

    def high_water() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = high_water()
    call()
    return (high_water() - before) * 1024 / 1e6


def race(case: Case, device: torch.device, seconds: float = 1.5) -> Result:
    job = case.prepare(device)
    calls = contestants(job, device)
    disagreeing = [
        name for name, call in calls.items() if name != OURS and not agrees(job, name, call)
    ]
    if job.baseline_name in disagreeing:
        raise FloatingPointError(f"{case.name}: our result is not that of {job.baseline_name}")
    if job.reads:
        calls[FLOOR] = _floor(job, device)
    times = median_milliseconds(
        {name: synchronized(c, device) for name, c in calls.items()}, seconds
    )
    peaks = {name: peak_megabytes(calls[name], device) for name in (OURS, job.baseline_name)}
    target = case.cpu_target if device.type == "cpu" else case.gpu_target
    measured = {name: peak for name, peak in peaks.items() if peak is not None}
    return Result(case.name, target, job.baseline_name, times, measured, disagreeing)
