"""Maps each node of a blob, and each event that it logged, to the model's operators."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_etdebug.backends.xnnpack import BACKEND_ID, kinds
from pytest_etdebug.backends.xnnpack.blob import Blob
from pytest_etdebug.backends.xnnpack.events import Attribution, attribute
from pytest_etdebug.backends.xnnpack.pairing import Pairing
from pytest_etdebug.data.capture import DumpEvent
from pytest_etdebug.data.delegate_contents import InnerNode, Inside, WrongHandle
from pytest_etdebug.data.graph import Node

_TO_CHANNELS_LAST = (0, 2, 3, 1)


def inside_of(pairing: Pairing, events: Sequence[DumpEvent]) -> Inside:
    """``events`` is empty if the delegate did not run, or logs nothing."""
    blob, handles = pairing.blob, computed_handles(pairing)
    found = attribute(blob, [str(event.raw_id) for event in events]) if events else Attribution()

    def runner_of(position: int) -> int:
        seen = set()
        while position in found.taken_in_by and position not in seen:
            seen.add(position)
            position = found.taken_in_by[position]
        return position

    members, logged = defaultdict(list), defaultdict(list)
    for position in range(len(blob.nodes)):
        members[runner_of(position)].append(position)
    for event, position in found.owners.items():
        logged[position].append(events[event].delegate_id or "")
    places = {position: place for place, position in enumerate(sorted(members))}
    order = {node.handle: index for index, node in reversed(list(enumerate(pairing.operators)))}
    nodes = []
    for position in places:
        own = sorted({handle for member in members[position] for handle in handles[member]}, key=order.__getitem__)
        served = None if own else served_by(blob, handles, position)
        place = None if served is None else places[runner_of(served)]
        nodes.append(InnerNode(blob.nodes[position].kind, tuple(own), tuple(logged[position]), place))

    wrong = tuple(_wrong_handles(pairing))
    rightly = (p for p, node in enumerate(blob.nodes) if node.handle in _group_handles(pairing, p) | set(handles[p]))
    reached = frozenset(handle for at in rightly if runner_of(at) not in found.in_doubt for handle in handles[at])
    lacks_handles = any(node.handle is None for node in blob.nodes)
    return Inside(BACKEND_ID, tuple(nodes), found.problem, reached, lacks_handles, wrong)


def computed_handles(pairing: Pairing) -> list[tuple[int, ...]]:
    """For each node, the handles of the operators that it computes. Overhead has none."""
    known = {node.handle for node in pairing.operators}
    # A conversion, or a copy that was removed, may share a neighbour's handle. That makes no second layer of it.
    working = {
        position: [node for node in nodes if not _is_incidental(node, is_first=node is nodes[0])]
        for position, nodes in pairing.fused.items()
    }
    at_work = {node.handle for nodes in working.values() for node in nodes}
    taken = at_work | {node.handle for node in pairing.written_for.values()}
    found = []
    for position, node in enumerate(pairing.blob.nodes):
        fused = pairing.fused.get(position, [])
        own = [one.handle for one in fused if one in working[position] or one.handle not in at_work]
        own += [one.handle for one in pairing.groups.get(position, ()) if one.handle not in taken]
        if not fused and node.handle in known and not (node.only_moves_data and node.handle in at_work):
            own = [node.handle]
        found.append(tuple(dict.fromkeys(filter(None, own))))
    return found


def served_by(blob: Blob, handles: Sequence[tuple[int, ...]], position: int) -> int | None:
    """What prepares a tensor for XNNPACK serves the node after it, and what turns it back serves the one before."""
    node = blob.nodes[position]
    if not node.only_moves_data and not node.kind.startswith("Concatenate"):
        return None
    if sharers := [other for other, own in enumerate(handles) if node.handle in own]:
        return min(sharers, key=lambda other: abs(other - position))
    before, after = blob.values[node.inputs[0]], blob.values[node.outputs[0]]
    prepares = (
        node.permutation == _TO_CHANNELS_LAST
        or len(after.dims) > len(before.dims)
        or not node.only_moves_data
        or (node.kind == "Convert" and after.datatype.startswith("q"))
    )
    for neighbours in (blob.consumers, blob.producers) if prepares else (blob.producers, blob.consumers):
        reached, fallback = position, None
        while neighbours[reached]:
            reached = neighbours[reached][0]
            if handles[reached] and blob.nodes[reached].kind != "Convert":
                return reached
            fallback = reached if handles[reached] else fallback
        if fallback is not None:
            return fallback
    return None


def _is_incidental(node: Node, *, is_first: bool) -> bool:
    return node.op_name in (*kinds.QUANTIZERS, *kinds.DEQUANTIZERS) or (node.op_name in kinds.COPIES and not is_first)


def _group_handles(pairing: Pairing, position: int) -> set[int]:
    return {node.handle for node in pairing.groups.get(position, ()) if node.handle}


def _wrong_handles(pairing: Pairing) -> Iterator[WrongHandle]:
    known = {node.handle for node in pairing.operators}
    for position, node in enumerate(pairing.blob.nodes):
        operator = pairing.written_for.get(position)
        if node.handle is None or node.handle in _group_handles(pairing, position):
            continue
        if node.handle not in known:
            yield WrongHandle(node.kind, node.handle, operator.handle if operator else None)
        # A pass may give a conversion that it moves or adds the handle of either neighbour.
        elif operator and operator.handle and node.kind not in ("Convert", "Copy") and pairing.is_borne_out(position):
            yield WrongHandle(node.kind, node.handle, operator.handle)
