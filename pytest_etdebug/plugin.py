"""pytest's hooks and fixtures. Every pytest run imports this module, so all work is imported lazily."""

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_etdebug.session import options
from pytest_etdebug.session.ledger import Ledger

if TYPE_CHECKING:
    from pytest_etdebug.session.fixtures import ETDebug, SnapshotAssertion
    from pytest_etdebug.session.journal import Journal

_FIXTURES = frozenset({"etdebug", "etdebug_snapshot"})
_JOURNAL = pytest.StashKey["Journal"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "etdebug: the test checks ExecuTorch's debug handles")
    config.pluginmanager.register(Ledger(config), Ledger.NAME)
    options.configure(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name.endswith((".etdebug.yaml", ".etdebug.yml")) and (
        options.is_enabled(parent.config) or parent.session.isinitpath(file_path)
    ):
        from pytest_etdebug.session.collectors import CaseFile

        return CaseFile.from_parent(parent, path=file_path)
    return None


def pytest_itemcollected(item: pytest.Item) -> None:
    if not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        item.add_marker("etdebug")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> Generator[None, None, None]:
    if backends := options.suite_backends(session.config):
        from pytest_etdebug.session.collectors import Suite

        items += session.genitems(Suite.create(session, backends, options.path(session.config, "suite_snapshots")))
    # Like a collection error, a case file that can't be read is reported whatever -k selects.
    broken = [item for item in items if getattr(item, "is_broken_case_file", False)]
    for item in broken:
        items.remove(item)
    yield
    items += broken


@pytest.fixture
def _etdebug_journal(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Journal"]:
    from pytest_etdebug.session.journal import Journal

    journal = request.node.stash[_JOURNAL] = Journal(request.node, tmp_path_factory.mktemp("etdebug"))
    yield journal
    journal.close()


@pytest.fixture
def etdebug(_etdebug_journal: "Journal") -> "ETDebug":
    """Export, lower and run a model, and check its debug handles: run, check, load and check_passes."""
    from pytest_etdebug.session.fixtures import ETDebug

    return ETDebug(_etdebug_journal)


@pytest.fixture
def etdebug_snapshot(_etdebug_journal: "Journal") -> "SnapshotAssertion":
    """``assert run == etdebug_snapshot`` holds if the run has no error and matches its stored snapshot."""
    from pytest_etdebug.session.fixtures import SnapshotAssertion

    return SnapshotAssertion(_etdebug_journal)


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    fixtures = sys.modules.get("pytest_etdebug.session.fixtures")
    sides = [side for side in (left, right) if fixtures and isinstance(side, fixtures.SnapshotAssertion)]
    return sides[0]._explanation() if op == "==" and sides else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    except BaseException as error:
        if _JOURNAL in item.stash:
            item.stash[_JOURNAL].settle(error)
        raise
    if _JOURNAL in item.stash:
        item.stash[_JOURNAL].settle(None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _JOURNAL in item.stash:
        item.stash[_JOURNAL].annotate(report)
        if report.when == "teardown":
            del item.stash[_JOURNAL]
    elif not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        vars(report)["etdebug"] = {"suite": getattr(item, "suite", None)}
    return report
