"""``--etdebug-audit``: tells the audit whose code is running, and when that has ended."""

import contextlib
import json
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_etdebug._util.quiet import is_library_file
from pytest_etdebug.harness.auditor import Audit, Owner
from pytest_etdebug.harness.ledger import Ledger
from pytest_etdebug.pytest_plugin import baseline_names
from pytest_etdebug.pytest_plugin.entries import SharedEntry
from pytest_etdebug.pytest_plugin.run_results import SessionResults
from pytest_etdebug.reports import artifacts
from pytest_etdebug.snapshots.file_names import safe_name

if TYPE_CHECKING:
    from pytest_etdebug.pytest_plugin.item_checks import ItemChecks

_LEFT_OUT = "no_etdebug_audit"
_Shared = tuple[Path, str]
"""An import, a hook or a fixture that lowers a model for several tests, and its file."""


class PytestAudit:
    NAME = "etdebug-audit"

    def __init__(self, config: pytest.Config, checks_of: Callable[[pytest.Item], "ItemChecks"]) -> None:
        """The plugin is made before the options are parsed, so that it sees what the first conftest.py files lower."""
        self._config, self._checks_of = config, checks_of
        self._audit, self._listening = Audit(self._owner_now), contextlib.ExitStack()
        self._audit.thread = None  # nothing can be checked until the session starts
        self._shared: dict[_Shared, Owner] = {}
        self._fixtures: list[_Shared] = []
        self._test: Owner | None = None
        self._node: pytest.Item | pytest.Collector | None = None
        config.add_cleanup(self._listening.close)
        self._listening.enter_context(self._audit.listening())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        if self._config.option.collectonly or self._config.pluginmanager.has_plugin("dsession"):  # it runs no test
            self._listening.close()
            self._shared.clear()
        self._audit.thread = threading.current_thread()
        for owner in list(self._shared.values()):
            self._audit.check_waiting(owner)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._node = collector

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._node, self._test = item, None
        if not item.get_closest_marker(_LEFT_OUT):
            ledger = self._checks_of(item).ledger(audited=True)
            self._test = Owner(lambda: ledger)
        try:
            return (yield)
        except BaseException:
            self._settle_test()
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._settle_test()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._settle_test()
            self._audit.forget_finished_lowerings()
            self._node = self._test = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        key = baseline_names.of_fixture(fixturedef, request)
        # Finalizers run last to first, so these two enclose the fixture's own.
        request.addfinalizer(lambda: self._leave_fixture(key, for_good=True))
        self._fixtures.append(key)
        try:
            return (yield)
        finally:
            self._leave_fixture(key, for_good=False)
            request.addfinalizer(lambda: self._fixtures.append(key))

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        for (file, what), owner in list(self._shared.items()):
            self._audit.settle(owner)
            if owner.ledger.cases and not _is_left_out(session, file, what):
                self._results.shared.append(self._entry_of(owner.ledger))
            owner.ledger.remove_files()
        return (yield)

    @property
    def _results(self) -> SessionResults:
        results = self._config.pluginmanager.get_plugin(SessionResults.NAME)
        assert isinstance(results, SessionResults)
        return results

    def _settle_test(self) -> None:
        if self._test:
            self._audit.settle(self._test)

    def _leave_fixture(self, key: _Shared, *, for_good: bool) -> None:
        self._fixtures.remove(key)
        if for_good and key in self._shared:
            self._audit.settle(self._shared[key])

    def _owner_now(self) -> Owner | None:
        """Whose code is running.

        An import or a shared fixture is its own owner, so that the order of tests does not matter.
        """
        if imported := _file_being_imported():
            return self._shared_owner(imported, baseline_names.IMPORT)
        if self._fixtures:
            return self._shared_owner(*self._fixtures[-1])
        if isinstance(self._node, pytest.Item):
            return self._test
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        own = [Path(file) for file in files if not is_library_file(file)]
        return self._shared_owner(own[0] if own else self._config.rootpath, baseline_names.HOOK)

    def _shared_owner(self, file: Path, what: str) -> Owner:
        def open_ledger(beside: Path = self._node.path if self._node else file) -> Ledger:
            title, baseline_key = baseline_names.of_shared(self._config, file, what, beside)
            return Ledger(self._results.context, title, baseline_key)

        return self._shared.setdefault((file, what), Owner(open_ledger))

    def _entry_of(self, ledger: Ledger) -> SharedEntry:
        failures = list(dict.fromkeys(ledger.failures))
        if folder := self._results.context.options.artifacts:
            for number, files in ledger.files.items():
                failures += artifacts.keep(files, folder / f"{safe_name(ledger.name)}+{number}")
        entry = SharedEntry(name=ledger.name, cases=ledger.cases, met=ledger.met(), failures=failures)
        return json.loads(json.dumps(entry))  # type: ignore[no-any-return]


def _file_being_imported() -> Path | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        spec = frame.f_globals.get("__spec__") if frame.f_code.co_name == "<module>" else None
        if getattr(spec, "origin", None) == frame.f_code.co_filename and frame.f_globals["__name__"] != "__main__":
            return Path(frame.f_code.co_filename)
        if frame.f_globals.get("__name__") == "_pytest.runner":
            break
    return None


def _is_left_out(session: pytest.Session, file: Path, what: str) -> bool:
    """Whether every test that uses the shared code is marked ``no_etdebug_audit``."""
    fixture = what.removesuffix(baseline_names.FIXTURE).rpartition("::")[2].partition("[")[0]
    served = [
        item for item in session.items if item.path.is_relative_to(file.parent if file.stem == "conftest" else file)
    ]
    served = [item for item in served if fixture in getattr(item, "fixturenames", ())] or served
    return bool(served) and all(item.get_closest_marker(_LEFT_OUT) for item in served)
