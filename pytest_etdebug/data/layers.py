"""A method's layers: each operator of the model, or each group that ran as one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field

from pytest_etdebug.data.answers import EventKey
from pytest_etdebug.data.capture import DumpEvent, Handles, Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.resolver import resolve_handles
from pytest_etdebug.data.timeline import Times


@dataclass(frozen=True)
class Layer:
    operators: tuple[str, ...]
    module: str
    source: str | None
    backend: str | None = None
    ms: float | None = None
    error: float | None = None
    added_error: float | None = None
    _: KW_ONLY
    method: str = "forward"
    handles: Handles = field(default=(), repr=False)
    instructions: tuple[int, ...] = field(default=(), repr=False)
    events: tuple[EventKey, ...] = field(default=(), repr=False)
    """Those whose time it has."""
    times: Times | None = field(default=None, repr=False)


def layers_of(method: Method) -> list[Layer]:
    """In the order of execution. An operator that runs partly in a delegate has a layer on either side."""
    parts: dict[tuple[str | None, Handles], list[tuple[int, Sequence[EventKey]]]] = defaultdict(list)
    graph, maps = method.record.graph, method.record.maps
    order = {handle: position for position, handle in enumerate(graph.by_handle)}
    logged = defaultdict(list)
    for event in method.logged or ():
        logged[event.instruction].append(event)
    for index in sorted(maps.handles):
        backend = maps.delegates[index].backend if index in maps.delegates else None
        for handles, events in _parts(method, index, logged[index]):
            if named := sorted({handle for handle in handles if graph.named(handle)}, key=order.__getitem__):
                parts[backend, tuple(named)].append((index, events))
    layers = []
    for (backend, handles), own in parts.items():
        nodes = [node for handle in handles if (node := graph.named(handle))]
        keys = tuple(key for _, events in own for key in events)
        times, line = method.timeline.sum_of(keys), nodes[0].source_line
        layer = Layer(
            tuple(dict.fromkeys(node.label for node in nodes)),
            _module(nodes),
            str(line) if line else None,
            backend,
            times.ms if times else None,
            method=method.name,
            handles=handles,
            instructions=tuple(dict.fromkeys(index for index, _ in own)),
            events=keys,
            times=times,
        )
        layers.append(layer)
    return layers


def _parts(method: Method, index: int, logged: Sequence[DumpEvent]) -> Iterator[tuple[Handles, Sequence[EventKey]]]:
    maps = method.record.maps
    inner = {event.key: event.delegate_id for event in logged if event.delegate_id is not None}
    inside, delegate = method.inside.get(index), maps.delegates.get(index)
    if inside and inside.nodes and (method.synthetic or any(node.events for node in inside.nodes)):
        keys = {delegate_id: key for key, delegate_id in inner.items()}
        yield from ((inside.layer_of(node), [keys[one] for one in node.events]) for node in inside.nodes)
    elif delegate and delegate.ids and any(resolve_handles(maps, index, one) for one in inner.values()):
        yield from ((resolve_handles(maps, index, one), [key]) for key, one in inner.items())
    else:
        # The call holds the kernel's own event.
        outer = sorted((event for event in logged if event.delegate_id is None), key=lambda e: e.kernel is not None)
        yield maps.handles[index], [event.key for event in outer[:1]]


def _module(nodes: Sequence[Node]) -> str:
    """That of the first operator, since the others were fused into it. A whole partition has the one that holds it."""
    if len(nodes) <= 4:
        return nodes[0].module
    paths = [[path for path, _ in node.modules] for node in nodes]
    return next((path for path in reversed(paths[0]) if all(path in other for other in paths)), "")
