"""Loads the native libraries: one for this processor, and one for CUDA if torch has it."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

if torch.__version__ < "2.10.0.dev0":
    raise ImportError(
        f"rcnn-ops needs torch 2.10 or newer, found {torch.__version__}: pip install -U torch"
    )

try:
    import rcnn_ops._build as _build
except ModuleNotFoundError as error:
    raise ImportError(
        f"the rcnn_ops in {Path(__file__).parent} has not been built: run `pip install .` first"
    ) from error


def library_path(name: str) -> Path:
    return Path(_build.__file__).parent / "lib" / f"{name}{_build.library_suffix}"


def _choose_isa() -> str:
    usable = _build.cpu_isas()
    chosen = os.environ.get("RCNN_OPS_CPU_ISA") or usable[-1]
    if chosen not in usable:
        raise ImportError(
            f"RCNN_OPS_CPU_ISA must be one of {', '.join(usable)} on this machine, got {chosen!r}"
        )
    return chosen


_isa = _choose_isa()
_cpu = ctypes.CDLL(str(library_path(f"cpu_{_isa}")))
_cpu.rcnn_ops_define()
_cpu.rcnn_ops_attach(b"CPU")

HAS_CUDA = bool(_build.cuda_architectures and torch.version.cuda)
if HAS_CUDA:
    ctypes.CDLL(str(library_path("cuda"))).rcnn_ops_attach(b"CUDA")


@contextmanager
def cpu_kernels_from(path: Path) -> Iterator[ctypes.CDLL]:
    """Serves CPU tensors from another backend library for a while. Not thread-safe."""
    library = ctypes.CDLL(str(path))
    _cpu.rcnn_ops_detach()
    library.rcnn_ops_attach(b"CPU")
    try:
        yield library
    finally:
        library.rcnn_ops_detach()
        _cpu.rcnn_ops_attach(b"CPU")


def build_info() -> dict[str, Any]:
    """What was built and what is in use.

    Keys: `version`; `cpu_isa`, the instruction set in use; `cpu_isas`, those that this machine can
    run; `threads`; and `cuda_architectures`, which is empty in a build without CUDA.
    """
    return {
        "version": _build.version,
        "cpu_isa": _isa,
        "cpu_isas": _build.cpu_isas(),
        "threads": torch.get_num_threads(),
        "cuda_architectures": _build.cuda_architectures.split(),
    }
