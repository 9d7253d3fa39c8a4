"""How a check fails a test."""

import traceback
from types import TracebackType

import pytest

from pytest_etdebug._util.errors import ETDebugError, causes
from pytest_etdebug._util.quiet import is_library_file
from pytest_etdebug.reports.escaping import printable


class Failure(pytest.fail.Exception, AssertionError, ETDebugError):  # type: ignore[name-defined]
    """pytest shows only its message, and ``pytest.raises`` can take it as any of its three bases."""

    __module__ = "builtins"  # as pytest's own does, to leave room for the message in the one-line summary

    def __init__(self, message: object) -> None:
        pytest.fail.Exception.__init__(self, printable(message), pytrace=False)


def is_our_fault(error: Exception) -> bool:
    """Whether an exception is a bug in this package.

    It is not if the user's code raised it, or made a warning an error.
    """
    frames = traceback.walk_tb(error.__traceback__)
    return not isinstance(error, Warning) and all(is_library_file(frame.f_code.co_filename) for frame, _ in frames)


def failure_from(error: ETDebugError) -> Failure:
    """If the user's own code raised, its frames become the failure's, so that they are shown and --pdb stops there."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(causes(error)[-1].__traceback__)
        if not is_library_file(frame.f_code.co_filename)
    ]
    failure, tail = Failure(error), None
    for frame, line in reversed(frames):
        tail = TracebackType(tail, frame, frame.f_lasti, line)
    failure.pytrace = bool(frames)
    return failure.with_traceback(tail)
