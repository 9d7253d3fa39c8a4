"""What lies inside a delegate: its map of ids against its partition, its ``preprocess`` and its runtime."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pytest_etdebug._util.wording import plural, some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Delegate, Handles, Instruction, Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.resolver import map_key
from pytest_etdebug.data.results import DelegateId, Finding
from pytest_etdebug.data.trace import Preprocess
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.coverage import unreached_inside
from pytest_etdebug.rules.delegates import calls_of, foreign_claims, partition_of
from pytest_etdebug.rules.findings import finding

_KEEP_HANDLES = "In preprocess, map each id to the debug_handle that its nodes came with; don't renumber them."


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    maps = method.record.maps
    if maps.missing:
        return
    logged: dict[int, list[DelegateId]] = defaultdict(list)
    for event in method.logged or ():
        if event.delegate_id is not None:
            logged[event.instruction].append(event.delegate_id)
    ran, calls = {event.instruction for event in method.logged or ()}, calls_of(method)
    for index, delegate in maps.delegates.items():
        call = calls.get(index)
        yield from _check_map(method, index, delegate, call)
        if call:
            yield from _check_against_returned(method, call, delegate)
            yield from _check_blob(method, call)
        if delegate.ids and index in ran and not method.synthetic:
            yield from _check_ids(method, index, delegate, logged[index])
    for backend in dict.fromkeys(delegate.backend for delegate in maps.delegates.values() if not delegate.ids):
        message = f"{backend} gives no map of delegate ids, so events inside it resolve to no operator"
        yield finding(method, "unmapped-id", message, severity="note")
    for backend in dict.fromkeys(str(call.backend) for call in calls.values() if 0 in (call.blob_handles or ())):
        message = f"some nodes of {backend}'s own serialized graph have no handle; -v lists the passes that lost them"
        yield finding(method, "unmapped-id", message, severity="note")


def _check_map(method: Method, index: int, delegate: Delegate, call: Instruction | None) -> Iterator[Finding]:
    graph, partition = method.record.graph, partition_of(method, index, call)
    place = f"instruction {index} ({delegate.backend})"
    if delegate.ids and not any(delegate.ids.values()):
        problem = f"the map of {place} has {plural(len(delegate.ids), 'id')}, and every entry is empty"
        yield finding(
            method, "missing-handle", problem, _KEEP_HANDLES, instruction=index, delegate_id=next(iter(delegate.ids))
        )
        return
    made_for = _made_for(call.preprocess, delegate.ids) if call and call.preprocess else {}
    owned = {node.handle for nodes in made_for.values() for node in nodes}
    for key, handles in delegate.ids.items():
        nodes = made_for.get(key, [])
        source = graph.named(nodes[-1].handle or 0) if nodes else None
        subject = f"id {key!r} of {place}" + (f", which stands for {source.where()}," if source else "")
        where = {"instruction": index, "delegate_id": key, "source": source}
        yield from foreign_claims(method, subject, handles, partition, _KEEP_HANDLES, **where)
        # An operator that has no id of its own may have been fused into this one.
        for handle in sorted((set(handles) & partition & owned) - {node.handle for node in nodes}) if nodes else ():
            problem = f"{subject} claims handle {handle}, which names {graph.where(handle)}"
            yield finding(method, "wrong-node", problem, _KEEP_HANDLES, handle=handle, **where)  # type: ignore[arg-type]
    if delegate.ids and (unreached := unreached_inside(method, index)):
        problem = f"no id of {place} leads to {some(map(graph.label, unreached))}"
        yield finding(method, "unmapped-id", problem, severity="note", instruction=index)


def _made_for(call: Preprocess, ids: Mapping[DelegateId, Handles]) -> dict[DelegateId, list[Node]]:
    """For each id, the partition's nodes whose work is done by those that were given to the builder for it."""
    if not call.nodes_by_id:
        return {}
    before, after = call.step.before, call.step.after
    faults = {fault.node.name: fault for fault in Alignment(before, after).faults()}

    def origin(name: str) -> Node | None:
        node = after.by_name.get(name)
        return faults[name].stands_for if name in faults else node and before.named(node.handle or 0)

    found = {key: list(map(origin, names)) for key, names in call.nodes_by_id.items() if key in ids}
    return {key: [node for node in nodes if node] for key, nodes in found.items()}


def _check_against_returned(method: Method, call: Instruction, delegate: Delegate) -> Iterator[Finding]:
    recorded = {str(key): set(handles) for key, handles in delegate.ids.items()}
    returned = {str(key): set(handles) for key, handles in (call.returned_ids or {}).items()}
    # An entry under another id may be on purpose, if the runtime logs that id.
    renamed = [] if method.synthetic else [handles for key, handles in recorded.items() if key not in returned]
    lost = [key for key, handles in returned.items() if key not in recorded and handles not in renamed]
    changed = [key for key, handles in returned.items() if recorded.get(key, handles) != handles]
    for rule, keys, verb in (("missing-handle", lost, "lacks"), ("wrong-node", changed, "has other handles for")):
        if keys:
            problem = f"the record's map for instruction {call.index} {verb} the ids {some(keys)}"
            remedy = "Leave the map as preprocess returned it; the emitter, or code after it, has changed it."
            yield finding(
                method, rule, f"{problem} that {call.backend}.preprocess returned", remedy, instruction=call.index
            )


def _check_blob(method: Method, call: Instruction) -> Iterator[Finding]:
    subject = f"the serialized graph of instruction {call.index} ({call.backend})"
    claimed, partition = filter(None, call.blob_handles or ()), partition_of(method, call.index, call)
    remedy = "In preprocess, serialize the debug_handle that each node came with."
    yield from foreign_claims(
        method, subject, claimed, partition, remedy, instruction=call.index, fact=facts.WrongInBlob()
    )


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
            otherwise = (
                "accept this in a baseline" if method.audited else "give a Backend with delegate_id= or ignore_ids="
            )
            remedy = f"Map every id that the runtime logs, or {otherwise}."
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
