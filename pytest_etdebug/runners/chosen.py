"""Executes a job on the runner that was chosen, and reads its dump."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.references import is_reference, resolve
from pytest_etdebug.data.capture import Instruction
from pytest_etdebug.data.case import Backend, CommandRunner, FailureKind, Runner, Settings, runner_name, takes
from pytest_etdebug.readers import dumps
from pytest_etdebug.runners import command, local
from pytest_etdebug.runners.jobs import Job, RunFailure, RunnerOutput

MAX_DEBUG_BUFFER = 4 * 2**30


def chosen_runner(own: Runner | None, backend: Backend, settings: Settings) -> Runner:
    chosen = own or settings.runner or backend.runner or settings.fallback_runner
    runner = resolve(str(chosen)) if is_reference(chosen) else chosen
    if isinstance(runner, CommandRunner):
        return runner
    if isinstance(runner, str):
        return runner_name(runner)
    raise ETDebugError(f"runner= takes 'local', 'none' or a CommandRunner, not {runner!r}")


def name_of(runner: Runner) -> str:
    return "command" if isinstance(runner, CommandRunner) else runner


@dataclass(frozen=True)
class ChosenRunner:
    runner: Runner
    backend: Backend
    settings: Settings

    def check_ready(self, folder: Path) -> None:
        """Refuses before any lowering, where that is possible."""
        if isinstance(self.runner, CommandRunner):
            command.check_ready(self.runner)
        elif self.runner == "local":
            local.check_ready(self.backend, self.settings, folder)

    def why_no_values(self, job: Job) -> str | None:
        if not self._takes("debug_buffer"):
            return "the runner's command has no {debug_buffer}"
        too_many = job.debug_buffer_size > MAX_DEBUG_BUFFER
        return f"they need more than the limit of {MAX_DEBUG_BUFFER // 2**30} GiB" if too_many else None

    def without_values(self, job: Job, reason: str) -> RunnerOutput:
        return replace(self._attempt(replace(job, debug_buffer_size=0)), values_skipped=reason)

    def fails_untraced(self, job: Job) -> bool:
        """Whether the program fails of itself, so that the debugging tools are not to blame."""
        try:
            local.run(replace(job, traced=False, debug_buffer_size=0), self.backend, self.settings)
        except RunFailure:
            return True
        return False

    def execute(self, job: Job) -> RunnerOutput:
        """A full buffer aborts the runtime. What a loop or a delegate will log can't be known beforehand."""
        try:
            return self._attempt(job)
        except RunFailure as failure:
            instructions = job.program.instructions if job.program else ()
            may_log_more = any(i.kind in ("jump", "delegate") for i in instructions)
            if failure.kind != "crashed" or not (may_log_more and self._takes("debug_buffer_size")):
                raise
            first = failure
        try:
            self._attempt(replace(job, debug_buffer_size=0))
        except RunFailure:
            raise first from None
        while (job := replace(job, debug_buffer_size=job.debug_buffer_size * 8)).debug_buffer_size <= MAX_DEBUG_BUFFER:
            try:
                return self._attempt(job)
            except RunFailure as failure:
                if failure.kind != "crashed":
                    raise
        raise first

    def _ought_to_log(self, instruction: Instruction) -> bool:
        """A custom kernel that is registered by hand logs nothing. Only the local runner is known to log at all."""
        if self.runner == "local" and instruction.kind == "kernel":
            return instruction.op.startswith("aten::")
        return not instruction.op.startswith("executorch_prim")

    def _takes(self, placeholder: str) -> bool:
        return not isinstance(self.runner, CommandRunner) or takes(self.runner, placeholder)

    def _attempt(self, job: Job) -> RunnerOutput:
        etdump, buffer, outputs = job.file("etdump"), job.file("debug.bin"), job.file("outputs")
        for stale in (etdump, buffer, outputs):
            stale.unlink(missing_ok=True)
        if isinstance(self.runner, CommandRunner):
            ended = command.run(job, self.runner, self.settings)
        else:
            ended = local.run(job, self.backend, self.settings)
        if not etdump.exists():
            raise RunFailure("no dump", f"the runner left no dump{ended.last_words}")
        wanted = job.debug_buffer_size > 0
        try:
            dump = dumps.read(etdump, buffer if wanted and buffer.exists() else None, self.backend)
        except ETDebugError as error:
            kind: FailureKind = "damaged dump" if isinstance(error, dumps.DamagedDump) else "failed"
            raise RunFailure(kind, f"{error}{ended.last_words}") from error
        lost = None
        if wanted and job.program and not dump.replayable_call.values:
            ran = {event.instruction for event in dump.events}
            if any(i.index in ran and self._ought_to_log(i) for i in job.program.operators):
                lost = "logged no operator's value into it" if buffer.exists() else "did not write it"
        results = torch.load(outputs, weights_only=True) if outputs.exists() else None
        return RunnerOutput(dump, results, values_lost=lost and f"the runner was given a debug buffer, and {lost}")
