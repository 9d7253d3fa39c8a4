"""Opens the delegates whose blobs we can read, and leads their nodes and events to the model's operators."""

from collections import defaultdict
from dataclasses import replace

from pytest_etdebug.backends.xnnpack import BACKEND_ID
from pytest_etdebug.backends.xnnpack.inside import inside_of
from pytest_etdebug.backends.xnnpack.pairing import Pairing
from pytest_etdebug.backends.xnnpack.reading import read
from pytest_etdebug.backends.xnnpack.schema import UnknownFormat
from pytest_etdebug.data.capture import Instruction, Method
from pytest_etdebug.data.emitted import hidden_instructions
from pytest_etdebug.data.inside import Inside


def with_inside(method: Method) -> Method:
    logged = defaultdict(list)
    for event in () if method.synthetic else method.logged or ():
        if event.delegate_id is not None:
            logged[event.instruction].append(event)
    inside = {}
    for call in _readable_calls(method):
        try:
            inside[call.index] = inside_of(pairing_of(method, call), logged[call.index])
        except UnknownFormat as error:
            inside[call.index] = Inside(BACKEND_ID, unattributed=f"its serialized graph can't be read: {error}")
    return replace(method, inside=inside)


def _readable_calls(method: Method) -> list[Instruction]:
    """A delegate that was lowered before the record was taken has handles of another graph."""
    mapped = method.record.maps.handles.keys() - hidden_instructions(method)
    return [call for call in method.instructions if call.backend == BACKEND_ID and call.index in mapped]


def pairing_of(method: Method, call: Instruction) -> Pairing:
    if method.program is not None:
        return Pairing(read(call.blob), method.program.graph, call.partition)
    return Pairing(read(call.blob), method.record.latest_graph, _partition_by_handles(method, call.index))


def _partition_by_handles(method: Method, index: int) -> list[str]:
    """A ``.pte`` has no graph, but the handle map lists a handle for each of a partition's nodes, in their order."""
    waiting = defaultdict(list)
    for node in reversed(method.record.latest_graph.nodes):
        waiting[node.handle].append(node.name)
    taken = []
    for at, handles in sorted(method.record.maps.handles.items()):
        for names in filter(None, map(waiting.get, handles)):
            # Several partitions may have a copy of one node.
            taken.append((at, names.pop() if len(names) > 1 else names[0]))
    return list(dict.fromkeys(name for at, name in taken if at == index))
