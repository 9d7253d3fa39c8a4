"""Takes a record, with or without its program and dumps, through both Inspectors to a Capture."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_etdebug.data.capture import Logged, Method, Values
from pytest_etdebug.data.case import Backend, Tolerance
from pytest_etdebug.inspection.inspectors import Inspectors, RecordFile
from pytest_etdebug.readers import dumps, internals, records
from pytest_etdebug.readers.records import RoundTripFailure
from pytest_etdebug.replay import compare as values
from pytest_etdebug.rules.resolver import colliding_ids
from pytest_etdebug.rules.views import resolves_nothing
from pytest_etdebug.runners.executor import Execution


@dataclass(frozen=True)
class Ran:
    """A method's execution, with what is needed to compute its values again."""

    execution: Execution
    inputs: Sequence[Any] = ()
    initialized_buffers: Collection[str] = ()


def synthetic_run(method: Method, path: Path) -> Ran:
    dump = dumps.synthesize(dumps.synthetic_events(method.record.maps, method.program), path)
    return Ran(Execution(dump, values_skipped="nothing was executed"))


class Observer:
    def __init__(self, record: Any, folder: Path, backend: Backend, tolerance: Tolerance) -> None:
        self._record, self._folder, self._backend, self._tolerance = record, folder, backend, tolerance
        self._live = True
        self.file: RecordFile | None = None
        self.round_trip_error: str | None = None

    def save(self) -> None:
        path = self._folder / "model.etrecord"
        try:
            records.save(self._record, path)
            self.file = RecordFile(path)
        except RoundTripFailure as failure:
            self.round_trip_error = str(failure)

    def came_from(self, path: Path) -> None:
        self.file, self._live = RecordFile(path, self._record), False

    def parsed(self) -> Any | None:
        if self.file and not self.round_trip_error:
            try:
                return self.file.parsed()
            except RoundTripFailure as failure:
                self.round_trip_error = str(failure)
        return None

    def observe(self, methods: Sequence[Method], runs: Mapping[str, Ran]) -> tuple[Method, ...]:
        inspected = [self._inspect(method, runs[method.name]) if method.name in runs else method for method in methods]
        parsed = self.parsed() if self._live else None
        if parsed is not None:
            by_method = records.read(parsed)
            if lost := [method.name for method in methods if method.name not in by_method]:
                self.round_trip_error, parsed = f"after saving and parsing, the methods {lost} are gone", None
            inspected = [replace(method, parsed=by_method.get(method.name)) for method in inspected]
        return tuple(
            replace(method, values=self._values(method, runs[method.name], parsed)) if method.name in runs else method
            for method in inspected
        )

    def _inspect(self, method: Method, ran: Ran) -> Method:
        dump = ran.execution.dump
        method = replace(method, logged=dump.events)
        extract = None if method.synthetic else self._backend.delegate_id
        inspectors = Inspectors(method.name, dump, replace(self._backend, delegate_id=extract), self.file)
        if self.file and not self.round_trip_error:
            try:
                method = replace(method, from_file=inspectors.from_file())
            except RoundTripFailure as failure:
                self.round_trip_error = str(failure)
        if self.round_trip_error:
            inspectors = replace(inspectors, file=None)
        from_object = inspectors.from_object(self._record)
        method = replace(method, from_object=from_object)
        if resolves_nothing(from_object) and self._has_int_keys(method):
            method = replace(method, rekeyed=inspectors.from_object(internals.with_string_keys(self._record)))

        heard = {(event.instruction, event.delegate_id) for event in dump.events}
        unheard = [
            Logged(str(key), at, key, key) for at, key in colliding_ids(method.record.maps) if (at, key) not in heard
        ]
        if unheard and inspectors.file:
            probe = dumps.synthesize(unheard, self._folder / "probe.etdump")
            method = replace(method, probed=Inspectors(method.name, probe, Backend(""), self.file).from_file())
        return method

    def _has_int_keys(self, method: Method) -> bool:
        handle_map = internals.raw_maps(self._record)["handle map"] or {}
        return any(isinstance(index, int) for index in handle_map.get(method.name) or ())

    def _values(self, method: Method, ran: Ran, parsed: Any | None) -> Values:
        execution = ran.execution
        if execution.values_skipped:
            return Values(skipped=execution.values_skipped, defect=execution.defect)
        return values.compare(
            method,
            execution.dump,
            records.edge_programs(self._record)[method.name],
            None if parsed is None else records.edge_programs(parsed)[method.name],
            ran.inputs,
            ran.initialized_buffers,
            self._tolerance,
        )
