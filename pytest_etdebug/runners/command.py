"""Runs a program through the user's command."""

import re
import shutil
from collections.abc import Iterator

import torch

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.case import CommandRunner, FailureKind, Settings, takes
from pytest_etdebug.runners.jobs import Job, Refusal, RunFailure, lacks
from pytest_etdebug.runners.processes import Exit, run_command

_SCALAR_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def check_ready(runner: CommandRunner) -> None:
    if shutil.which(str(runner.argv[0])) is None:
        raise Refusal(f"the runner's command {runner.argv[0]!r} is not found, or is not executable")


def run(job: Job, runner: CommandRunner, settings: Settings) -> Exit:
    if runner.backends is not None and (missing := [name for name in job.backends if name not in runner.backends]):
        what = f"the backend {some(missing)}; it has {some(runner.backends) or 'none'}"
        raise lacks("the runner's command", what, "give a CommandRunner that has it")
    argv, timeout = list(_filled(runner, job)), runner.timeout or settings.timeout
    try:
        ended = run_command(argv, job.file("log"), timeout)
    except OSError as error:
        raise RunFailure("failed", f"the command {argv[0]} can't be started: {error.strerror}") from error
    if failure := ended.failure(timeout):
        # Through a shell, adb or ssh, a crash arrives as an exit status.
        kind: FailureKind = "timed out" if ended.code is None else "crashed"
        raise RunFailure(kind, f"the command {argv[0]} {failure}{ended.last_words}")
    return ended


def _filled(runner: CommandRunner, job: Job) -> Iterator[str]:
    inputs = _write_raw_inputs(job) if takes(runner, "inputs") or takes(runner, "input") else []
    values = {
        "pte": job.pte,
        "bpte": _write_bundled_program(job) if takes(runner, "bpte") else "",
        "ptd": job.weights or "",
        "inputs": ",".join(inputs),
        "etdump": job.file("etdump"),
        "debug_buffer": job.file("debug.bin"),
        "debug_buffer_size": job.debug_buffer_size,
        "method": job.method,
    }
    words = [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), str(word)) for word in runner.argv]
    for position, word in enumerate(words):
        is_flag = word.startswith("-") and "{input}" not in word and words[position + 1 : position + 2] == ["{input}"]
        if word == "{input}" and position and words[position - 1].startswith("-"):
            yield from (part for path in inputs for part in (words[position - 1], path))
        elif "{input}" in word:
            yield from (word.replace("{input}", path) for path in inputs)
        elif not is_flag:
            yield word


def _write_bundled_program(job: Job) -> str:
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer

    try:
        bundled = BundledProgram(job.manager, [MethodTestSuite(job.method, [MethodTestCase(list(job.inputs))])])
    except (AssertionError, TypeError, ValueError) as error:
        raise Refusal(f"ExecuTorch can't bundle this method's inputs for {{bpte}}: {error}") from error
    job.file("bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(bundled))
    return str(job.file("bpte"))


def _write_raw_inputs(job: Job) -> list[str]:
    """Each input's bytes in memory order, as ExecuTorch's executor_runner reads them."""
    paths = []
    for position, value in enumerate(job.inputs):
        content = b""
        if type(value) in _SCALAR_TYPES:
            value = torch.tensor(value, dtype=_SCALAR_TYPES[type(value)])
        if isinstance(value, torch.Tensor) and value.numel():
            content = value.permute(value.dim_order()).contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        path = job.file(f"input{position}.bin")
        path.write_bytes(content)
        paths.append(str(path))
    return paths
