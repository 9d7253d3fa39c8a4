"""Compiles the toy backend's C++ against the installed ExecuTorch wheel, once for each source and wheel."""

import hashlib
import os
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

from pytest_etdebug import CommandRunner

HERE = Path(__file__).parent
WHEEL = distribution("executorch")
EXECUTORCH = Path(WHEEL.locate_file("executorch"))
FLAGS = [
    "-std=c++17",
    "-DC10_USING_CUSTOM_GENERATED_MACROS",
    "-DET_EVENT_TRACER_ENABLED",  # without it the delegate logs nothing, silently
    f"-I{EXECUTORCH}/include",
    f"-I{EXECUTORCH}/include/executorch/runtime/core/portable_type/c10",
    f"-L{EXECUTORCH}/lib",
    f"-Wl,-rpath,{EXECUTORCH}/lib",
]


def delegate_library():
    return compiled("libtoy.so", ["-shared", "-fPIC", HERE / "delegate.cpp", "-lexecutorch"])


def standalone_runner():
    # Kernels and backends register themselves, so nothing refers to them and the linker would drop them.
    libraries = ["-Wl,--no-as-needed", delegate_library(), "-lexecutorch_etdump", "-lexecutorch_kernels_optimized"]
    program = compiled("runner", [HERE / "runner.cpp", *libraries, "-lexecutorch"])
    arguments = ["{pte}", "{method}", "{inputs}", "{etdump}", "{debug_buffer}", "{debug_buffer_size}"]
    return CommandRunner([program, *arguments], backends=["ToyBackend"])


def compiled(name, arguments):
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the toy backend needs a C++ compiler")
    if not (EXECUTORCH / "lib" / "libexecutorch.so").exists():
        pytest.skip(f"the wheel of executorch {WHEEL.version} has no libexecutorch.so to link against")
    command = [compiler, *FLAGS, *map(str, arguments)]
    sources = [path.read_text() for path in sorted(HERE.glob("*.cpp"))]
    target = HERE / "build" / hashlib.sha256(repr([WHEEL.version, command, sources]).encode()).hexdigest()[:12] / name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f"{name}.{os.getpid()}")  # several pytest-xdist workers may build at once
        subprocess.run([*command, "-o", unfinished], check=True)
        unfinished.replace(target)
    return target
