"""``foreign-handle`` and ``num-outs``: what the record says of each delegate call, against the program."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Instruction, Maps, Program, Record
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.findings import Outcomes, checks, finding, with_remedy
from pytest_etdebug.rules.handles import dangling

_ONE_LOWERING = "Take the record from this very program, and leave its maps as emitted."


def calls_of(maps: Maps, program: Program | None) -> dict[int, Instruction]:
    instructions = program.instructions if program else ()
    return {i.index: i for i in instructions if i.kind == "delegate" and (not i.in_body or i.index in maps.handles)}


def partition_of(call: Instruction, program: Program) -> set[int]:
    return {handle for name in call.partition if (handle := program.graph.by_name[name].handle) is not None}


@checks("foreign-handle", "num-outs")
def delegate_calls(record: Record, emitted_maps: Maps, hidden: set[int], program: Program | None = None) -> Outcomes:
    if program is None:
        yield from _check_num_outs(record, {} if hidden else _outputs_from_graph(record), {})
        return
    calls = calls_of(emitted_maps, program)
    for call in calls.values():
        yield from _check_call(record, call, partition_of(call, program))
    yield from _check_stray_entries(record, program)
    yield from _check_num_outs(record, {index: len(call.results) for index, call in calls.items()}, calls)


def _check_call(record: Record, call: Instruction, partition: set[int]) -> Iterator[Finding]:
    graph, maps, index = record.graph, record.maps, call.index
    subject = f"instruction {index} ({call.backend})"
    mapped = maps.handles.get(index, ())
    yield from foreign_handles(record, subject, mapped, partition, _ONE_LOWERING, instruction=index)
    if left_out := sorted(partition - set(mapped)):
        message = f"{subject} runs {some((graph.where(h) for h in left_out), 3)}, and its entry lacks the handle"
        yield finding(
            "missing-handle",
            message,
            _ONE_LOWERING,
            instruction=index,
            handle=left_out[0],
            source=graph.named(left_out[0]),
        )
    recorded = maps.delegates[index].backend if index in maps.delegates else "nothing"
    if recorded != call.backend:
        message = f"for {subject} the delegate map has {recorded}"
        yield finding("wrong-node", message, _ONE_LOWERING, instruction=index)


def _check_stray_entries(record: Record, program: Program) -> Iterator[Finding]:
    calls = {instruction.index for instruction in program.instructions if instruction.kind == "delegate"}
    for index, delegate in record.maps.delegates.items():
        if index not in calls:
            message = f"the delegate map has {delegate.backend} for instruction {index}, which calls no delegate"
            yield finding("wrong-node", message, _ONE_LOWERING, instruction=index)


def foreign_handles(
    record: Record, subject: str, mapped: Iterable[int], partition: set[int], remedy: str, **where: Any
) -> Iterator[Finding]:
    graph = record.graph
    for handle in sorted(set(mapped) - partition):
        inside = some(graph.label(own) for own in sorted(partition))
        message = f"{subject} has handle {handle}, which names {graph.where(handle)}, outside its partition"
        yield finding("foreign-handle", f"{message} ({inside})", remedy, handle=handle, **where)
        if handle not in graph.by_handle:
            yield with_remedy(dangling(subject, handle, **where), remedy)


def _check_num_outs(record: Record, real: dict[int, int], calls: dict[int, Instruction]) -> Iterator[Finding]:
    maps = record.maps
    for index in sorted(maps.num_outs.keys() | maps.delegates.keys() | real.keys()):
        recorded = maps.num_outs.get(index)
        if index in real or index in maps.delegates:
            if recorded is not None and recorded == real.get(index, max(recorded, 1)):
                continue
            problem = f"has num outs {recorded}" if recorded is not None else "has no num outs"
            problem += f", and the delegate returns {real[index]}" if index in real else ""
        elif recorded != 1:
            problem = f"has num outs {recorded}, and calls no delegate"
        else:
            continue
        nodes = some((record.graph.where(handle) for handle in maps.handles.get(index, ())), 2)
        message = f"instruction {index}, for {nodes or 'no node'}, {problem}"
        fact = facts.WrongNumOuts(calls[index], recorded) if index in calls else None
        yield finding("num-outs", message, _ONE_LOWERING, instruction=index, fact=fact)


def _outputs_from_graph(record: Record) -> dict[int, int]:
    """The output count of each partition that its handles pick out of the graph beyond doubt."""
    graph, maps = record.latest_graph, record.maps
    counts = Counter(node.handle for node in graph.nodes if node.kind == "operator")
    entries = Counter(handle for handles in maps.handles.values() for handle in set(handles))
    real = {}
    for index in maps.delegates:
        listed = Counter(maps.handles.get(index, ()))
        if listed and all(entries[handle] == 1 and 0 < counts[handle] <= times for handle, times in listed.items()):
            real[index] = _values_leaving(graph, set(listed))
    return real


def _values_leaving(graph: Graph, handles: set[int]) -> int:
    inside = {node.name for node in graph.nodes if graph.producer(node.name).handle in handles}
    return len({name for node in graph.nodes if node.name not in inside for name in node.inputs if name in inside})
