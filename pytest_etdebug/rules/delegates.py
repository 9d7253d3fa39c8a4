"""``foreign-handle`` and ``num-outs``: what the record says of each delegate call, against the program."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Instruction, Method, Program
from pytest_etdebug.data.emitted import hidden_instructions
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.findings import finding, with_remedy
from pytest_etdebug.rules.handles import dangling

_ONE_LOWERING = "Take the record from this very program, and leave its maps as emitted."


def calls_of(method: Method) -> dict[int, Instruction]:
    instructions = method.program.instructions if method.program else ()
    handles = method.record.maps.handles
    return {i.index: i for i in instructions if i.kind == "delegate" and (not i.in_body or i.index in handles)}


def partition_of(method: Method, index: int, call: Instruction | None) -> set[int]:
    if call is None or method.program is None:
        return set(method.record.maps.handles.get(index, ()))
    nodes = (method.program.graph.by_name[name] for name in call.partition)
    return {node.handle for node in nodes if node.handle is not None}


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    if method.record.maps.missing:
        return
    if method.program is None:
        yield from _check_num_outs(method, {} if hidden_instructions(method) else _outputs_from_graph(method), {})
        return
    calls = calls_of(method)
    for index, call in calls.items():
        yield from _check_call(method, call, partition_of(method, index, call))
    yield from _check_stray_entries(method, method.program)
    yield from _check_num_outs(method, {index: len(call.results) for index, call in calls.items()}, calls)


def _check_call(method: Method, call: Instruction, partition: set[int]) -> Iterator[Finding]:
    graph, maps, index = method.record.graph, method.record.maps, call.index
    subject = f"instruction {index} ({call.backend})"
    claimed = maps.handles.get(index, ())
    yield from foreign_claims(method, subject, claimed, partition, _ONE_LOWERING, instruction=index)
    if left_out := sorted(partition - set(claimed)):
        message = f"{subject} runs {some((graph.where(h) for h in left_out), 3)}, and its entry lacks the handle"
        yield finding(
            method,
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
        yield finding(method, "wrong-node", message, _ONE_LOWERING, instruction=index)


def _check_stray_entries(method: Method, program: Program) -> Iterator[Finding]:
    calls = {instruction.index for instruction in program.instructions if instruction.kind == "delegate"}
    for index, delegate in method.record.maps.delegates.items():
        if index not in calls:
            message = f"the delegate map has {delegate.backend} for instruction {index}, which calls no delegate"
            yield finding(method, "wrong-node", message, _ONE_LOWERING, instruction=index)


def foreign_claims(
    method: Method, subject: str, claimed: Iterable[int], partition: set[int], remedy: str, **where: Any
) -> Iterator[Finding]:
    graph = method.record.graph
    for handle in sorted(set(claimed) - partition):
        inside = some(graph.label(own) for own in sorted(partition))
        message = f"{subject} claims handle {handle}, which names {graph.where(handle)}, outside its partition"
        yield finding(method, "foreign-handle", f"{message} ({inside})", remedy, handle=handle, **where)
        if handle not in graph.by_handle:
            yield with_remedy(dangling(method, subject, handle, **where), remedy)


def _check_num_outs(method: Method, real: dict[int, int], calls: dict[int, Instruction]) -> Iterator[Finding]:
    maps = method.record.maps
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
        nodes = some((method.record.graph.where(handle) for handle in maps.handles.get(index, ())), 2)
        message = f"instruction {index}, for {nodes or 'no node'}, {problem}"
        fact = facts.WrongNumOuts(calls[index], recorded) if index in calls else None
        yield finding(method, "num-outs", message, _ONE_LOWERING, instruction=index, fact=fact)


def _outputs_from_graph(method: Method) -> dict[int, int]:
    """The output count of each partition that its handles pick out of the graph beyond doubt."""
    graph, maps = method.record.latest_graph, method.record.maps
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
