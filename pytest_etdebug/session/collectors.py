"""Makes ordinary pytest tests of case files and of the built-in suite. Nothing here imports torch."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest

from pytest_etdebug._util.errors import ETDebugError, nearest
from pytest_etdebug.snapshots.names import FOLDER, safe_name
from pytest_etdebug.sources.case_files import reader as case_file
from pytest_etdebug.sources.case_files.folder_imports import importable
from pytest_etdebug.sources.case_files.specs import CaseSpec, Reference, label

BUILT_IN_CASES = Path(__file__).parents[1] / "suites" / "built_in.yaml"
_XFAIL_LINE = re.compile(r"(?P<model>[^\[:]+?)\s*(\[(?P<backend>[^\]]+)\])?\s*:\s*(?P<reason>\S.*)")


class CaseTest(pytest.Function):
    spec: CaseSpec
    suite: str | None = None
    snapshot_folder: Path | None = None

    @classmethod
    def create(cls, parent: pytest.Collector, spec: CaseSpec, backend: str | Reference) -> "CaseTest":
        def test(etdebug: Any) -> None:
            with contextlib.nullcontext() if spec.path == BUILT_IN_CASES else importable(spec.path.parent):
                etdebug.check(**etdebug._journal.attempt(label(backend), lambda: _arguments(spec, backend)))

        item = cls.from_parent(parent, name=f"{spec.name}[{label(backend)}]", callobj=test)
        item.spec = spec
        for marker, reasons in ((pytest.mark.skip, spec.skip), (pytest.mark.xfail, spec.xfail)):
            if reason := reasons.get(label(backend)) or reasons.get(None):
                item.add_marker(marker(reason=reason))
        return item

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.spec.line - 1, self.name


def _arguments(spec: CaseSpec, backend: str | Reference) -> dict[str, Any]:
    from pytest_etdebug.sources.case_files.building import check_arguments

    return check_arguments(spec, backend)


class BrokenFile(pytest.Item):
    """A failing test rather than a collection error, which would keep all other files from running."""

    is_broken_case_file = True
    problem: str

    @classmethod
    def create(cls, parent: pytest.Collector, error: ETDebugError, name: str = "case-file") -> "BrokenFile":
        item = cls.from_parent(parent, name=name)
        item.problem = str(error)
        item.add_marker("etdebug")
        return item

    def runtest(self) -> None:
        pytest.fail(self.problem, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            specs = case_file.read(self.path)
        except ETDebugError as error:
            if any(f"{self.path.name}::" in argument for argument in self.config.args):
                raise self.CollectError(str(error)) from None  # pytest would only say "not found"
            yield BrokenFile.create(self, error)
            return
        yield from (CaseTest.create(self, spec, backend) for spec in specs for backend in spec.backends)


class Suite(pytest.File):
    backends: Sequence[str]
    snapshots: Path | None

    @classmethod
    def create(cls, session: pytest.Session, backends: Sequence[str], snapshots: Path | None) -> "Suite":
        suite = cls.from_parent(session, path=session.config.rootpath / "etdebug-suite", nodeid="etdebug-suite")
        if snapshots and snapshots.name == FOLDER:
            snapshots /= suite.name  # there, a backend's folder would pass for that of a deleted test file
        suite.backends, suite.snapshots = backends, snapshots
        return suite

    def collect(self) -> Iterator[pytest.Item]:
        try:
            specs = self._specs()
            expected_failures = self._expected_failures([spec.name for spec in specs])
        except ETDebugError as error:
            yield BrokenFile.create(self, error, name="configuration")
            return
        for backend in self.backends:
            for spec in specs:
                spec = replace(spec, snapshot=spec.snapshot and self.snapshots is not None)
                item = CaseTest.create(self, spec, backend)
                item.suite = backend
                item.snapshot_folder = self.snapshots / safe_name(backend) if self.snapshots else None
                for model, pattern, reason in expected_failures:
                    if fnmatchcase(spec.name, model) and fnmatchcase(_spelled(backend), _spelled(pattern)):
                        item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
                yield item

    def _specs(self) -> list[CaseSpec]:
        if self.snapshots and "__snapshots__" in self.snapshots.parts:
            raise ETDebugError("etdebug_suite_snapshots is inside __snapshots__, where syrupy would delete its files")
        specs: dict[str, CaseSpec] = {}
        for path in (BUILT_IN_CASES, *self.config.getini("etdebug_suite_cases")):
            for spec in case_file.read(path):
                if spec.name in specs:
                    raise ETDebugError(f"{spec.path}:{spec.line}: the suite already has a model named {spec.name!r}")
                specs[spec.name] = spec
        return list(specs.values())

    def _expected_failures(self, models: list[str]) -> list[tuple[str, str, str]]:
        found = []
        for line in self.config.getini("etdebug_suite_xfail"):
            match = _XFAIL_LINE.fullmatch(line.strip())
            if match is None:
                raise ETDebugError(
                    f"etdebug_suite_xfail: {line!r} must read 'model: reason' or 'model[backend]: reason'"
                )
            if not any(fnmatchcase(model, match["model"]) for model in models):
                raise ETDebugError(
                    f"etdebug_suite_xfail: the suite has no model {match['model']!r}.{nearest(match['model'], models)}"
                )
            found.append((match["model"], match["backend"] or "*", match["reason"]))
        return found


def _spelled(backend: str) -> str:
    return backend if ":" in backend else backend.lower().replace("_", "-")
