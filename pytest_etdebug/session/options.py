"""Command-line options and ini keys."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_etdebug.data.case import Settings
    from pytest_etdebug.policy.baseline import Baseline

SUITE = "etdebug-suite"
_SUITE_ID = re.compile(rf"(?:.*/)?{SUITE}(?:::(?P<model>[^\[]+)(?:\[(?P<backend>.+)\])?)?")
_SUITE_IDS = pytest.StashKey[list[tuple[str | None, str | None]]]()
_BASELINE = pytest.StashKey["Baseline"]()
_START_METHODS = ("auto", "fork", "spawn")
_VALUE_OPTIONS = {
    "runner": ("RUNNER", "local, none or module:attr of a CommandRunner, for cases that name no runner"),
    "timeout": ("SECONDS", "time limit for each execution of a program (default: 300)"),
    "json": ("PATH", "write a JSON report"),
    "html": ("PATH", "write a self-contained HTML report"),
    "artifacts": ("DIR", "keep each failing case's record, program and dump"),
    "baseline": ("PATH", "a file of findings that are accepted for now"),
    "reduce": ("DIR", "write a small standalone script for each cause of failure"),
    "random": ("N", "add N generated models to the suite"),
    "seed": ("S", "the seed of the generated models (default: 0)"),
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("etdebug", "ExecuTorch debug handles")
    for name, text in (
        ("etdebug", "collect *.etdebug.yaml files, and print the table of cases"),
        ("etdebug_strict", "fail on known defects of ExecuTorch too"),
        ("etdebug_audit", "check every program that any test emits"),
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
    group.addoption("--etdebug-baseline-update", action="store_true", help="write the baseline from this run")
    text = "fail if the run's mean resolved, reachable, values or inside is lower"
    group.addoption("--etdebug-fail-under", action="append", metavar="MEASURE=PERCENT", help=f"{text} (repeatable)")
    parser.addini("etdebug_fail_under", text, type="args")
    parser.addini("etdebug_reduce_seconds", "time limit for reducing one cause", default="120")
    parser.addini("etdebug_start_method", "how the local runner starts: auto, fork or spawn", default="auto")
    parser.addini("etdebug_suite_snapshots", "folder in which the built-in suite keeps snapshots")
    parser.addini("etdebug_suite_cases", "case files whose models join the built-in suite", type="paths")
    parser.addini("etdebug_suite_xfail", "expected failures of the suite, as 'model[backend]: reason'", type="linelist")


def configure(config: pytest.Config) -> None:
    """Refuse bad options before any test runs."""
    _take_suite_ids(config)
    given = config.option
    values = (
        given.etdebug_runner,
        given.etdebug_timeout,
        given.etdebug_random,
        _value(config, "baseline"),
        given.etdebug_reduce,
    )
    if asks_for_a_summary(config) or any(values) or config.getini("etdebug_fail_under"):
        from pytest_etdebug._util.errors import ETDebugError

        try:
            if given.etdebug_baseline_update and not path(config, "baseline"):
                raise ETDebugError("--etdebug-baseline-update needs --etdebug-baseline=PATH, or the ini key")
            if given.etdebug_random and not suite_backends(config):
                raise ETDebugError("--etdebug-random adds models to the suite, so it needs --etdebug-backend=NAME")
            for read in (settings, suite_backends, floors, baseline, generated_models, reduce_seconds):
                read(config)
        except ETDebugError as error:
            raise pytest.UsageError(f"etdebug: {error}") from None


def _take_suite_ids(config: pytest.Config) -> None:
    """The suite is no file, so pytest itself could not find its tests by their node ids."""
    arguments = getattr(config, "args", [])
    matches = {word: match for word in arguments if (match := _SUITE_ID.fullmatch(word)) and not Path(word).exists()}
    config.stash[_SUITE_IDS] = [(match["model"], match["backend"]) for match in matches.values()]
    if matches:
        config.args = [word for word in arguments if word not in matches]


def suite_ids(config: pytest.Config) -> list[tuple[str | None, str | None]]:
    """The model and the backend of each that was given as an argument. ``None`` stands for all."""
    return config.stash[_SUITE_IDS]


def is_generated(nodeid: str) -> bool:
    return re.match(rf"{SUITE}::random-\d+-\d+\[", nodeid) is not None


def asks_for_a_summary(config: pytest.Config) -> bool:
    given = config.option
    flags = (given.etdebug_prune, given.etdebug_json, given.etdebug_html, given.etdebug_baseline_update)
    return (
        any(flags)
        or is_enabled(config)
        or is_auditing(config)
        or bool(given.etdebug_fail_under or given.etdebug_baseline)
    )


def is_enabled(config: pytest.Config) -> bool:
    return bool(config.option.etdebug or config.option.etdebug_backend or config.getini("etdebug") or suite_ids(config))


def is_auditing(config: pytest.Config) -> bool:
    return bool(_value(config, "audit"))


def floors(config: pytest.Config) -> dict[str, float]:
    from pytest_etdebug.policy.floors import parse

    return parse([*config.getini("etdebug_fail_under"), *(config.option.etdebug_fail_under or ())])


def baseline(config: pytest.Config) -> "Baseline":
    if _BASELINE not in config.stash and (file := path(config, "baseline")):
        from pytest_etdebug.policy.baseline_file import read

        config.stash[_BASELINE] = read(file, updating=config.option.etdebug_baseline_update)
    return config.stash.get(_BASELINE, {})


def generated_models(config: pytest.Config) -> list[str]:
    from pytest_etdebug._util.errors import ETDebugError

    count, seed = (str(_value(config, name) or 0).strip() for name in ("random", "seed"))
    if not (count + seed).isascii() or not count.isdecimal() or not seed.isdecimal():
        raise ETDebugError(f"--etdebug-random and --etdebug-seed take whole numbers, not {count!r} and {seed!r}")
    return [f"random-{int(seed)}-{number}" for number in range(int(count))]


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
    names = list(_value(config, "backend")) if is_enabled(config) else []
    if ids := suite_ids(config):
        names = [name for _, backend in ids for name in ([backend] if backend else names)]
        if not names:
            raise pytest.UsageError(f"etdebug: name the backend too, as in {SUITE}::mlp[xnnpack]")
    if not names:
        return []
    from pytest_etdebug._util.references import is_reference
    from pytest_etdebug.lowering.presets import preset_name

    return list(dict.fromkeys(name if is_reference(name) else preset_name(name) for name in names))


def settings(config: pytest.Config) -> "Settings":
    from pytest_etdebug._util.errors import ETDebugError, unknown
    from pytest_etdebug._util.references import is_reference
    from pytest_etdebug.data.case import Settings, runner_name

    forced, fallback = (
        name if not name or is_reference(name) else runner_name(name)
        for name in (config.option.etdebug_runner, config.getini("etdebug_runner"))
    )
    timeout = _seconds(_value(config, "timeout") or Settings.timeout)
    start_method = config.getini("etdebug_start_method")
    if start_method not in _START_METHODS:
        raise ETDebugError(unknown("start method", start_method, _START_METHODS))
    return Settings(forced, fallback or "local", timeout, start_method, list_passes=config.option.verbose > 0)


def reduce_seconds(config: pytest.Config) -> float:
    return _seconds(config.getini("etdebug_reduce_seconds"))


def _seconds(given: Any) -> float:
    from pytest_etdebug._util.errors import ETDebugError

    try:
        seconds = float(given)
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e6:
        raise ETDebugError(f"the time limit must be a positive number of seconds, not {given!r}")
    return seconds
