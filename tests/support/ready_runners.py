"""Builds the stand-in for ExecuTorch's two runners."""

import contextlib
import hashlib
from pathlib import Path

import toy_build

SOURCE = Path(__file__).with_name("ready_runner.cpp")
LIBRARIES = ["-lexecutorch_etdump", "-lexecutorch_kernels_optimized", "-lexecutorch_backend_xnnpack", "-lexecutorch"]


def built(name):
    version = f"-DSOURCE_{hashlib.sha256(SOURCE.read_bytes()).hexdigest()}"  # so that a change builds it anew
    program = toy_build.compiled("ready_runner", [version, "-w", SOURCE, "-Wl,--no-as-needed", *LIBRARIES])
    with contextlib.suppress(FileExistsError):
        program.with_name(name).symlink_to(program.name)
    return program.with_name(name)
