"""Case, Capture, Findings: the whole way from what the user gave to a Run. Torch is imported on first use."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import contained, silenced
from pytest_etdebug.data.capture import Capture, Method
from pytest_etdebug.data.case import Case, Settings, Tolerance
from pytest_etdebug.data.results import Coverage, Finding
from pytest_etdebug.data.trace import Trace
from pytest_etdebug.explain import blame
from pytest_etdebug.readers.screening import screen_debug_buffer, screen_dump, screen_record
from pytest_etdebug.rules.handles import align
from pytest_etdebug.rules.verdict import judge, judge_passes, with_allowances
from pytest_etdebug.run import Artifacts, Run

if TYPE_CHECKING:
    from pytest_etdebug.lowering.lower import Watch

# Lowering makes millions of short-lived objects; the default of 700 has the collector walk them again and again.
_YOUNG_OBJECTS = 50_000


@contextlib.contextmanager
def _working() -> Iterator[None]:
    from pytest_etdebug._util import frameworks  # noqa: F401
    from pytest_etdebug.lowering.export import own_random_state

    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, *thresholds[1:])
    try:
        with contained(), own_random_state():
            yield
    except OSError as error:
        raise ETDebugError(f"can't use the working files: {describe(error)}") from error
    finally:
        gc.set_threshold(*thresholds)


def run_case(case: Case, settings: Settings, folder: Path) -> Run:
    settings.on_stage("importing")
    with _working():
        from pytest_etdebug.lowering.backends import as_backend
        from pytest_etdebug.lowering.export import stage
        from pytest_etdebug.lowering.loss_alarm import LossAlarm
        from pytest_etdebug.lowering.lower import lower
        from pytest_etdebug.sources.cases import capture_case, read_methods

        with stage("making the backend"):
            backend = as_backend(case.backend)
        alarm = LossAlarm()
        watch = alarm.watching if settings.list_passes else contextlib.nullcontext
        capture, artifacts = capture_case(case, backend, settings, folder, watch)
        settings.on_stage("applying the rules")
        findings, coverage = judge(capture)

        def lower_again(watch: "Watch") -> list[Method]:
            settings.on_stage("lowering again, to find the guilty pass")
            return read_methods(lower(case, backend, lambda stage: None, watch))

        return _explained(case, capture, artifacts, findings, coverage, lower_again, handles_were_lost=alarm.raised)


def run_passes(case: Case, settings: Settings) -> Run:
    """Only the edge graph before and after the passes: nothing is emitted or run."""
    if not case.passes:
        raise ETDebugError("check_passes was given no pass, so it would check nothing")
    settings.on_stage("importing")
    with _working():
        from pytest_etdebug.sources.passes import capture_passes

        settings.on_stage("applying the passes")
        capture = Capture(tuple(capture_passes(case, contextlib.nullcontext)), backend="passes only", runner="none")
        findings, coverage = judge_passes(capture)
        return _explained(case, capture, Artifacts(), findings, coverage, lambda watch: capture_passes(case, watch))


def _explained(
    case: Case,
    capture: Capture,
    artifacts: Artifacts,
    findings: list[Finding],
    coverage: Coverage,
    lower_again: "Callable[[Watch], list[Method]]",
    *,
    handles_were_lost: bool = False,
) -> Run:
    """The Run, with an origin for each finding. A lowering is watched only if there is something to explain."""
    found: list[blame.Damage] = []
    if handles_were_lost or any(map(blame.is_traceable, findings)):
        trace = _trace(capture.methods, lower_again)
        found = blame.damages(trace)
        findings = blame.with_origins(findings, capture.methods, trace, found)
    return Run(capture, artifacts, with_allowances(findings, case.allow), coverage, blame.losses(found))


def run_loaded(
    etrecord: Any,
    etdump: str | os.PathLike[str] | None,
    debug_buffer: str | os.PathLike[str] | None,
    folder: Path,
    *,
    method: str | None = None,
    inputs: Any = None,
    allow: frozenset[str] = frozenset(),
    tolerance: Tolerance | None = None,
) -> Run:
    dump, buffer = (None if path is None else Path(path) for path in (etdump, debug_buffer))
    if isinstance(etrecord, str | os.PathLike):
        screen_record(Path(etrecord))
    if dump is not None:
        screen_dump(dump)
    if buffer is not None:
        if dump is None:
            raise ETDebugError("a debug buffer can be read only with its dump")
        screen_debug_buffer(buffer)
    with _working():
        from pytest_etdebug.sources.files import Loaded, capture_loaded

        capture, artifacts = capture_loaded(
            Loaded(etrecord, dump, buffer, method, inputs, tolerance or Tolerance()), folder
        )
        findings, coverage = judge(capture)
        return Run(capture, artifacts, with_allowances(findings, allow), coverage)


def _trace(methods: Sequence[Method], lower_again: "Callable[[Watch], list[Method]]") -> Trace:
    from pytest_etdebug.lowering.tracer import Watcher

    try:
        watcher = Watcher()
    except AttributeError as error:
        return Trace(unavailable=f"this ExecuTorch lacks a hook for watching passes ({error})")
    try:
        with silenced():  # the passes have had their say once
            again = lower_again(watcher.watching)
    except ETDebugError as error:
        return Trace(unavailable=f"lowering a second time failed: {error}")
    if watcher.failure:
        return Trace(unavailable=f"watching the passes failed: {describe(watcher.failure)}")
    if _fingerprint(again) != _fingerprint(methods):
        return Trace(unavailable="lowering a second time gave other handles, so the damage could not be repeated")
    return Trace(tuple(watcher.steps), {method.name: method.record.graph for method in again})


def _fingerprint(methods: Sequence[Method]) -> list[object]:
    return [(m.name, m.record.maps, align(m).after.outline) for m in methods]
