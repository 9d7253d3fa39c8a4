"""The objects behind the fixtures ``etdebug`` and ``etdebug_snapshot``."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_etdebug import pipeline as _pipeline
from pytest_etdebug.data.case import Case, Runner, Settings, Tolerance, as_tuple
from pytest_etdebug.data.rules import rule_ids
from pytest_etdebug.run import Run
from pytest_etdebug.session.failure import Failure
from pytest_etdebug.session.journal import Journal


class ETDebug:
    """docs/api.md describes each argument."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def run(
        self,
        model: Any,
        inputs: Any = (),
        *,
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        backend: Any = "portable",
        passes: Any = (),
        runner: Runner | None = None,
        allow: Iterable[str] = (),
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Run:
        """Export, lower, run and inspect a model, and apply the rules. Asserts nothing."""

        def work(settings: Settings, folder: Path) -> Run:
            allowed, tolerance = rule_ids(as_tuple(allow)), Tolerance(rtol, atol)
            case = Case(model, inputs, kwargs, dynamic_shapes, backend, as_tuple(passes), runner, allowed, tolerance)
            return _pipeline.run_case(case, settings, folder)

        return self._journal.perform(backend, work)

    def check(
        self,
        model: Any,
        inputs: Any = (),
        *,
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        backend: Any = "portable",
        passes: Any = (),
        runner: Runner | None = None,
        allow: Iterable[str] = (),
        rtol: float | None = None,
        atol: float | None = None,
        name: str | None = None,
        snapshot: bool = True,
    ) -> Run:
        """The same as ``run``, and fail on any error or on a changed snapshot."""
        run = self.run(
            model,
            inputs,
            kwargs=kwargs,
            dynamic_shapes=dynamic_shapes,
            backend=backend,
            passes=passes,
            runner=runner,
            allow=allow,
            rtol=rtol,
            atol=atol,
        )
        return self._asserted(run, name, snapshot=snapshot)

    def check_passes(
        self,
        model: Any,
        inputs: Any,
        passes: Any,
        *,
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        allow: Iterable[str] = (),
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Run:
        """Fail if the passes damage a handle of the model's edge graph. Needs no runtime and no snapshot."""

        def work(settings: Settings, folder: Path) -> Run:
            allowed, tolerance = rule_ids(as_tuple(allow)), Tolerance(rtol, atol)
            case = Case(model, inputs, kwargs, dynamic_shapes, "portable", as_tuple(passes), None, allowed, tolerance)
            return _pipeline.run_passes(case, settings)

        return self._asserted(self._journal.perform("passes only", work), None, snapshot=False)

    def load(
        self,
        etrecord: Any,
        etdump: str | os.PathLike[str] | None = None,
        debug_buffer: str | os.PathLike[str] | None = None,
        *,
        method: str | None = None,
        inputs: Any = None,
        allow: Iterable[str] = (),
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Run:
        """A Run from an ETRecord, or the path of one, and a dump that were made elsewhere. Asserts nothing."""

        def work(settings: Settings, folder: Path) -> Run:
            options: Any = {"allow": rule_ids(as_tuple(allow)), "tolerance": Tolerance(rtol, atol)}
            return _pipeline.run_loaded(etrecord, etdump, debug_buffer, folder, method=method, inputs=inputs, **options)

        return self._journal.perform("loaded", work)

    def _asserted(self, run: Run, name: str | None, *, snapshot: bool) -> Run:
        if message := self._journal.failure_of(run, name, snapshot=snapshot):
            raise Failure(message)
        return run


class SnapshotAssertion:
    """Used as syrupy's ``snapshot`` is: compared with ``==``, and called to give a name."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, journal: Journal, name: str | None = None) -> None:
        self._journal, self._name = journal, name

    def __call__(self, *, name: str | None = None) -> "SnapshotAssertion":
        return SnapshotAssertion(self._journal, name)

    def __eq__(self, run: object) -> bool:
        self._journal.explanation = self._failure_of(run) or ""
        return not self._journal.explanation

    def __repr__(self) -> str:
        return "etdebug_snapshot"

    def assert_match(self, run: Run) -> None:
        if message := self._failure_of(run):
            raise Failure(message)

    def _failure_of(self, run: object) -> str | None:
        if not isinstance(run, Run):
            raise Failure(f"etdebug_snapshot compares with a Run from etdebug.run, not with {type(run).__name__}")
        return self._journal.failure_of(run, self._name, snapshot=True)

    def _explanation(self) -> list[str]:
        return ["run == etdebug_snapshot", *self._journal.explanation.splitlines()[:2], "(in full below)"]
