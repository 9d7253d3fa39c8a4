"""Pairs the dump's tensors with their handles, and replays the live and the parsed record against them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pytest_etdebug._util.errors import describe
from pytest_etdebug.data.capture import Handles, Instruction, Maps, Method, Program, Values
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.readers.dumps import Dump
from pytest_etdebug.replay.host import interpret, tensors_of
from pytest_etdebug.replay.matching import Claim, Replay
from pytest_etdebug.rules.resolver import resolve_handles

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
    values = _replayed(live, claims, inputs, initialized, tolerance)
    if parsed is None or values.skipped:
        return values
    try:
        again = Replay(parsed, claims, tolerance, keep=False)
        again.replay(inputs, initialized)
    except Exception as error:
        return replace(values, parsed_difference=f"the graph no longer runs ({describe(error, limit=200)})")
    for claim, value in zip(claims, values.logged, strict=True):
        if bool(value.match) != (claim in again.matches) and not value.unchecked:
            node = method.record.graph.where(claim.handles[0])
            return replace(values, parsed_difference=f"{node} computes another value")
    return values


def compare_transformed(
    method: Method, edge: Any, transformed: Any, inputs: Sequence[Any], tolerance: Tolerance
) -> Method:
    """With no runtime, the host runs the transformed graph, and each of its operators counts as an instruction."""
    graph, buffers = method.record.latest_graph, set(transformed.graph_signature.buffers)
    interpreter = torch.fx.Interpreter(transformed.graph_module, garbage_collect_values=False)
    try:
        interpret(interpreter, transformed, inputs, buffers)
    except Exception as error:
        reason = f"the transformed graph does not run on the host ({describe(error, limit=200)})"
        return replace(method, values=Values(skipped=reason))
    results = {node.name: tensors_of(value) for node, value in interpreter.env.items()}
    nodes = [node for node in graph.operators if not node.in_body]
    handles = {index: (node.handle,) for index, node in enumerate(nodes) if node.handle}
    claims = [
        _kernel_claim(index, handles[index], results[node.name], node.family)
        for index, node in enumerate(nodes)
        if index in handles and results[node.name]
    ]
    instructions = (Instruction(index, "kernel", node.op, node.family, node.name) for index, node in enumerate(nodes))
    return replace(
        method,
        record=replace(method.record, maps=Maps(handles)),
        program=Program(tuple(instructions), graph),
        values=_replayed(edge, claims, inputs, buffers, tolerance),
    )


def _replayed(
    program: Any, claims: Sequence[Claim], inputs: Sequence[Any], initialized: Collection[str], tolerance: Tolerance
) -> Values:
    replay = Replay(program, claims, tolerance, keep=True)
    try:
        replay.replay(inputs, initialized)
    except Exception as error:
        return Values(skipped=f"the record's graph does not run on the host ({describe(error, limit=200)})")
    return Values(replay.logged_values())


def _kernel_claim(index: int, handles: Handles, tensors: list[Any], kernel: str | None) -> Claim:
    return Claim(index, handles, tensors, len(tensors) if kernel in _SPLITS else 1, kernel)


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
            yield _kernel_claim(index, handles, tensors, kernels.get(index))


def _flat(entries: Sequence[Any]) -> list[Any]:
    members = (member for entry in entries for member in (entry if isinstance(entry, list) else [entry]))
    return [member for member in members if member is not None]
