"""Command-line options and ini keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_etdebug.data.case import Settings

_START_METHODS = ("auto", "fork", "spawn")
_VALUE_OPTIONS = {
    "runner": ("RUNNER", "local, none or module:attr of a CommandRunner, for cases that name no runner"),
    "timeout": ("SECONDS", "time limit for each execution of a program (default: 300)"),
    "json": ("PATH", "write a JSON report"),
    "html": ("PATH", "write a self-contained HTML report"),
    "artifacts": ("DIR", "keep each failing case's record, program and dump"),
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("etdebug", "ExecuTorch debug handles")
    for name, text in (
        ("etdebug", "collect *.etdebug.yaml files, and print the table of cases"),
        ("etdebug_strict", "fail on known defects of ExecuTorch too"),
    ):
        group.addoption(f"--{name.replace('_', '-')}", action="store_true", help=text)
        parser.addini(name, text, type="bool", default=False)
    text = "run the built-in suite on a backend: a preset's name or module:attr"
    group.addoption("--etdebug-backend", action="append", default=[], metavar="NAME", help=f"{text} (repeatable)")
    parser.addini("etdebug_backend", f"with --etdebug, {text}", type="args")
    for name, (metavar, text) in _VALUE_OPTIONS.items():
        group.addoption(f"--etdebug-{name}", metavar=metavar, help=text)
        parser.addini(f"etdebug_{name}", text)
    group.addoption("--etdebug-prune", action="store_true", help="after a complete, green run, remove unused snapshots")
    parser.addini("etdebug_start_method", "how the local runner starts: auto, fork or spawn", default="auto")
    parser.addini("etdebug_suite_snapshots", "folder in which the built-in suite keeps snapshots")
    parser.addini("etdebug_suite_cases", "case files whose models join the built-in suite", type="paths")
    parser.addini("etdebug_suite_xfail", "expected failures of the suite, as 'model[backend]: reason'", type="linelist")


def configure(config: pytest.Config) -> None:
    """Refuse bad options before any test runs."""
    if is_enabled(config) or config.option.etdebug_runner or config.option.etdebug_timeout:
        from pytest_etdebug._util.errors import ETDebugError

        try:
            settings(config)
            suite_backends(config)
        except ETDebugError as error:
            raise pytest.UsageError(f"etdebug: {error}") from None


def is_enabled(config: pytest.Config) -> bool:
    return bool(config.option.etdebug or config.option.etdebug_backend or config.getini("etdebug"))


def is_strict(config: pytest.Config) -> bool:
    return bool(config.option.etdebug_strict or config.getini("etdebug_strict"))


def _value(config: pytest.Config, name: str) -> Any:
    return config.getoption(f"etdebug_{name}") or config.getini(f"etdebug_{name}")


def path(config: pytest.Config, name: str) -> Path | None:
    """An option's path starts at the working directory, an ini key's at the ini file."""
    if given := config.getoption(f"etdebug_{name}", None):
        return config.invocation_params.dir / Path(given).expanduser()
    given = config.getini(f"etdebug_{name}")
    return (config.inipath.parent if config.inipath else config.rootpath) / Path(given).expanduser() if given else None


def suite_backends(config: pytest.Config) -> list[str]:
    names = _value(config, "backend") if is_enabled(config) else ()
    if not names:
        return []
    from pytest_etdebug._util.references import is_reference
    from pytest_etdebug.data.case import preset_name

    return list(dict.fromkeys(name if is_reference(name) else preset_name(name) for name in names))


def settings(config: pytest.Config) -> "Settings":
    from pytest_etdebug._util.errors import ETDebugError, unknown
    from pytest_etdebug._util.references import is_reference
    from pytest_etdebug.data.case import Settings, runner_name

    forced, fallback = (
        name if not name or is_reference(name) else runner_name(name)
        for name in (config.option.etdebug_runner, config.getini("etdebug_runner"))
    )
    given = _value(config, "timeout") or Settings.timeout
    try:
        timeout = float(given)
    except ValueError:
        timeout = 0
    if not 0 < timeout < 1e6:
        raise ETDebugError(f"the time limit must be a positive number of seconds, not {given!r}")
    start_method = config.getini("etdebug_start_method")
    if start_method not in _START_METHODS:
        raise ETDebugError(unknown("start method", start_method, _START_METHODS))
    return Settings(forced, fallback or "local", timeout, start_method, list_passes=config.option.verbose > 0)
