"""Which node of a blob each of the runtime's events belongs to.

An event has only a kind's name and a count. Events come in one of a few known orders, but the runtime rewrites the
graph first, so a node may give none, or two. Every alignment that those rewrites allow is considered, and an event
belongs to a node only if all of them agree.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from pytest_etdebug._util.wording import plural, some
from pytest_etdebug.backends.xnnpack.blob import Blob, BlobNode
from pytest_etdebug.backends.xnnpack.kinds import KINDS, kind_of
from pytest_etdebug.backends.xnnpack.orders import Turn, orders_of

_CONVOLUTIONS = ("Conv2d", "DepthwiseConv2d")
_PRODUCTS = (*_CONVOLUTIONS, "ConvTranspose2d", "FullyConnected", "BatchMatrixMultiply")
_TAKE_IN_CLAMPS = (*_CONVOLUTIONS, "ConvTranspose2d", "FullyConnected", "AvgPooling2d", "MaxPooling2d", "Clamp")
_TABLE_EVENTS = ("Invalid Unary Op", "Unary Elementwise")
"""A chain of elementwise nodes from 8 bits to 8 bits becomes one look-up table, for which the runtime has no name."""
_KNOWN_EVENTS = frozenset({*_TABLE_EVENTS, "Pack LH", *(name for kind in KINDS.values() for name in kind.events)})
_UNKNOWN = "?"
_8_BIT = ("qint8", "quint8")

Run = tuple[str, ...]
"""The events that one node gives."""


@dataclass(frozen=True)
class Attribution:
    owners: dict[int, int] = field(default_factory=dict)
    """Maps each event's position to the position of its node."""
    taken_in_by: dict[int, int] = field(default_factory=dict)
    """Maps each node that gave no event to the node that did its work."""
    problem: str | None = None
    in_doubt: set[int] = field(default_factory=set)
    """The nodes that may have run, and have no event that is surely theirs."""


def attribute(blob: Blob, events: Sequence[str]) -> Attribution:
    names = [event.partition(" #")[0].partition(" (")[0] for event in events]
    names = [name if name in _KNOWN_EVENTS else _UNKNOWN for name in names]
    fused_into = [_fusion_target(blob, position) for position in range(len(blob.nodes))]
    fitting = next(
        filter(None, (list(_alignments(blob, fused_into, names, loosely=loosely)) for loosely in (False, True))), []
    )
    if not fitting:
        counts = f"{plural(len(events), 'event')} don't fit the {plural(len(blob.nodes), 'node')}"
        return Attribution(problem=f"its {counts} of its serialized graph", in_doubt=set(range(len(blob.nodes))))

    candidates = defaultdict(set)
    for turn, spans in (pair for alignment in fitting for pair in alignment):
        for event in (event for span in spans for event in span):
            candidates[event].add(turn.position)
    owners = {event: min(nodes) for event, nodes in sorted(candidates.items()) if len(nodes) == 1}
    heard = set[int]().union(*candidates.values())
    silent = {
        position: target for position, target in enumerate(fused_into) if target is not None and position not in heard
    }
    unsure = [repr(event) for position, event in enumerate(events) if position not in owners]
    problem = f"more than one node fits {some(unsure)}" if unsure else None
    return Attribution(owners, silent, problem, heard.difference(owners.values()))


def _alignments(
    blob: Blob, fused_into: Sequence[int | None], names: Sequence[str], *, loosely: bool
) -> Iterator[list[tuple[Turn, list[range]]]]:
    """One for each order that fits. ``loosely`` adds what another CPU or version may do to what we measured."""
    runs = [_runs_of(blob, position, fused_into, loosely=loosely) for position in range(len(blob.nodes))]
    taken_in = (node for at, node in enumerate(blob.nodes) if (fused_into[at] or 0) > at and node.kind != "Convert")
    bypassed: dict[int, int] = {}
    for node in taken_in:
        bypassed[node.outputs[0]] = bypassed.get(node.inputs[0], node.inputs[0])
    for order in orders_of(blob, bypassed):
        spans = _spans([{("Convert",)} if turn.converts else runs[turn.position] for turn in order], names)
        if spans is not None:
            yield list(zip(order, spans, strict=True))
            if len(order) == len(blob.nodes) and "Convert" not in names:
                return  # every other order has a Convert


def _spans(runs: Sequence[set[Run]], names: Sequence[str]) -> list[list[range]] | None:
    """For each node, the events that it has in some complete alignment. ``None`` if there is none."""
    steps: list[list[range]] = []
    starts = {0}
    for own in runs:
        steps.append(
            [range(at, at + len(run)) for at in starts for run in own if tuple(names[at : at + len(run)]) == run]
        )
        if not (starts := {span.stop for span in steps[-1]}):
            return None
    if len(names) not in starts:
        return None
    ends = {len(names)}
    for spans in reversed(steps):
        spans[:] = [span for span in spans if span.stop in ends]
        ends = {span.start for span in spans}
    return steps


def _runs_of(blob: Blob, position: int, fused_into: Sequence[int | None], *, loosely: bool) -> set[Run]:
    node, target = blob.nodes[position], fused_into[position]
    kind = kind_of(node.kind)
    if target is not None and not loosely:
        is_clamp_or_reshape = target < position or node.kind == "StaticReshape"
        if is_clamp_or_reshape or _is_in_table(blob, position, most_inputs=1):
            return {()}
    # A kind that we don't know may go by any name, as ApproxGelu did by one of Gelu's.
    names = [*kind.events, *[_UNKNOWN] * loosely] if kind.events else [*_KNOWN_EVENTS, _UNKNOWN]
    if _has_type(blob, node.outputs, _8_BIT) and kind.elementwise and (loosely or position in fused_into):
        names += _TABLE_EVENTS
    runs: set[Run] = {(name,) for name in names}
    if node.clamps and (kind.elementwise or not kind.events) and node.kind != "Clamp":
        runs |= {(*run, "Clamp") for run in runs}
    if node.kind in _PRODUCTS:
        runs |= {("Pack LH", *run) for run in runs}
    if blob.ends_in_convert(position):
        runs = {(*run, "Convert") for run in runs}
    may_vanish = node.kind in ("Copy", "Clamp") or not kind.events or _is_idle_reshape(blob, position)
    if target is not None or may_vanish or (loosely and (kind.elementwise or node.only_moves_data)):
        runs.add(())
    return runs


def _fusion_target(blob: Blob, position: int) -> int | None:
    """The node into which the runtime may fuse this one."""
    node, producers = blob.nodes[position], blob.producers[position]
    if node.kind == "Clamp" and producers and _sole_consumer(blob, producers[0]) == position:
        earlier = blob.nodes[producers[0]]
        if earlier.kind in _TAKE_IN_CLAMPS or earlier.clamps:
            return producers[0]
    consumers = blob.consumers[position]
    if node.kind == "Convert" and consumers and blob.values[node.outputs[0]].datatype.startswith(("qd", "qp")):
        return consumers[0]
    if node.kind == "StaticReshape" and {blob.nodes[c].kind for c in consumers} == {"StaticReshape"}:
        return None if blob.is_returned(position) else consumers[0]
    if (consumer := _sole_consumer(blob, position)) is None:
        return None
    later = blob.nodes[consumer].kind
    is_square = node.kind == "Square" or (node.kind == "Multiply" and len(set(node.inputs)) == 1)
    fuses = (
        (node.kind == "StaticConstantPad" and later in _CONVOLUTIONS)
        or (later == "BatchMatrixMultiply" and _transposes_right_operand(node, blob.nodes[consumer]))
        or (is_square and later == "GlobalAvgPooling2d")
        or _is_in_table(blob, position, most_inputs=2)
    )
    return consumer if fuses else None


def _transposes_right_operand(node: BlobNode, product: BlobNode) -> bool:
    rank = len(node.permutation)
    return node.permutation == (*range(rank - 2), rank - 1, rank - 2) and node.outputs == product.inputs[1:]


def _sole_consumer(blob: Blob, position: int) -> int | None:
    consumers = blob.consumers[position]
    return consumers[0] if len(consumers) == 1 and not blob.is_returned(position) else None


def _is_idle_reshape(blob: Blob, position: int) -> bool:
    """It gives the shape that its run of reshapes began with."""
    first = last = blob.nodes[position]
    while blob.producers[position] and blob.nodes[blob.producers[position][0]].kind == "StaticReshape":
        first = blob.nodes[position := blob.producers[position][0]]
    return last.kind == "StaticReshape" and blob.values[first.inputs[0]].dims == blob.values[last.outputs[0]].dims


def _has_type(blob: Blob, values: Sequence[int], datatypes: Sequence[str]) -> bool:
    return any(blob.values[value].datatype in datatypes for value in values)


def _is_in_table(blob: Blob, position: int, most_inputs: int) -> bool:
    """Whether it lies in a chain of elementwise nodes from 8 bits to 8 bits, and is not the last of it."""

    def is_link(at: int) -> bool:
        return len(blob.nodes[at].inputs) <= most_inputs and kind_of(blob.nodes[at].kind).elementwise

    def earlier(at: int) -> int | None:
        return next((producer for producer in blob.producers[at] if _sole_consumer(blob, producer) == at), None)

    def chain(at: int | None, step: Callable[[int], int | None]) -> Iterator[BlobNode]:
        while at is not None and is_link(at):
            yield blob.nodes[at]
            at = step(at)

    later = partial(_sole_consumer, blob)
    starts = any(_has_type(blob, node.inputs, _8_BIT) for node in chain(position, earlier))
    return starts and any(_has_type(blob, node.outputs, _8_BIT) for node in chain(later(position), later))
