"""Captures a record and a dump that were made elsewhere."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from executorch.devtools import ETRecord

from pytest_etdebug._util.errors import ETDebugError, root_cause, unknown
from pytest_etdebug._util.files import shown
from pytest_etdebug.data.capture import Capture, Method, Values
from pytest_etdebug.data.case import Backend, Tolerance
from pytest_etdebug.inspection.capture import Observer, Ran, synthetic_run
from pytest_etdebug.lowering.export import arguments, flatten
from pytest_etdebug.lowering.lower import load_quantized_kernels
from pytest_etdebug.readers import dumps, internals, records
from pytest_etdebug.rules.dump import record_misfits
from pytest_etdebug.run import Artifacts
from pytest_etdebug.runners.executor import Execution


@dataclass(frozen=True)
class Loaded:
    etrecord: Any
    etdump: Path | None = None
    debug_buffer: Path | None = None
    method: str | None = None
    inputs: Any = None
    tolerance: Tolerance = Tolerance()  # noqa: RUF009


def capture_loaded(given: Loaded, folder: Path) -> tuple[Capture, Artifacts]:
    live = not isinstance(given.etrecord, str | os.PathLike)
    if live and not isinstance(given.etrecord, ETRecord):
        raise ETDebugError(f"load takes an ETRecord or the path of one, not {type(given.etrecord).__name__}")
    record = given.etrecord if live else _parse(Path(given.etrecord))
    methods = [Method(name, part, synthetic=True) for name, part in records.read(record).items()]
    if given.method is not None and given.method not in [method.name for method in methods]:
        raise ETDebugError(unknown("method", given.method, (method.name for method in methods)))

    runs, guessed_inputs = {}, False
    if given.etdump is not None:
        dump = dumps.read(given.etdump, given.debug_buffer)
        # A dump does not name its method.
        candidates = [method for method in methods if given.method in (None, method.name)]
        ran = min(candidates, key=lambda m: (len(record_misfits(m.record, dump.events)), m.name != "forward"))
        methods[methods.index(ran)] = replace(ran, synthetic=False)
        inputs, guessed_inputs = _inputs(given, record, ran.name)
        skipped = "the record has no inputs" if inputs is None else None
        execution = Execution(dump, values_skipped=skipped if given.debug_buffer else "no debug buffer was given")
        runs[ran.name] = Ran(execution, inputs or ())
    for position, method in enumerate(methods):
        if method.synthetic:
            runs[method.name] = synthetic_run(method, folder / f"method-{position}.etdump")

    observer = Observer(record, folder, Backend(""), given.tolerance)
    if live:
        observer.save()
    else:
        observer.came_from(Path(given.etrecord))
    observed = observer.observe(methods, runs)
    if guessed_inputs:
        observed = tuple(map(_doubt_inputs, observed))
    backends = {delegate.backend for method in methods for delegate in method.record.maps.delegates.values()}
    capture = Capture(
        observed,
        backend="+".join(sorted(backends)) or "portable",
        runner="loaded" if given.etdump else "none",
        round_trip_error=observer.round_trip_error,
        live=live,
    )
    real = [method.name for method in methods if not method.synthetic]
    return capture, Artifacts(
        etrecord=record,
        etrecord_path=observer.file.path if observer.file else None,
        parsed_etrecord=observer.parsed(),
        etdumps={name: ran.execution.dump.path for name, ran in runs.items() if name in real or not real},
        debug_buffers=dict.fromkeys(real, given.debug_buffer) if given.debug_buffer else {},
    )


def _parse(path: Path) -> Any:
    load_quantized_kernels()
    try:
        return records.parse(path)
    except records.RoundTripFailure as failure:
        cause = root_cause(failure).partition("\n")[0]
        raise ETDebugError(f"the record {shown(path)} does not parse: {cause}") from failure


def _inputs(given: Loaded, record: Any, method: str) -> tuple[list[Any] | None, bool]:
    """The inputs of the run, and whether they are only a guess."""
    if given.inputs is not None:
        return flatten(arguments(given.inputs)), False
    if method == "forward" and (stated := internals.representative_inputs(record)) is not None:
        return flatten(stated), False
    example = records.edge_programs(record)[method].example_inputs
    return (flatten(example) if example else None), True


def _doubt_inputs(method: Method) -> Method:
    """If no logged value that depends on every input is any node's, the run had other inputs than the export."""
    graph = method.record.graph
    fed_by: dict[str, frozenset[str]] = {}
    for node in graph.nodes:
        own = frozenset([node.name] if node.kind == "input" and not node.in_body else [])
        fed_by[node.name] = own.union(*(fed_by[name] for name in node.inputs))
    confirmed, suspect = set[str](), set[str]()
    for value in method.values.logged:
        found = [value.match] if value.match else value.others
        confirmed.update(*(fed_by[name] for name in found if name in fed_by))
        if not found and not value.unchecked:
            suspect.update(*(fed_by[n.name] for h in value.handles for n in graph.by_handle.get(h, ())))
    if suspect <= confirmed:
        return method
    reason = "the dump seems to be of other inputs than the record's example inputs; give the real ones as inputs="
    return replace(method, values=Values(skipped=reason))
