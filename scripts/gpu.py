"""Builds, tests, sanitizes and benchmarks on a GPU, offline, and records what happened.

    python scripts/gpu.py                 every stage
    python scripts/gpu.py build test      some stages; each stops after 8 minutes

Each stage adds to benchmarks/results/cuda.json, and writes its log beside it.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
STAGE_SECONDS = 480

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
CLI = [sys.executable, "-m", "rcnn_ops.cli"]
NOT_CPU = "not (baseline or avx or neon or cuda_on_host)"


def _sanitized(tool: str) -> list[str]:
    # torch's caching allocator would hide stray accesses inside its large blocks.
    settings = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "RCNN_OPS_EXAMPLES=4"]
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # initcheck has to see torch's kernels too, or what they wrote would count as never written.
    ours = [] if tool == "initcheck" else ["--kernel-name", "kns=rcnn"]
    tests = "gpu and (twin or goes_on or chain) and not many_pixels"
    return [*settings, *sanitizer, *ours, *PYTEST, "tests/ops", "-k", tests]


STAGES = {
    "build": [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--no-deps",
        "--no-index",
        ".",
    ],
    "test": [*PYTEST, "tests/ops", "-k", NOT_CPU],
    "test-detector": [*PYTEST, "tests/detector", "tests/interop"],
    "check": [*CLI, "check", "--device", "cuda"],
    "memcheck": _sanitized("memcheck"),
    "racecheck": _sanitized("racecheck"),
    "initcheck": _sanitized("initcheck"),
    "bench": [*CLI, "bench", "--device", "cuda", "--json"],
    "bench-detectors": [*CLI, "bench", "FPN inference", "--device", "cuda", "--json"],
    "demo": [*CLI, "demo", "--device", "cuda"],
}


def describe_machine(commit: str | None) -> dict[str, Any]:
    import torch

    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU")
    asked = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
    )
    return {
        "card": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "commit": commit or asked.stdout.strip() or None,
    }


def run_stage(name: str, log: Path) -> dict[str, Any]:
    start = time.perf_counter()
    with log.open("w") as file:
        limited = ["timeout", "--kill-after=10", str(STAGE_SECONDS), *STAGES[name]]
        status = subprocess.run(limited, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT).returncode
    lines = log.read_text(errors="replace").splitlines()
    record: dict[str, Any] = {"passed": status == 0, "seconds": round(time.perf_counter() - start)}
    if status == 0 and "--json" in STAGES[name]:
        record["figures"] = json.loads(next(line for line in lines if line.startswith("{")))
    print(f"== {name}: exit status {status} after {record['seconds']} s", flush=True)
    print(*(line[:200] for line in lines[-30 if status else -2 :]), sep="\n", flush=True)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results")
    parser.add_argument("--commit", help="for a copy of the source without its git folder")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}")

    machine, path = describe_machine(options.commit), options.out / "cuda.json"
    options.out.mkdir(parents=True, exist_ok=True)
    earlier = json.loads(path.read_text()) if path.exists() else {}
    # Results of another card or commit must not pass for this one's.
    stages = earlier["stages"] if machine.items() <= earlier.items() else {}
    names = options.stages or list(STAGES)
    for name in names:
        stages[name] = run_stage(name, options.out / f"{name}.log")
        path.write_text(json.dumps({**machine, "stages": stages}, indent=1) + "\n")
        if name == "build" and not stages[name]["passed"]:
            sys.exit(1)
    sys.exit(not all(stages[name]["passed"] for name in names))


if __name__ == "__main__":
    main()
