"""``etdebug watch``: notices changes, and has a warm server run pytest for each."""

import contextlib
import glob
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import watchfiles

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug._util.quiet import is_installed_file

_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".so", ".dylib")
_CONFIG_FILES = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_UNSEARCHED = ("__pycache__", "node_modules", "site-packages")
_GRACE_SECONDS = 5


class _Server:
    """The warm process. It answers each line on its input with a line of JSON on a pipe of its own."""

    def __init__(self, arguments: Sequence[str]) -> None:
        _say("importing torch and ExecuTorch")
        reader, writer = os.pipe()
        command = [sys.executable, "-P", "-m", f"{__package__}.warm", str(writer), *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writer], start_new_session=True)
        os.close(writer)
        self._answers = open(reader, encoding="utf-8")  # noqa: SIM115
        self._started = time.time_ns()
        self._preloaded: dict[str, int | None] = {}
        self.modules: set[str] = set()
        """The files that it and its runs have imported."""
        self._is_warm = False

    def wait_until_ready(self) -> None:
        answer = self._answer()
        self._is_warm = bool(answer.get("warm"))
        self._preloaded = {file: _changed_at(file) for file in self.modules}
        # An edit during the imports may or may not have been read.
        self._is_warm &= not any(self._started < (at or 0) <= time.time_ns() for at in self._preloaded.values())

    def is_stale(self) -> bool:
        if not self._is_warm or self._process.poll() is not None:
            return True
        changed = [file for file, at in self._preloaded.items() if _changed_at(file) != at]
        _drop_bytecode(changed)
        return bool(changed)

    def run(self) -> str:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # then there is no answer either
            os.write(self._process.stdin.fileno(), b"\n")
        status = self._answer().get("status")
        if not isinstance(status, int) or status < 0:
            return "crashed"
        return {0: "passed", 1: "failed", 5: "no tests ran"}.get(status, f"pytest ended with status {status}")

    def _answer(self) -> dict[str, object]:
        answer = json.loads(self._answers.readline() or "{}")
        self.modules.update(answer.get("modules", ()))
        return dict(answer)

    def stop(self) -> None:
        """Interrupt first, so that pytest cleans up after itself."""
        try:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGINT)
                self._process.wait(_GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._answers.close()


def watch(arguments: Sequence[str]) -> int:
    if not hasattr(os, "fork"):
        raise ETDebugError("etdebug watch needs fork, which this system lacks")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    server = _Server(arguments)
    try:
        server.wait_until_ready()
        roots, changed = _roots(arguments, server.modules), ["start"]
        seen_folders = _folders_with_code(roots)
        while True:
            watched = roots
            # The first step of this loop comes before any run, so that no edit during a run is missed.
            for events in watchfiles.watch(*watched, debounce=200, step=20, rust_timeout=300, yield_on_timeout=True):
                changed += sorted({path for _, path in events if _matters(path, seen_folders)})
                if not changed:
                    continue
                _drop_bytecode(changed)
                if changed != ["start"]:
                    _say(f"changed: {', '.join(map(shown, changed[:3]))}")
                    if server.is_stale():
                        _say("restarting, since what was preloaded has changed")
                        server.stop()
                        server = _Server(arguments)
                        server.wait_until_ready()
                started, changed, seen_folders = time.monotonic(), [], _folders_with_code(watched)
                verdict = server.run()
                _say(f"{verdict} in {time.monotonic() - started:.1f} s; waiting for changes (Ctrl-C ends)")
                roots = _outermost([*watched, *_roots(arguments, server.modules)])
                if roots != watched:
                    since = time.time_ns() - int((time.monotonic() - started) * 1e9)
                    changed = [file for file in server.modules if since < (_changed_at(file) or 0) <= time.time_ns()]
                    break
    except KeyboardInterrupt:
        return 0
    finally:
        server.stop()


def _matters(path: str, folders_with_code: set[str]) -> bool:
    """A folder that is moved in or out gives one event, and none for its files."""
    if path.lower().endswith(_SUFFIXES):
        return True
    return bool(_folders_with_code([Path(path)])) != (path in folders_with_code)


def _folders_with_code(roots: Iterable[Path]) -> set[str]:
    found: set[str] = set()
    for root in roots:
        for folder, subfolders, files in os.walk(root):
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _UNSEARCHED]
            if any(name.lower().endswith(_SUFFIXES) for name in files):
                found |= {folder, *map(str, Path(folder).parents)}
    return found


def _say(text: str) -> None:
    print(f"etdebug watch: {text}", flush=True)


def _changed_at(file: str) -> int | None:
    try:
        return os.stat(file).st_ctime_ns
    except OSError:
        return None


def _drop_bytecode(files: Iterable[str]) -> None:
    """Deletes a changed file's bytecode.

    Python misses an edit that keeps the size and happens within the same second.
    """
    for path in (Path(file) for file in files if file.endswith(".py")):
        for cached in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
            with contextlib.suppress(OSError):
                cached.unlink()


def _roots(arguments: Sequence[str], modules: Iterable[str]) -> list[Path]:
    """The working directory, the tests named, and wherever editable code was imported from."""
    here = Path.cwd()
    named = (Path(argument.partition("::")[0]).resolve() for argument in arguments if not argument.startswith("-"))
    configs = (folder / name for folder in here.parents for name in _CONFIG_FILES)
    imported = (Path(file).resolve() for file in modules if not is_installed_file(file))
    return _outermost(
        [here, *named, *configs, *(file if file.parent in here.parents else file.parent for file in imported)]
    )


def _outermost(paths: Iterable[Path]) -> list[Path]:
    existing = {path for path in paths if path.exists()}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))
