"""Pairs the dump's tensors with their handles, and replays the live and the parsed record against them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pytest_etdebug._errors import describe
from pytest_etdebug.capture.dumps import Dump
from pytest_etdebug.capture.replay import Claim, Replay
from pytest_etdebug.checks.resolver import resolve_handles
from pytest_etdebug.values.capture import Method, Values
from pytest_etdebug.values.case import Tolerance

_SPLITS = ("split_copy", "split_with_sizes_copy", "unbind_copy")


def compare(
    method: Method,
    dump: Dump,
    live: Any,
    parsed: Any | None,
    inputs: Sequence[Any],
    initialized: Collection[str],
    tolerance: Tolerance,
) -> Values:
    """``live`` and ``parsed`` are the method's edge programs."""
    claims = list(_claims(method, dump))
    if not claims:
        has_entries = bool(method.record.maps.handles)
        return Values(skipped="the runtime logged no tensor under a handle" if has_entries else None)
    try:
        replay = Replay(live, claims, tolerance, keep=True)
        replay.replay(inputs, initialized)
    except Exception as error:
        return Values(skipped=f"the record's graph does not run on the host ({describe(error, limit=200)})")
    values, matched = Values(replay.logged_values()), set(replay.matches)
    del replay
    if parsed is None:
        return values
    try:
        again = Replay(parsed, claims, tolerance, keep=False)
        again.replay(inputs, initialized)
    except Exception as error:
        return replace(values, parsed_difference=f"the graph no longer runs ({describe(error, limit=200)})")
    for claim, value in zip(claims, values.logged, strict=True):
        if (claim in matched) != (claim in again.matches) and not value.unchecked:
            node = method.record.graph.where(claim.handles[0])
            return replace(values, parsed_difference=f"{node} computes another value")
    return values


def _claims(method: Method, dump: Dump) -> Iterator[Claim]:
    maps, program = method.record.maps, method.program
    kernels = {event.instruction: event.kernel for event in dump.events if event.kernel}
    for (index, delegate_id), entries in dump.values.items():
        handles = tuple(dict.fromkeys(resolve_handles(maps, index, delegate_id)))
        instruction = program.instructions[index] if program and 0 <= index < len(program.instructions) else None
        if not handles or (instruction and instruction.in_body):
            continue
        if delegate_id is not None:
            for position, tensor in enumerate(_flat(entries)):
                yield Claim(index, handles, [tensor], delegate_id=delegate_id, position=position)
        elif index in maps.delegates:
            # A delegate call logs its inputs, then its outputs.
            count = len(instruction.results) if instruction else maps.num_outs.get(index, 1)
            for position, entry in enumerate(entries[max(len(entries) - count, 0) :]):
                result = program.graph.by_name[instruction.results[position]] if program and instruction else None
                if entry is not None and (result is None or result.handle in handles):
                    own = (result.handle,) if result and result.handle else handles
                    yield Claim(index, own, _flat([entry]), position=position)
        elif tensors := _flat(entries):
            decisive = len(tensors) if isinstance(entries[0], list) and kernels.get(index) in _SPLITS else 1
            yield Claim(index, handles, tensors, decisive, kernels.get(index))


def _flat(entries: Sequence[Any]) -> list[Any]:
    members = (member for entry in entries for member in (entry if isinstance(entry, list) else [entry]))
    return [member for member in members if member is not None]
