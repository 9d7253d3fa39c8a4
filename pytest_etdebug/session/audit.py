"""``--etdebug-audit``: checks every program that any test emits."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_etdebug import pipeline
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.session.item_checks import ItemChecks

if TYPE_CHECKING:
    from pytest_etdebug.lowering.observer import Emission


class Audit:
    def __init__(self, checks_of: Callable[[pytest.Item], ItemChecks]) -> None:
        self._checks_of = checks_of
        self._current: ItemChecks | None = None
        self._is_observing = False
        self._emitted_on_import: dict[Path, list[Emission]] = defaultdict(list)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if config.option.collectonly or config.pluginmanager.has_plugin("dsession"):  # that process runs no test
            return
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        try:
            stack.enter_context(pipeline.auditing(self._perform, self._on_outcome))
        except ETDebugError as error:
            raise pytest.UsageError(f"etdebug: {error}") from None
        self._is_observing = True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        """A program that a module emits when it is imported is checked with the module's first test."""
        if not self._is_observing:
            return (yield)
        from pytest_etdebug.lowering.observer import observing

        with observing(self._emitted_on_import[collector.path].append):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._current = None if item.get_closest_marker("no_etdebug_audit") else self._checks_of(item)
        if self._current:
            self._current.ledger(audited=True)
            for path in [path for path in self._emitted_on_import if item.path.is_relative_to(path)]:
                for emission in self._emitted_on_import.pop(path):
                    pipeline.audit(emission, self._perform, self._on_outcome)
        return (yield)

    def pytest_runtest_logfinish(self) -> None:
        if self._is_observing:
            from pytest_etdebug.lowering.observer import forget_finished_lowerings

            self._current = None
            forget_finished_lowerings()

    def _perform(self, work: pipeline.Work) -> Checked | None:
        return self._current.ledger(audited=True).check(work) if self._current else None

    def _on_outcome(self, outcome: Checked | str, emitted_at: str) -> None:
        assert self._current is not None
        self._current.ledger(audited=True).add_audited(outcome, emitted_at)
