"""Runs each op test on every backend: each ISA, the CUDA source on the host, and a GPU if any."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import rcnn_ops
from rcnn_ops import _backend

ROOT = Path(__file__).parents[2]
ORDERS = ("forward", "reversed", "random")
BACKENDS = [
    *rcnn_ops.build_info()["cpu_isas"],
    *(f"cuda_on_host_{order}" for order in ORDERS),
    *(["gpu"] if torch.cuda.is_available() else []),
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RCNN_OPS_EXAMPLES", 25)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def library_of():
    """Finds a backend's library. The host build of the CUDA source is made when first wanted."""
    # RCNN_OPS_TEST_BUILD names a CMake build that is ready, such as one with sanitizers.
    ready = os.environ.get("RCNN_OPS_TEST_BUILD")
    build = Path(ready or ROOT / "build" / "cuda_on_host")
    built = [bool(ready)]

    def find(name):
        installed = _backend.library_path(name)
        if name != "cuda_on_host":
            own = build / "lib" / installed.name
            return own if ready and own.exists() else installed
        if not built[0]:
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            options = [
                "-DRCNN_OPS_CUDA=OFF",
                "-DRCNN_OPS_CUDA_ON_HOST=ON",
                f"-DPython_EXECUTABLE={sys.executable}",
            ]
            for command in (
                ["--fresh", "-GNinja", "-S", ROOT, "-B", build, *options],
                ["--build", build, "-t", name],
            ):
                subprocess.run(["cmake", *command], check=True, env={**os.environ, "PATH": path})
            built[0] = True
        return build / installed.name

    return find


@pytest.fixture(params=BACKENDS)
def device(request, library_of):
    """The device to put tensors on, with the backend under test serving it."""
    if request.param == "gpu":
        yield torch.device("cuda")
    elif request.param.startswith("cuda_on_host"):
        with _backend.cpu_kernels_from(library_of("cuda_on_host")) as library:
            library.rcnn_ops_set_thread_order(ORDERS.index(request.param.rsplit("_", 1)[1]))
            yield torch.device("cpu")
    else:
        with _backend.cpu_kernels_from(library_of(f"cpu_{request.param}")):
            yield torch.device("cpu")


@pytest.fixture
def runs_cuda_source(request, device):
    return request.node.callspec.params["device"] not in rcnn_ops.build_info()["cpu_isas"]


@pytest.fixture(scope="session")
def tv():
    return pytest.importorskip("torchvision.ops")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
