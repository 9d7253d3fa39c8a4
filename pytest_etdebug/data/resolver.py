"""The exact resolver, written from ExecuTorch's contract and independent of the Inspector."""

from pytest_etdebug.data.capture import DumpEvent, Handles, Maps, Method, Record
from pytest_etdebug.data.results import DelegateId, Event


def map_key(maps: Maps, delegate_id: DelegateId) -> DelegateId:
    return delegate_id if maps.typed_ids else str(delegate_id)


def resolve_handles(maps: Maps, instruction: int, delegate_id: DelegateId | None) -> Handles:
    if instruction not in maps.handles:
        return ()
    delegate = maps.delegates.get(instruction)
    if delegate_id is None or delegate is None:
        return maps.handles[instruction]
    return delegate.ids.get(map_key(maps, delegate_id), ())


def resolve(method: str, record: Record, logged: DumpEvent) -> Event:
    maps = record.maps
    if logged.instruction not in maps.handles:
        return Event(method, logged.name, logged.instruction, logged.delegate_id)
    delegate = maps.delegates.get(logged.instruction)
    in_delegate = logged.delegate_id is not None or logged.name == "DELEGATE_CALL"
    handles = resolve_handles(maps, logged.instruction, logged.delegate_id)
    nodes = [node for handle in handles for node in record.graph.by_handle.get(handle, ())]
    distinct = {node.name: node for node in nodes}.values()
    return Event(
        method,
        logged.name,
        logged.instruction,
        logged.delegate_id,
        handles=handles,
        backend=delegate.backend if delegate and in_delegate else None,
        num_outs=maps.num_outs.get(logged.instruction, 1),
        ops=tuple(node.op for node in nodes),
        stack_traces=tuple(node.stack_trace for node in distinct),
        modules=tuple(node.modules for node in distinct),
    )


def expected_events(method: Method) -> list[Event]:
    return [resolve(method.name, method.record, logged) for logged in method.logged or ()]
