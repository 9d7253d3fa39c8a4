"""Makes a Run work with syrupy's own ``snapshot`` fixture, which would store its ``repr`` and pass."""

from collections.abc import Callable
from typing import Any

import pytest
from syrupy.assertion import SnapshotAssertion

from pytest_etdebug.reports.run import Run, checked_of

_INSTALLED = pytest.StashKey[bool]()
_DEPTH = 4  # also ends a cycle


def install(config: pytest.Config, explain: Callable[[Run], None]) -> None:
    """Until the session ends. ``snapshot == run`` never asks the Run, so only the assertion itself can tell."""
    if config.stash.setdefault(_INSTALLED, False):
        return
    config.stash[_INSTALLED] = True
    stock = SnapshotAssertion.__eq__

    def equals(assertion: Any, data: Any) -> bool:
        runs: list[Run] = []
        plain = _as_data(data, runs)
        failing = [run for run in runs if checked_of(run).failing_causes]
        if not failing:
            return bool(stock(assertion, plain if runs else data))
        explain(failing[0])
        # It is still compared, with updates off: syrupy deletes a snapshot that no assertion asked for.
        flags = {name: value for name, value in vars(assertion).items() if name.startswith("update_")}
        vars(assertion).update(dict.fromkeys(flags, False))
        try:
            stock(assertion, plain)
        finally:
            vars(assertion).update(flags)
        return False

    patch = pytest.MonkeyPatch()
    patch.setattr(SnapshotAssertion, "__eq__", equals)
    config.add_cleanup(patch.undo)


def _as_data(value: Any, runs: list[Run], depth: int = 0) -> Any:
    if isinstance(value, Run):
        runs.append(value)
        errors = [f"{cause.lead.rule}: {cause.summary}" for cause in checked_of(value).failing_causes]
        return value.as_data() | ({"errors": errors} if errors else {})
    if depth < _DEPTH and type(value) is dict:
        return {key: _as_data(member, runs, depth + 1) for key, member in value.items()}
    if depth < _DEPTH and type(value) in (list, tuple):
        return type(value)(_as_data(member, runs, depth + 1) for member in value)
    return value
