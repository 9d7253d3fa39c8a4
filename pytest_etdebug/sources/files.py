"""A lowering of which we have only the record, and perhaps the program and a dump."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch.devtools import ETRecord
from executorch.devtools.etdump.schema_flatcc import RunData

from pytest_etdebug._util.errors import ETDebugError, root_cause, unknown
from pytest_etdebug._util.files import shown
from pytest_etdebug.data.capture import Record
from pytest_etdebug.data.case import Backend, GivenFiles, Tolerance
from pytest_etdebug.data.lowered import DeviceFiles, Lowered
from pytest_etdebug.lowering import export
from pytest_etdebug.lowering.backends import as_backend
from pytest_etdebug.lowering.presets import PRESETS, backend_for, preset_name
from pytest_etdebug.readers import dumps, internals, programs, records
from pytest_etdebug.readers.operator_libraries import load_operators_of
from pytest_etdebug.rules.dump import record_misfits


def from_files(given: GivenFiles, folder: Path) -> Lowered:
    path = Path(given.etrecord) if isinstance(given.etrecord, str | os.PathLike) else None
    if path is None and not isinstance(given.etrecord, ETRecord):
        hint = "; give a program manager to run or check" if hasattr(given.etrecord, "get_etrecord") else ""
        raise ETDebugError(f"load takes an ETRecord or the path of one, not {type(given.etrecord).__name__}{hint}")
    load_operators_of(path, given.imports)
    record = given.etrecord if path is None else _parse(path)
    backend = _backend(given.backend, record)
    methods = records.read(record, backend.reference_graph)
    if given.method is not None and given.method not in methods:
        raise ETDebugError(unknown("method", given.method, methods))
    plans = programs.plans_in(given.pte) if given.pte else {}
    if given.pte and (absent := [name for name in methods if name not in plans]):
        raise ETDebugError(f"the program {shown(given.pte)} lacks the record's methods {absent}; it is another model's")

    candidates = {name: part for name, part in methods.items() if given.method in (None, name)}
    by_method = _dump_by_method(given.etdump, methods, candidates, folder) if given.etdump else {}
    inputs, guessed = _inputs(given, record, list(by_method))
    stated = frozenset(inputs.keys() - guessed if given.inputs is not None else ())
    files = DeviceFiles(path, by_method, given.debug_buffer, plans, guessed, stated, given.time_unit)
    tolerance = Tolerance(given.rtol, given.atol).or_that_of(backend)
    return Lowered(backend, record, inputs=inputs, tolerance=tolerance, files=files)


def _parse(path: Path) -> ETRecord:
    try:
        return records.parse(path)
    except records.RoundTripFailure as failure:
        cause = root_cause(failure).partition("\n")[0]
        raise ETDebugError(f"the record {shown(path)} does not parse: {cause}") from failure


def _backend(given: object, record: ETRecord) -> Backend:
    """Only for how its runtime logs, so a preset need not be installed."""
    if given is None:
        maps = (internals.raw_maps(record)["delegate map"] or {}).values()
        entries = (entry for method in maps if isinstance(method, dict) for entry in method.values())
        return backend_for({str(entry.get("name", "")) for entry in entries if isinstance(entry, dict)})
    if isinstance(given, str) and ":" not in given:
        return Backend(preset_name(given), **PRESETS[preset_name(given)].ids)
    with export.stage("making the backend"):
        return as_backend(given)


def _dump_by_method(
    path: Path, methods: Mapping[str, Record], candidates: Mapping[str, Record], folder: Path
) -> dict[str, Path]:
    """A block does not name its method, so each goes to the one that it fits best."""
    blocks = dumps.decode(path)
    # These show that the runtime logs a method's own events, by whose absence a failed call is known.
    loading = [block for block in blocks[:1] if not dumps.of_blocks([block], path).events]
    by_method: dict[str, list[RunData]] = defaultdict(list)
    for block in blocks if len(methods) > 1 else ():
        if (dump := dumps.of_blocks([*loading, block], path)).events:
            last = dump.replayable_call.timing.stopped_in
            misfits = {name: len(record_misfits(part, dump.events, last)) for name, part in methods.items()}
            best = min(candidates, key=lambda name: (misfits[name], name != "forward"))
            if misfits[best] == 0 or all(misfits.values()):  # else it is of a method that was not asked for
                by_method[best].append(block)
    if not by_method:
        return {"forward" if "forward" in candidates else next(iter(candidates)): path}
    found = {name: folder / f"calls-{position}.etdump" for position, name in enumerate(by_method)}
    for name, own in by_method.items():
        dumps.write([*loading, *own], found[name])
    return found


def _inputs(given: GivenFiles, record: ETRecord, ran: list[str]) -> tuple[dict[str, list[Any]], frozenset[str]]:
    """Each method's inputs, and the methods for which they are only a guess."""
    stated = _loaded(Path(given.inputs)) if isinstance(given.inputs, os.PathLike | str) else given.inputs
    by_method = isinstance(stated, Mapping) and bool(stated.keys() & set(ran))
    inputs, guessed = {}, set()
    for name in ran:
        edge = records.edge_programs(record)[name]
        if (own := stated.get(name) if by_method else stated) is not None:
            inputs[name] = export.flatten(export.arguments(own))
            if misfit := programs.misfit_of_inputs(edge, inputs[name]):
                raise ETDebugError(f"the given inputs don't fit the method {name}: {misfit}")
        elif name == "forward" and (own := internals.representative_inputs(record)) is not None:
            inputs[name] = export.flatten(own)
            if internals.reference_outputs(record) is None:  # no bundled program ties the dump to them
                guessed.add(name)
        elif (example := export.example_inputs(edge)) is not None:
            inputs[name] = example
            guessed.add(name)
    return inputs, frozenset(guessed)


def _loaded(path: Path) -> Any:
    try:
        return torch.load(path, weights_only=True, map_location="cpu")
    except OSError as error:
        raise ETDebugError(f"can't read the inputs {shown(path)}: {error.strerror or 'the file is damaged'}") from error
    except Exception as error:
        raise ETDebugError(f"{shown(path)} holds no inputs; write them with torch.save((x, y), path)") from error
