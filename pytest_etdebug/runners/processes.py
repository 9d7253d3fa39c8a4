"""Child processes with a time limit, which don't outlive the test however it ends."""

import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

_LAST_LINES = 25
_PR_SET_PDEATHSIG = 1
# Waits for its input to close, which happens even when pytest is killed, and then ends the command's group.
_GUARD = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


@dataclass(frozen=True)
class Exit:
    code: int | None
    """``None`` when the time ran out."""
    output: str

    def failure(self, timeout: float) -> str | None:
        if self.code is None:
            return f"timed out after {timeout:g} s"
        if self.code < 0:
            names = {member.value: member.name for member in signal.Signals}
            return f"crashed with {names.get(-self.code, f'signal {-self.code}')}"
        return f"exited with status {self.code}" if self.code else None

    @property
    def last_words(self) -> str:
        lines = [line for line in self.output.splitlines() if line.strip() and not line.startswith("[cpuinfo_utils")]
        return "".join(f"\n  | {line[:300]}" for line in lines[-_LAST_LINES:])


def fork_is_safe() -> bool:
    return sys.platform == "linux" and hasattr(os, "fork")


def die_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def run_forked(work: Callable[[], None], log: Path, timeout: float) -> Exit:
    parent = os.getpid()
    with log.open("wb") as output:
        reader, writer = os.pipe()
        pid = os.fork()
        if pid == 0:
            _be_child(work, parent, output.fileno())
    os.close(writer)
    finished = False
    try:
        watcher = select.poll()
        watcher.register(reader)
        finished = bool(watcher.poll(timeout * 1000))
    finally:
        os.close(reader)
        if not finished:
            os.kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
    return Exit(os.waitstatus_to_exitcode(status) if finished else None, _tail(log))


def _be_child(work: Callable[[], None], parent: int, output: int) -> None:
    import resource

    code = 1
    try:
        die_with_parent(parent)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()  # pytest's would print this copy's Python stack to the terminal
        os.dup2(output, 1)
        os.dup2(output, 2)
        # The runtime logs through these, and pytest has pointed them elsewhere.
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
        work()
        code = 0
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(code)


def run_command(argv: Sequence[str], log: Path, timeout: float) -> Exit:
    with log.open("wb") as output, contextlib.ExitStack() as stack:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
        stack.callback(_end, process)
        if os.name == "posix":
            guard = [sys.executable, "-I", "-S", "-c", _GUARD, str(process.pid)]
            stack.enter_context(
                subprocess.Popen(guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
            )
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
    return Exit(code, _tail(log))


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


def _tail(log: Path, size: int = 2**16) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - size, 0))
        return file.read().decode(errors="replace")
