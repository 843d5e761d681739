"""Drives CMakeLists.txt, which describes the whole native build."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):
    def run(self) -> None:
        package = (ROOT if self.inplace else Path(self.build_lib).resolve()) / "rcnn_ops"
        # The tools of an environment that is not activated are not on the path.
        search = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        environment = {**os.environ, "PATH": search}
        # A library left by an earlier build, say with CUDA, must not end up in this one.
        for stale in package.glob("lib/*"):
            stale.unlink()
        configure = [
            *("cmake", "--fresh", "-G", "Ninja", "-S", str(ROOT), "-B", self.build_temp),
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DRCNN_OPS_VERSION={self.distribution.get_version()}",
            f"-DRCNN_OPS_OUTPUT={package}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run(configure, check=True, env=environment)
        subprocess.run(["cmake", "--build", self.build_temp], check=True, env=environment)


setup(ext_modules=[Extension("rcnn_ops._build", [])], cmdclass={"build_ext": BuildWithCMake})
