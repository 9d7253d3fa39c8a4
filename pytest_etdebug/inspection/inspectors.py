"""Gives a dump and a record to the installed Inspector, working around only the defects that it shows."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from executorch import devtools

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.capture import Inspection
from pytest_etdebug.data.case import Backend
from pytest_etdebug.data.results import Event
from pytest_etdebug.readers import internals, records
from pytest_etdebug.readers.dumps import Dump, extracted
from pytest_etdebug.readers.graphs import module_stack

_NUMBER_AS_NODE = re.compile(r"'(int|float|bool)' object has no attribute 'target'")


class RecordFile:
    """A saved record. An Inspector parses it anyway, so its result is kept instead of parsing again."""

    def __init__(self, path: Path, parsed: Any = None) -> None:
        self.path = path
        self._parsed = parsed

    def parsed(self) -> Any:
        if self._parsed is None:
            self._parsed = records.parse(self.path)
        return self._parsed

    def keep(self, inspector: Any) -> None:
        if self._parsed is None:
            self._parsed = internals.record_of(inspector)


@dataclass(frozen=True)
class Inspectors:
    method: str
    dump: Dump
    backend: Backend
    file: RecordFile | None

    def from_file(self) -> Inspection:
        """Raises ``RoundTripFailure`` if the Inspector failed because the file does not parse."""
        assert self.file is not None
        return self.from_object(str(self.file.path))

    def from_object(self, record: Any) -> Inspection:
        workarounds: set[str] = set()
        buffer = self.dump.debug_buffer
        while True:
            try:
                return self._inspect(record, buffer, workarounds)
            except ETDebugError:
                raise
            except Exception as error:
                source = self.file.parsed() if self.file and isinstance(record, str) else record
                programs = records.edge_programs(source)
                if isinstance(error, AttributeError | KeyError) and list(programs) != ["forward"]:
                    if self.method not in programs:
                        return Inspection(error=f"on a record that has lost the method: {describe(error)}")
                    defect, record = "forward-only", internals.narrowed(source, self.method, programs[self.method])
                elif _NUMBER_AS_NODE.fullmatch(str(error)) and "constant-output" not in workarounds:
                    defect, record = "constant-output", _without_constant_outputs(source)
                elif self._met_tuple_argument(error, record, workarounds):
                    defect, record = "object-tuple-argument", self._with_parsed_graphs(record)
                elif isinstance(error, AssertionError | ValueError) and buffer and self.dump.runs > 1:
                    defect, buffer = "several-inputs", None
                else:
                    return Inspection(error=describe(error, limit=400), workarounds=frozenset(workarounds))
                workarounds.add(defect)

    def _met_tuple_argument(self, error: Exception, record: Any, workarounds: set[str]) -> bool:
        """Parsing turns tuples into lists, which the Inspector can read."""
        text = str(error)
        return (
            text.startswith("Unsupported argument encountered")
            and text.endswith(repr(tuple))
            and self.file is not None
            and not isinstance(record, str)
            and "object-tuple-argument" not in workarounds
        )

    def _with_parsed_graphs(self, record: Any) -> Any:
        assert self.file is not None
        parsed = self.file.parsed()
        own_name = next(iter(records.edge_programs(record))) if len(records.edge_programs(record)) == 1 else self.method
        duplicate = internals.narrowed(record, own_name, records.edge_programs(parsed)[self.method])
        duplicate.graph_map = parsed.graph_map
        return duplicate

    def _inspect(self, record: Any, buffer: Path | None, workarounds: set[str]) -> Inspection:
        with silenced():
            inspector = devtools.Inspector(
                etdump_path=str(self.dump.path),
                etrecord=record,
                debug_buffer_path=str(buffer) if buffer else None,
                delegate_metadata_parser=self.backend.metadata_parser,
            )
        if self.file and isinstance(record, str):
            self.file.keep(inspector)
        events = [
            event
            for block in inspector.event_blocks
            for event in block.events
            if (internals.instruction_id(event), event.name) not in self.dump.framework
        ]
        if buffer and any(self._is_scrambled(event) for event in events):
            workarounds.add("strides-ignored")
        return Inspection(tuple(dict.fromkeys(map(self._event, events))), workarounds=frozenset(workarounds))

    def _event(self, event: Any) -> Event:
        instruction = internals.instruction_id(event)
        parsed_metadata = self.backend.metadata_parser and event.raw_delegate_debug_metadatas
        return Event(
            self.method,
            event.name,
            -1 if instruction is None else instruction,
            extracted(event.delegate_debug_identifier, self.backend.delegate_id),
            handles=records.as_handles(event.debug_handles),
            backend=event.delegate_backend_name,
            num_outs=event.num_outputs,
            ops=tuple(event.op_types),
            stack_traces=tuple(trace or "" for trace in event.stack_traces.values()),
            modules=tuple(map(module_stack, event.module_hierarchy.values())),
            metadata=repr(event.delegate_debug_metadatas) if parsed_metadata else None,
        )

    def _is_scrambled(self, event: Any) -> bool:
        key = internals.instruction_id(event) or 0, event.delegate_debug_identifier
        return any(
            isinstance(ours, torch.Tensor)
            and not ours.is_contiguous()
            and not torch.equal(ours, theirs)
            and torch.equal(ours.as_strided(ours.shape, theirs.contiguous().stride()), theirs)
            for ours, theirs in zip(self.dump.values.get(key, ()), event.debug_data, strict=False)
        )


def _without_constant_outputs(record: Any) -> Any:
    """A shallow copy whose graphs return None in place of numbers. The Inspector reads only their nodes."""

    def stripped(program: Any) -> Any:
        graph = copy.deepcopy(program.graph_module.graph)
        output = graph.output_node()
        output.args = ([value if isinstance(value, torch.fx.Node) else None for value in output.args[0]],)
        return SimpleNamespace(graph_module=SimpleNamespace(graph=graph))

    duplicate = copy.copy(record)
    duplicate.edge_dialect_program = stripped(record.edge_dialect_program)
    duplicate.graph_map = {name: stripped(program) for name, program in (record.graph_map or {}).items()}
    return duplicate
