"""Executes one method for a dump, on the local runtime or through a command."""

import json
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.data.case import Backend, CommandRunner, Runner, Settings
from pytest_etdebug.readers import dumps, internals
from pytest_etdebug.runners import child as _runtime
from pytest_etdebug.runners.processes import Exit, fork_is_safe, run_command, run_forked

MAX_DEBUG_BUFFER = 4 * 2**30
_OUT_OF_SPACE = re.compile(r"Ran out of space|debug buffer.*(small|space)", re.IGNORECASE)
_STAGES = {"start": "starting", "load": "loading the program", "execute": "executing", "dump": "writing the dump"}
_SCALAR_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_traced_before: set[str] = set()


class RunFailure(Exception):
    """The runner gave no usable dump."""


class Refusal(Exception):
    """The runner can't do this job."""


@dataclass(frozen=True)
class Job:
    folder: Path
    pte: Path
    stem: str
    """Of the files that the job writes."""
    method: str
    inputs: Sequence[Any] = ()
    backends: Sequence[str] = ()
    quantized: bool = False
    debug_buffer_size: int = 0
    unloggable: tuple[str, str] | None = None

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.stem}.{suffix}"


@dataclass(frozen=True)
class Execution:
    dump: dumps.Dump
    outputs: list[Any] | None = None
    values_skipped: str | None = None
    defect: str | None = None


@dataclass(frozen=True)
class Executor:
    runner: Runner
    backend: Backend
    settings: Settings = field(default_factory=Settings)

    @property
    def name(self) -> str:
        return "command" if isinstance(self.runner, CommandRunner) else self.runner

    def check_ready(self, folder: Path) -> None:
        """Refuse before any lowering where that is possible."""
        if isinstance(self.runner, CommandRunner):
            if shutil.which(str(self.runner.argv[0])) is None:
                raise Refusal(f"the runner's command {self.runner.argv[0]!r} is not found, or is not executable")
        elif self.runner == "local":
            if absent := [str(path) for path in self.backend.libraries if _is_absent(Path(path))]:
                raise Refusal(f"the backend's libraries {absent} do not exist")
            self._check_tracing(folder)

    def execute(self, job: Job) -> Execution:
        """Log values where that works; where it is known not to, run again for the handles alone."""
        if isinstance(self.runner, CommandRunner) and not any("{debug_buffer}" in str(a) for a in self.runner.argv):
            return self._without_values(job, "the runner's command has no {debug_buffer}")
        while job.debug_buffer_size <= MAX_DEBUG_BUFFER:
            try:
                return self._attempt(job)
            except RunFailure as failure:
                if _OUT_OF_SPACE.search(str(failure)) and self._can_resize():
                    job = replace(job, debug_buffer_size=job.debug_buffer_size * 8)
                elif job.unloggable and "timed out" not in str(failure):
                    defect, cause = job.unloggable
                    return replace(self._without_values(job, f"ExecuTorch can't log {cause}"), defect=defect)
                else:
                    raise
        return self._without_values(job, f"they need more than the limit of {MAX_DEBUG_BUFFER // 2**30} GiB")

    def _can_resize(self) -> bool:
        runner = self.runner
        return isinstance(runner, str) or any("{debug_buffer_size}" in str(argument) for argument in runner.argv)

    def _without_values(self, job: Job, reason: str) -> Execution:
        return replace(self._attempt(replace(job, debug_buffer_size=0)), values_skipped=reason)

    def _attempt(self, job: Job) -> Execution:
        etdump, buffer, outputs = job.file("etdump"), job.file("debug.bin"), job.file("outputs")
        for stale in (etdump, buffer, outputs):
            stale.unlink(missing_ok=True)
        ended = self._run_command(job, self.runner) if isinstance(self.runner, CommandRunner) else self._run_local(job)
        if not etdump.exists():
            raise RunFailure(f"the runner left no dump{ended.last_words}")
        try:
            if job.unloggable and "not yet supported in ETDump" in ended.output:
                raise ETDebugError("the dump is damaged")
            logged_values = job.debug_buffer_size > 0 and buffer.exists()
            dump = dumps.read(etdump, buffer if logged_values else None, self.backend.delegate_id)
        except ETDebugError as error:
            raise RunFailure(f"{error}{ended.last_words}") from error
        skipped = None if logged_values else "the runner wrote no debug buffer"
        return Execution(dump, torch.load(outputs, weights_only=True) if outputs.exists() else None, skipped)

    def _check_tracing(self, folder: Path) -> None:
        if self.settings.start_method in _traced_before:
            return
        job = Job(folder, folder / "probe.pte", "probe", "probe")
        job.pte.write_bytes(internals.empty_program(job.method))
        # The limit is meant for the user's program, and may be shorter than a spawned process takes to start.
        patient = replace(self.settings, timeout=max(self.settings.timeout, Settings.timeout))
        try:
            Executor("local", Backend("probe"), patient)._run_local(job)
        except RunFailure as failure:
            raise Refusal(f"the local runner does not work: {failure}") from failure
        if not job.file("etdump").exists():
            raise Refusal(
                f"the local runner can't trace: the runtime of executorch {version('executorch')} writes no ETDump. "
                "Install 1.5.1 or later, or choose the runner 'none' or a CommandRunner."
            )
        _traced_before.add(self.settings.start_method)

    def _run_local(self, job: Job) -> Exit:
        torch.save(list(job.inputs), job.file("inputs"))
        files = {"status": "status", "inputs": "inputs", "outputs": "outputs", "etdump": "etdump"}
        description = {key: str(job.file(suffix)) for key, suffix in files.items()} | {
            "pte": str(job.pte),
            "method": job.method,
            "debug_buffer": str(job.file("debug.bin")),
            "debug_buffer_size": job.debug_buffer_size,
            "backends": list(job.backends),
            "quantized": job.quantized,
            "data": next(({"data_path": str(path)} for path in job.folder.glob("*.ptd")), {}),
            "libraries": [str(Path(p).resolve()) if Path(p).exists() else str(p) for p in self.backend.libraries],
        }
        path, timeout, start = job.file("job"), self.settings.timeout, self.settings.start_method
        path.write_text(json.dumps(description))
        job.file("status").write_text("")
        if start == "fork" or (start == "auto" and fork_is_safe()):
            ended = run_forked(lambda: _runtime.execute(path), job.file("log"), timeout)
        else:
            ended = run_command([sys.executable, "-m", _runtime.__name__, str(path)], job.file("log"), timeout)

        status = json.loads(job.file("status").read_text() or '{"stage": "start"}')
        if status["stage"] == "refused":
            raise Refusal(_lacks("the local runner", status["missing"], status["available"]))
        failure = ended.failure(timeout)
        if failure or status["stage"] != "done":
            cause = f": {status['error']}" if "error" in status else ""
            stage = _STAGES.get(status["stage"], "exiting")
            raise RunFailure(f"the runtime {failure or 'failed'} while {stage}{cause}{ended.last_words}")
        return ended

    def _run_command(self, job: Job, runner: CommandRunner) -> Exit:
        if runner.backends is not None and (missing := [name for name in job.backends if name not in runner.backends]):
            raise Refusal(_lacks("the runner's command", missing, runner.backends))
        wants_inputs = any("{inputs}" in str(argument) for argument in runner.argv)
        filled = {
            "pte": job.pte,
            "inputs": ",".join(_write_raw_inputs(job)) if wants_inputs else "",
            "etdump": job.file("etdump"),
            "debug_buffer": job.file("debug.bin"),
            "debug_buffer_size": job.debug_buffer_size,
            "method": job.method,
        }
        argv = [re.sub(r"\{(\w+)\}", lambda m: str(filled.get(m[1], m[0])), str(argument)) for argument in runner.argv]
        timeout = runner.timeout or self.settings.timeout
        try:
            ended = run_command(argv, job.file("log"), timeout)
        except OSError as error:
            raise RunFailure(f"the command {argv[0]} can't be started: {error.strerror}") from error
        if failure := ended.failure(timeout):
            raise RunFailure(f"the command {argv[0]} {failure}{ended.last_words}")
        return ended


def _is_absent(library: Path) -> bool:
    """A bare name is left to the loader's search."""
    return len(library.parts) > 1 and not library.exists()


def _lacks(runner: str, missing: Sequence[str], available: Sequence[str]) -> str:
    return (
        f"{runner} lacks the backend {', '.join(missing)}; it has {', '.join(available) or 'none'}. Give "
        "Backend(libraries=), or a CommandRunner that has it, or choose the runner 'none' to check lowering only."
    )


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
