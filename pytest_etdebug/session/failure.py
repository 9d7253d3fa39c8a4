"""How a check fails a test."""

import pytest

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.reports.text import printable


class Failure(pytest.fail.Exception, AssertionError, ETDebugError):  # type: ignore[name-defined]
    """pytest shows only its message, and ``pytest.raises`` can take it as any of its three bases."""

    __module__ = "builtins"  # as pytest's own does, to leave room for the message in the one-line summary

    def __init__(self, message: object) -> None:
        pytest.fail.Exception.__init__(self, printable(message), pytrace=False)
