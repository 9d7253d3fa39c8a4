"""``foreign-handle``, ``num-outs``, ``unmapped-id`` and ``silent-id``: what a delegate claims and logs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import Delegate, Instruction, Method, Program
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import DelegateId, Finding
from pytest_etdebug.rules.findings import finding, known
from pytest_etdebug.rules.handles import dangling
from pytest_etdebug.rules.resolver import map_key

_ONE_LOWERING = "Take the record from this very program, and leave its maps as emitted."


def check_delegates(method: Method) -> Iterator[Finding]:
    maps = method.record.maps
    if maps.missing:
        return
    partitions = {index: set(maps.handles.get(index, ())) for index in maps.delegates}
    if method.program is None:
        yield from _check_num_outs(method, _outputs_from_graph(method))
    else:
        calls = [i for i in method.program.instructions if i.kind == "delegate"]
        calls = [i for i in calls if not i.in_body or i.index in maps.handles]
        for call in calls:
            nodes = (method.program.graph.by_name[name] for name in call.partition)
            partitions[call.index] = {node.handle for node in nodes if node.handle is not None}
            yield from _check_call(method, call, partitions[call.index])
        yield from _check_stray_entries(method, method.program)
        real = {call.index: len(call.results) for call in calls}
        for call in calls:
            if call.kept_results and maps.num_outs.get(call.index) == real[call.index] + call.kept_results:
                observed = f"instruction {call.index} returns {real[call.index]}, not {maps.num_outs[call.index]}"
                yield known(method, "state-counted-as-output", observed, instruction=call.index)
                real[call.index] += call.kept_results
        yield from _check_num_outs(method, real)

    logged: dict[int, list[DelegateId]] = defaultdict(list)
    for event in method.logged or ():
        if event.delegate_id is not None:
            logged[event.instruction].append(event.delegate_id)
    ran = {event.instruction for event in method.logged or ()}
    for index, delegate in maps.delegates.items():
        yield from _check_map(method, index, delegate, partitions[index])
        if delegate.ids and index in ran and not method.synthetic:
            yield from _check_ids(method, index, delegate, logged[index])
    for backend in dict.fromkeys(delegate.backend for delegate in maps.delegates.values() if not delegate.ids):
        message = f"{backend} gives no map of delegate ids, so events inside it resolve to no operator"
        yield finding(method, "unmapped-id", message, severity="note")


def _check_call(method: Method, call: Instruction, partition: set[int]) -> Iterator[Finding]:
    graph, maps, index = method.record.graph, method.record.maps, call.index
    subject = f"instruction {index} ({call.backend})"
    claimed = maps.handles.get(index, ())
    yield from _check_claims(method, subject, claimed, partition, _ONE_LOWERING, instruction=index)
    if left_out := sorted(partition - set(claimed)):
        message = f"{subject} runs {some((graph.where(h) for h in left_out), 3)}, and its entry lacks the handle"
        yield finding(method, "missing-handle", message, _ONE_LOWERING, instruction=index, handle=left_out[0])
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


def _check_map(method: Method, index: int, delegate: Delegate, partition: set[int]) -> Iterator[Finding]:
    remedy = "In preprocess, map each id to the debug_handle that its nodes came with; don't renumber them."
    for key, handles in delegate.ids.items():
        subject = f"id {key!r} of instruction {index} ({delegate.backend})"
        yield from _check_claims(method, subject, handles, partition, remedy, instruction=index, _delegate_id=key)


def _check_claims(
    method: Method, subject: str, claimed: tuple[int, ...], partition: set[int], remedy: str, **where: object
) -> Iterator[Finding]:
    graph = method.record.graph
    for handle in sorted(set(claimed) - partition):
        inside = some(graph.label(own) for own in sorted(partition))
        message = f"{subject} claims handle {handle}, which names {graph.where(handle)}, outside its partition"
        yield finding(method, "foreign-handle", f"{message} ({inside})", remedy, handle=handle, **where)  # type: ignore[arg-type]
        if handle not in graph.by_handle:
            yield dangling(method, subject, handle, **where)


def _check_num_outs(method: Method, real: dict[int, int]) -> Iterator[Finding]:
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
        yield finding(method, "num-outs", message, _ONE_LOWERING, instruction=index)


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


def _check_ids(method: Method, index: int, delegate: Delegate, logged: list[DelegateId]) -> Iterator[Finding]:
    maps, graph = method.record.maps, method.record.graph
    subject = f"instruction {index} ({delegate.backend})"
    by_text = {str(key): key for key in delegate.ids}
    for delegate_id in dict.fromkeys(logged):
        if map_key(maps, delegate_id) in delegate.ids:
            continue
        if (key := by_text.get(str(delegate_id))) is not None:
            nodes = some((graph.where(handle) for handle in delegate.ids[key]), 2)
            problem = f"as {type(delegate_id).__name__}, and its map has it as {type(key).__name__}, for {nodes}"
            remedy = "Log an int id with a null name, and a string id as the name with id -1."
        else:
            nodes = some((graph.where(handle) for handle in maps.handles.get(index, ())), 2)
            problem = f"while running {nodes}, and its map has only {some(map(repr, delegate.ids))}"
            remedy = "Map every id that the runtime logs, or give Backend(delegate_id=) if it logs them wrapped."
        message = f"{subject} logged id {delegate_id!r} {problem}"
        yield finding(method, "unmapped-id", message, remedy, instruction=index)

    heard = {str(delegate_id) for delegate_id in logged}
    silent = [key for text, key in by_text.items() if text not in heard]
    if silent:
        nodes = some((graph.where(handle) for key in silent for handle in delegate.ids[key]), 2)
        ids = f"{some(map(repr, silent))}, for {nodes or 'no node'}"
        if len(silent) == len(by_text):
            remedy = "Build the delegate with -DET_EVENT_TRACER_ENABLED, and log each id in execute()."
            message = f"{subject} ran and logged none of its ids: {ids}"
            yield finding(method, "silent-id", message, remedy, instruction=index)
        else:
            yield finding(method, "silent-id", f"{subject} never logged {ids}", severity="note", instruction=index)
