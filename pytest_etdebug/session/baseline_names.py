"""The names under which tests stand in the baseline."""

import re
from collections.abc import Iterator

import pytest

from pytest_etdebug.session import options
from pytest_etdebug.session.results import SessionResults
from pytest_etdebug.snapshots.names import folder_of

_AUDITED = " (audit)"


def of_test(nodeid: str, *, audited: bool = False) -> str:
    """What the audit finds has its own name, since a run without the audit says nothing about it."""
    without_xdist_group = re.sub(r"@[^\]]*$", "", nodeid)
    return re.sub(r"^[^:]*site-packages/", "", without_xdist_group) + _AUDITED * audited


def of_deleted_tests(results: SessionResults, session: pytest.Session) -> Iterator[str]:
    """Only after a complete run, and only where the test's file was collected whole."""
    census, root = results.census, results.config.rootpath
    if census is None or results.why_incomplete(session):
        return
    collected = {of_test(nodeid) for nodeid in census["tests"]}
    # A skipped test may not have produced its real parameters.
    doubtful = {of_test(n).partition("[")[0] for n in census["tests"] if results.outcome_for_files(n) != "passed"}
    whole = set(census["folders"]) - set(census["partial"])
    for name in options.baseline(results.config):
        test = name.removesuffix(_AUDITED)
        file, _, function = test.partition("::")
        is_gone = test not in collected and test.partition("[")[0] not in doubtful
        if is_gone and function and str(folder_of(root / file)) in whole and file != options.SUITE:
            yield name
