"""Runs a program through the user's command."""

import re
import shutil
from collections.abc import Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.case import CommandRunner, FailureKind, ReadyRunner, Settings, takes
from pytest_etdebug.runners import command_files, ready
from pytest_etdebug.runners.jobs import Job, Refusal, RunFailure, lacks
from pytest_etdebug.runners.processes import Exit, run_command


def check_ready(runner: CommandRunner) -> None:
    if shutil.which(str(runner.argv[0])) is None:
        raise Refusal(f"the runner's command {runner.argv[0]!r} is not found, or is not executable")


def run(job: Job, runner: CommandRunner, settings: Settings) -> Exit:
    if runner.backends is not None and (missing := [name for name in job.backends if name not in runner.backends]):
        what = f"the backend {some(missing)}; it has {some(runner.backends) or 'none'}"
        raise lacks("the runner's command", what, "give a CommandRunner that has it")
    if isinstance(runner, ReadyRunner):
        ready.check_job(job, runner)
    argv, timeout = list(_filled(runner, job)), (runner.timeout or settings.timeout) * job.calls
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
    inputs = command_files.raw_inputs(job) if takes(runner, "inputs") or takes(runner, "input") else []
    values = {
        "pte": job.pte if takes(runner, "method") else command_files.program_with_method_first(job),
        "bpte": command_files.bundled_program(job) if takes(runner, "bpte") else "",
        "ptd": job.weights or "",
        "inputs": ",".join(inputs),
        "outputs": job.file("output"),
        "etdump": job.file("etdump"),
        "debug_buffer": job.file("debug.bin"),
        "debug_buffer_size": job.debug_buffer_size,
        "log_tensors": "true" if job.debug_buffer_size else "false",
        "method": job.method,
        "calls": job.calls,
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
