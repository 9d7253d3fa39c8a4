"""A generated model as a test of the suite."""

import shlex
from typing import Any

import pytest

from pytest_etdebug.session.collectors import CaseTest


def generated_test(parent: pytest.Collector, name: str, backend: str) -> CaseTest:
    def test(_etdebug_checks: Any, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        _check(_etdebug_checks, name, backend, request.node.nodeid)

    item = CaseTest.from_parent(parent, name=f"{name}[{backend}]", callobj=test)
    item.add_marker("etdebug")
    return item


def _check(checks: Any, name: str, backend: str, nodeid: str) -> None:
    __tracebackhide__ = True
    from pytest_etdebug import pipeline
    from pytest_etdebug.session.failure import Failure

    sources: list[str] = []

    def work(*arguments: Any) -> Any:
        return pipeline.check_generated(name, backend, sources.append, *arguments)

    run = checks.perform(backend, work, ())
    if errors := checks.errors_of(run):
        raise Failure(f"{errors}\n\nthe generated model:\n{sources[0]}\nto run it alone: pytest {shlex.quote(nodeid)}")
