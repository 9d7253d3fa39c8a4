"""The one table of options. pytest's flags and ini keys, and the command's flags, are made from it.

Every pytest run imports this module, so whatever parses a value is imported when one is given.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_etdebug._util.errors import ETDebugError

if TYPE_CHECKING:
    from pytest_etdebug.data.case import Settings


@dataclass(frozen=True)
class Option:
    text: str
    metavar: str | None = None
    """``None`` for a switch."""
    parse: Callable[[Any], Any] = bool
    repeatable: bool = False
    lasting: bool = True
    """Whether it has an ini key."""

    def for_argparse(self) -> dict[str, Any]:
        if self.metavar is None:
            return {"action": "store_true", "help": self.text}
        text = self.text + " (repeatable)" * self.repeatable
        return {"action": "append" if self.repeatable else "store", "metavar": self.metavar, "help": text}


def seconds(given: str) -> float:
    try:
        number = float(given)
    except ValueError:
        number = 0
    if not 0 < number < 1e6:
        raise ETDebugError(f"the time limit must be a positive number of seconds, not {given!r}")
    return number


def largest_error(given: object) -> float:
    try:
        number = float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = 0
    if not 0 < number < math.inf or isinstance(given, bool):
        raise ETDebugError(f"the largest error must be a positive number, such as 0.05 for 5 %, not {given!r}")
    return number


def runner(given: str) -> str:
    from pytest_etdebug._util.import_strings import is_reference
    from pytest_etdebug.data.case import runner_name

    return given if is_reference(given) else runner_name(given)


def _floors(given: list[str]) -> dict[str, float]:
    from pytest_etdebug.policy.floors import parse

    return parse(given)


def _path(given: str) -> Path:
    return Path(given).expanduser().absolute()  # the audited code may change the working directory


def _libraries(given: list[str]) -> tuple[Path, ...]:
    if absent := [path for path in given if not _path(path).is_file()]:
        raise ETDebugError(f"the library {absent[0]} does not exist")
    return tuple(map(_path, given))


TABLE = {
    "runner": Option(
        "where programs run: local, none, executor_runner=PATH, example_runner=PATH or module:attr", "RUNNER", runner
    ),
    "library": Option("a shared object for the local runner, such as a backend's runtime", "PATH", _libraries, True),
    "timeout": Option("time limit for each execution of a program (default: 300)", "SECONDS", seconds),
    "strict": Option("fail on known defects of ExecuTorch too"),
    "max_error": Option("fail where an output's relative error against the float model exceeds X", "X", largest_error),
    "baseline": Option("a file of findings that are accepted for now", "PATH", _path),
    "baseline_update": Option("write the baseline from this run", lasting=False),
    "fail_under": Option(
        "fail if the run's mean resolved, reachable, values or inside is lower", "MEASURE=PERCENT", _floors, True
    ),
    "reduce": Option("write a small standalone script for each cause of failure", "DIR", _path),
    "artifacts": Option("keep each failing case's record, program and dump", "DIR", _path),
    "json": Option("write a JSON report", "PATH", _path),
    "html": Option("write a self-contained HTML report", "PATH", _path),
}


@dataclass(frozen=True)
class Options:
    """A field for each row of the table, and then those that pytest and the command spell in their own ways."""

    runner: str | None = None
    library: tuple[Path, ...] = ()
    timeout: float = 300.0
    strict: bool = False
    max_error: float | None = None
    baseline: Path | None = None
    baseline_update: bool = False
    fail_under: Mapping[str, float] = field(default_factory=dict)
    reduce: Path | None = None
    artifacts: Path | None = None
    json: Path | None = None
    html: Path | None = None

    verbose: bool = False
    allow: frozenset[str] = frozenset()
    fallback_runner: str = "local"
    start_method: str = "auto"
    reduce_seconds: float = 120.0
    suite_backends: tuple[str, ...] = ()

    @classmethod
    def parse(cls, typed: Mapping[str, Any], **others: Any) -> "Options":
        """``typed`` has the table's values as people gave them. It may lack some, and have other keys."""
        options = cls(**{name: row.parse(typed[name]) for name, row in TABLE.items() if typed.get(name)}, **others)
        if options.baseline_update and options.baseline is None:
            raise ETDebugError("--etdebug-baseline-update needs --etdebug-baseline=PATH")
        return options

    def settings(self) -> "Settings":
        from pytest_etdebug.data.case import Settings

        return Settings(
            self.runner,
            self.fallback_runner,
            self.timeout,
            self.start_method,
            list_passes=self.verbose,
            libraries=self.library,
            suite_backends=self.suite_backends,
        )
