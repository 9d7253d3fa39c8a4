"""A generated model as a test of the suite."""

import shlex
from functools import partial
from typing import TYPE_CHECKING

import pytest

from pytest_etdebug.pytest_plugin.collectors import CaseTest

if TYPE_CHECKING:
    from pytest_etdebug.pytest_plugin.item_checks import ItemChecks


def generated_test(parent: pytest.Collector, name: str, backend: str) -> CaseTest:
    def test(_etdebug_checks: "ItemChecks", request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        _check(_etdebug_checks, name, backend, request.node.nodeid)

    item = CaseTest.from_parent(parent, name=f"{name}[{backend}]", callobj=test)
    item.add_marker("etdebug")
    return item


def _check(checks: "ItemChecks", name: str, backend: str, nodeid: str) -> None:
    __tracebackhide__ = True
    # Collection imports this module, and must stay quick.
    from pytest_etdebug import pipeline
    from pytest_etdebug.pytest_plugin.failure import Failure

    sources: list[str] = []

    run = checks.perform(backend, partial(pipeline.check_generated, name, backend, sources.append), ())
    if errors := checks.errors_of(run):
        raise Failure(f"{errors}\n\nthe generated model:\n{sources[0]}\nto run it alone: pytest {shlex.quote(nodeid)}")
