"""The objects behind the fixtures ``etdebug`` and ``etdebug_snapshot``."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from pytest_etdebug import pipeline
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.data.case import Case, GivenFiles, Runner, Settings, Tolerance, as_tuple
from pytest_etdebug.pytest_plugin.failure import Failure
from pytest_etdebug.pytest_plugin.item_checks import ItemChecks
from pytest_etdebug.reports.run import Run

if TYPE_CHECKING:
    from pytest_etdebug.observer.observing import Emission


class ETDebug:
    """docs/api.md describes each argument."""

    def __init__(self, checks: ItemChecks) -> None:
        self._checks = checks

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
        max_error: float | None = None,
        reference: Any = None,
        calls: Iterable[Any] | None = None,
    ) -> Run:
        """Export, lower, run and inspect a model, and apply the rules. Asserts nothing."""
        __tracebackhide__ = True
        tolerance = Tolerance(rtol, atol)
        case = Case(
            model, inputs, kwargs, dynamic_shapes, backend, as_tuple(passes), runner, tolerance, reference, calls
        )
        return self._checks.perform(backend, partial(pipeline.check_case, case), as_tuple(allow), max_error)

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
        max_error: float | None = None,
        reference: Any = None,
        calls: Iterable[Any] | None = None,
    ) -> Run:
        """The same as ``run``, and fail on any error or on a changed snapshot."""
        __tracebackhide__ = True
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
            max_error=max_error,
            reference=reference,
            calls=calls,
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
        __tracebackhide__ = True
        case = Case(model, inputs, kwargs, dynamic_shapes, passes=as_tuple(passes), tolerance=Tolerance(rtol, atol))
        run = self._checks.perform("passes only", partial(pipeline.check_passes, case), as_tuple(allow))
        return self._asserted(run, None, snapshot=False)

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
        pte: str | os.PathLike[str] | None = None,
        imports: Iterable[str] | str = (),
        backend: Any = None,
        time_unit: str = "ns",
    ) -> Run:
        """A Run from an ETRecord, or the path of one, and a dump that were made elsewhere. Asserts nothing."""
        __tracebackhide__ = True
        files = {"etdump": etdump, "debug_buffer": debug_buffer, "pte": pte, "imports": imports, "time_unit": time_unit}
        given = GivenFiles.of(etrecord, method=method, inputs=inputs, backend=backend, rtol=rtol, atol=atol, **files)
        return self._checks.perform("loaded", partial(pipeline.check_files, given), as_tuple(allow))

    @contextlib.contextmanager
    def audit(self) -> Iterator[list[Run]]:
        """A list that gains a Run for each program that is emitted in the block. Asserts nothing about them."""
        runs: list[Run] = []
        problems: list[str] = []

        with pipeline.working(Settings()):
            from pytest_etdebug.observer.observing import observing

        def check(emission: "Emission") -> None:
            try:
                runs.append(self._checks.add(self._checks.ledger().check(partial(pipeline.check_observed, emission))))
            except ETDebugError as error:
                problems.append(f"the audit of the program emitted at {emission.emitted_at} failed:\n{error}")

        with observing(check, all_threads=True):
            yield runs
        if problems or not runs:
            raise Failure("\n\n".join(problems) or "the audit saw no lowering (no call of to_executorch) in its block")

    def _asserted(self, run: Run, name: str | None, *, snapshot: bool) -> Run:
        if message := self._checks.failure_of(run, name, snapshot=snapshot):
            raise Failure(message)
        return run


class SnapshotAssertion:
    """Used as syrupy's ``snapshot`` is: compared with ``==``, and called to give a name."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, checks: ItemChecks, name: str | None = None) -> None:
        self._checks, self._name = checks, name

    def __call__(self, *, name: str | None = None) -> "SnapshotAssertion":
        return SnapshotAssertion(self._checks, name)

    def __eq__(self, run: object) -> bool:
        self._checks.explanation = self._failure_of(run) or ""
        return not self._checks.explanation

    def __repr__(self) -> str:
        return "etdebug_snapshot"

    def assert_match(self, run: Run) -> None:
        if message := self._failure_of(run):
            raise Failure(message)

    def _failure_of(self, run: object) -> str | None:
        if not isinstance(run, Run):
            raise Failure(f"etdebug_snapshot compares with a Run from etdebug.run, not with {type(run).__name__}")
        return self._checks.failure_of(run, self._name, snapshot=True)


def explanation_of(left: object, right: object) -> list[str] | None:
    for side in (left, right):
        if isinstance(side, SnapshotAssertion):
            return ["run == etdebug_snapshot", *side._checks.explanation.splitlines()[:2], "(in full below)"]
    return None
