"""The cases of `rcnn-ops bench` under pytest-benchmark: a group for each, a row for each library.

pytest benchmarks -k "nms and not aerial"
"""

from functools import lru_cache

import pytest
import torch

from rcnn_ops.benchmark import CASES
from rcnn_ops.benchmark.race import OURS, agrees, contestants, synchronized

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


@lru_cache(maxsize=1)
def prepared(name, device):
    job = next(case for case in CASES if case.name == name).prepare(device)
    return job, contestants(job, device)


@pytest.mark.parametrize("library", [OURS, "baseline", "OpenVINO", "ONNX Runtime", "powerboxes"])
@pytest.mark.parametrize("name", [case.name for case in CASES])
@pytest.mark.parametrize("device", [*map(torch.device, DEVICES)], ids=DEVICES)
def test_speed(benchmark, device, name, library):
    job, calls = prepared(name, device)
    library = job.baseline_name if library == "baseline" else library
    if library not in calls:
        pytest.skip(f"{library} is not installed, or has no such op")
    assert agrees(job, library, calls[library])
    benchmark.group, benchmark.name = f"{name} ({device})", library
    benchmark(synchronized(calls[library], device))
