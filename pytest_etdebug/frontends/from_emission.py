"""A lowering that someone else's code performed while we observed it."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.data.case import Settings
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.frontends.given_calls import as_calls, read_inputs, with_calls
from pytest_etdebug.lowering.export import example_inputs
from pytest_etdebug.lowering.presets import backend_for
from pytest_etdebug.observer.observing import Emission
from pytest_etdebug.readers import programs, records
from pytest_etdebug.runners.chosen import chosen_runner


def from_emission(emission: Emission, settings: Settings, folder: Path) -> Lowered:
    manager = emission.manager
    if emission.record is None:
        raise ETDebugError(f"the program can't be checked: {emission.trace.unavailable or 'it has no edge graph'}")
    inputs: dict[str, list[Any]] = {}
    missing_because = "the exported program has no example inputs"
    for name, edge in records.edge_programs(emission.record).items():
        if (found := example_inputs(edge)) is None:
            continue
        if misfit := programs.misfit_of_inputs(edge, found):
            missing_because = f"the example inputs don't fit: {misfit}"
        else:
            inputs[name] = found
    record = copy.copy(emission.record)
    backend = backend_for(programs.backend_ids(manager))
    lowered = Lowered(
        backend,
        record,
        manager,
        inputs,
        missing_because,
        chosen_runner(None, backend, settings),
        trace=emission.trace,
        exported=emission.exported,
        emitted_at=emission.emitted_at,
        runs_if_possible=True,
        record_lost_in=emission.record_lost_in,
    )
    if settings.calls is not None:
        lowered = with_calls(lowered, _calls_in(settings.calls, records.edge_programs(record)), None, folder)
    records.add_inputs(record, lowered.inputs)
    return lowered


def _calls_in(path: Path, edges: Mapping[str, Any]) -> list[Any]:
    if len(edges) > 1 and "forward" not in edges:
        raise ETDebugError(f"--inputs gives the calls of forward, and the program has only the methods {list(edges)}")
    return as_calls(read_inputs(path), edges.get("forward") or next(iter(edges.values())))
