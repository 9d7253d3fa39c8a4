"""What a snapshot holds. It comes from the record and the program alone, so every runner gives the same."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pytest_etdebug.data.capture import Handles, Method, Program, Record
from pytest_etdebug.data.results import DelegateId

FORMAT = 1
Sources = tuple[tuple[int, str], ...]
"""Handles in ascending order, each with the name of its node in the exported model."""


@dataclass(frozen=True)
class InstructionEntry:
    index: int
    op: str | None = None
    """``None`` for a record without its program."""
    sources: Sources = ()
    backend: str | None = None
    num_outs: int | None = None
    ids: tuple[tuple[DelegateId, Sources], ...] = ()


Snapshot = dict[str, tuple[InstructionEntry, ...]]


def snapshot_of(methods: Iterable[Method], *, parsed: bool = False) -> Snapshot:
    return {m.name: _entries(m.parsed or m.record if parsed else m.record, m.program) for m in methods}


def as_data(snapshot: Snapshot) -> dict[str, Any]:
    """As the file has it, but with every id as a string, since syrupy's JSON extension drops other keys."""

    def sources(own: Sources) -> dict[str, Any]:
        handles: dict[str, Any] = {"handles": [handle for handle, _ in own]}
        return handles | ({"sources": [name for _, name in own]} if own else {})

    def plain(entry: InstructionEntry) -> dict[str, Any]:
        head = {"index": entry.index, "op": entry.op, "backend": entry.backend, "num_outs": entry.num_outs}
        ids = {} if entry.backend is None else {"map": {str(key): sources(own) for key, own in entry.ids}}
        return {key: value for key, value in head.items() if value is not None} | sources(entry.sources) | ids

    return {
        "format": FORMAT,
        "methods": {name: list(map(plain, entries)) for name, entries in sorted(snapshot.items())},
    }


def sorted_ids(ids: Iterable[tuple[DelegateId, Sources]]) -> tuple[tuple[DelegateId, Sources], ...]:
    """A saved record can't tell 3 from "3", so both count as 3."""
    entries = [(int(key) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(key)) else str(key), s) for key, s in ids]
    return tuple(
        sorted(entries, key=lambda entry: (re.sub(r"\d+", lambda m: m[0].zfill(20), str(entry[0])), str(entry)))
    )


def _entries(record: Record, program: Program | None) -> tuple[InstructionEntry, ...]:
    def sources(handles: Handles) -> Sources:
        return tuple((handle, record.graph.stored_label(handle)) for handle in sorted(set(handles)))

    maps = record.maps
    ops = {instruction.index: instruction.op for instruction in program.instructions} if program else {}
    entries = []
    for index in sorted(ops.keys() | maps.handles.keys() | maps.delegates.keys()):
        delegate = maps.delegates.get(index)
        entries.append(
            InstructionEntry(
                index,
                "delegate" if delegate else ops.get(index),
                sources(maps.handles.get(index, ())),
                delegate.backend if delegate else None,
                maps.num_outs.get(index),
                sorted_ids((key, sources(handles)) for key, handles in delegate.ids.items()) if delegate else (),
            )
        )
    return tuple(entries)
