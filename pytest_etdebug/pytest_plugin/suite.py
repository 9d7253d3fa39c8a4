"""The built-in suite as pytest tests, for each backend. Nothing here imports torch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest

from pytest_etdebug._util.errors import ETDebugError, nearest
from pytest_etdebug.case_files import case_reader
from pytest_etdebug.case_files.case_reader import CaseSpec
from pytest_etdebug.lowering.presets import PRESETS, why_unavailable
from pytest_etdebug.pytest_plugin import pytest_options
from pytest_etdebug.pytest_plugin.collectors import BUILT_IN_CASES, BrokenFile, CaseTest
from pytest_etdebug.pytest_plugin.generated_tests import generated_test
from pytest_etdebug.snapshots.file_names import FOLDER, safe_name

_XFAIL_LINE = re.compile(r"(?P<model>[^\[:]+?)\s*(\[(?P<backend>[^\]]+)\])?\s*:\s*(?P<reason>\S.*)")


class Suite(pytest.File):
    backends: Sequence[str]
    snapshots: Path | None

    @classmethod
    def create(cls, session: pytest.Session, backends: Sequence[str]) -> "Suite":
        suite = cls.from_parent(
            session, path=session.config.rootpath / pytest_options.SUITE, nodeid=pytest_options.SUITE
        )
        snapshots = pytest_options.path(session.config, "suite_snapshots")
        if snapshots and snapshots.name == FOLDER:
            snapshots /= suite.name  # there, a backend's folder would pass for that of a deleted test file
        suite.backends, suite.snapshots = backends, snapshots
        return suite

    def collect(self) -> Iterator[pytest.Item]:
        try:
            specs = self._specs()
            named = [model for model, _ in pytest_options.suite_ids(self.config) if model and model not in specs]
            generated = list(dict.fromkeys([*pytest_options.generated_models(self.config), *named]))
            for model in named:
                if not pytest_options.is_generated(f"{pytest_options.SUITE}::{model}[]"):
                    raise ETDebugError(f"the suite has no model {model!r}.{nearest(model, specs)}")
            expected_failures = self._expected_failures([*specs, *generated])
        except ETDebugError as error:
            yield BrokenFile.create(self, error, name="configuration")
            return
        for backend in self.backends:
            if backend in PRESETS and (reason := why_unavailable(backend)):
                yield BrokenFile.create(self, ETDebugError(reason), name=f"installation[{backend}]")
                continue
            for model in (name for name in (*specs, *generated) if self._is_selected(name, backend)):
                item = self._test(specs[model], backend) if model in specs else generated_test(self, model, backend)
                item.suite = backend
                item.snapshot_folder = self.snapshots / safe_name(backend) if self.snapshots else None
                for model_pattern, backend_pattern, reason in expected_failures:
                    if fnmatchcase(model, model_pattern) and fnmatchcase(_spelled(backend), _spelled(backend_pattern)):
                        item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
                yield item

    def _is_selected(self, model: str, backend: str) -> bool:
        ids = pytest_options.suite_ids(self.config) or [(None, None)]
        return any(name in (None, model) and _spelled(own or backend) == _spelled(backend) for name, own in ids)

    def _test(self, spec: CaseSpec, backend: str) -> CaseTest:
        keys = spec.keys.model_copy(update={"snapshot": spec.keys.snapshot and self.snapshots is not None})
        return CaseTest.create(self, replace(spec, keys=keys), backend, _ask_the_flow)

    def _specs(self) -> dict[str, CaseSpec]:
        if self.snapshots and "__snapshots__" in self.snapshots.parts:
            raise ETDebugError("etdebug_suite_snapshots is inside __snapshots__, where syrupy would delete its files")
        specs: dict[str, CaseSpec] = {}
        for path in (BUILT_IN_CASES, *self.config.getini("etdebug_suite_cases")):
            for spec in case_reader.read(path):
                if specs.setdefault(spec.keys.name, spec) is not spec:
                    raise spec.mistake(f"the suite already has a model named {spec.keys.name!r}")
        return specs

    def _expected_failures(self, models: list[str]) -> list[tuple[str, str, str]]:
        found = []
        for line in self.config.getini("etdebug_suite_xfail"):
            match = _XFAIL_LINE.fullmatch(line.strip())
            if match is None:
                raise ETDebugError(
                    f"etdebug_suite_xfail: {line!r} must read 'model: reason' or 'model[backend]: reason'"
                )
            is_generated = match["model"].startswith("random-")
            if not is_generated and not any(fnmatchcase(model, match["model"]) for model in models):
                raise ETDebugError(
                    f"etdebug_suite_xfail: the suite has no model {match['model']!r}.{nearest(match['model'], models)}"
                )
            found.append((match["model"], match["backend"] or "*", match["reason"]))
        return found


def _spelled(backend: str) -> str:
    return backend if ":" in backend else backend.lower().replace("_", "-")


def _ask_the_flow(request: pytest.FixtureRequest, arguments: dict[str, Any]) -> None:
    """A ``TestFlow`` lists the tests that it skips or expects to fail, by parts of their names."""
    from pytest_etdebug.data.case import Settings
    from pytest_etdebug.lowering.backends import FlowBackend, as_backend
    from pytest_etdebug.lowering.export import stage
    from pytest_etdebug.pipeline import working

    with working(Settings()), stage("making the backend"):
        arguments["backend"] = backend = as_backend(arguments["backend"])
    if isinstance(backend, FlowBackend):
        name = f"test_{request.node.name.partition('[')[0]}"
        if pattern := next((pattern for pattern in backend.flow.skip_patterns if pattern in name), None):
            pytest.skip(f"the TestFlow {backend.flow.name!r} skips {pattern!r}")
        if any(pattern in name for pattern in getattr(backend.flow, "xfail_patterns", ())):
            request.applymarker(pytest.mark.xfail(reason=f"the TestFlow {backend.flow.name!r} expects it to fail"))
