"""A method's layers: each operator of the model, or each group that ran as one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from pytest_etdebug.data.answers import EventKey
from pytest_etdebug.data.capture import DumpEvent, Handles, Method, Program
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.resolver import resolve_handles
from pytest_etdebug.data.results import Missing
from pytest_etdebug.data.timeline import Times


@dataclass(frozen=True)
class Layer:
    """docs/layers.md describes the fields before ``method``. The rest are private."""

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


@dataclass
class _Work:
    handles: set[int] = field(default_factory=set)
    instructions: list[int] = field(default_factory=list)
    events: list[EventKey] = field(default_factory=list)


def layers_of(method: Method) -> list[Layer]:
    """In the order of execution. An operator that runs partly in a delegate has a layer on either side."""
    graph, maps = method.record.graph, method.record.maps
    order = {node.handle: position for position, node in enumerate(graph.operators)}
    logged = defaultdict(list)
    for event in method.logged or ():
        logged[event.instruction].append(event)
    work: dict[tuple[str | None, tuple[Node, ...]], _Work] = {}
    for index, entry in sorted({**_in_bodies(method.program), **maps.handles}.items()):
        backend = maps.delegates[index].backend if index in maps.delegates else None
        for handles, events in _parts(method, index, entry, logged[index]):
            if named := {handle: node.principal for handle in handles if (node := graph.named(handle))}:
                key = backend, tuple(sorted(set(named.values()), key=lambda node: order[node.handle]))
                own = work.setdefault(key, _Work())
                own.handles.update(named)
                own.instructions.append(index)
                own.events += events
    layers = [_layer(method, backend, nodes, own) for (backend, nodes), own in work.items()]
    # A quantizer's step may run long before the operator that it serves.
    layers.sort(key=lambda layer: layer.instructions[-1] if layer.backend is None else layer.instructions[0])
    return _with_errors(layers, method)


def _in_bodies(program: Program | None) -> dict[int, Handles]:
    """The map lacks the kernels of control-flow bodies, whose handles we saw just before emission."""
    if program is None or not program.bodies_have_handles:
        return {}
    nodes = {one.index: program.graph.by_name[one.node] for one in program.instructions if one.in_body and one.node}
    return {index: (node.handle,) for index, node in nodes.items() if node.handle}


def _layer(method: Method, backend: str | None, nodes: Sequence[Node], work: _Work) -> Layer:
    times, line = method.timeline.sum_of(work.events), nodes[0].source_line
    return Layer(
        tuple(dict.fromkeys(node.label for node in nodes)),
        _module(nodes),
        str(line) if line else None,
        backend,
        times.ms if times else None,
        method=method.name,
        handles=tuple(sorted(work.handles)),
        instructions=tuple(dict.fromkeys(work.instructions)),
        events=tuple(work.events),
        times=times,
    )


def _with_errors(layers: Sequence[Layer], method: Method) -> list[Layer]:
    """Of layers that share an operator, the last that computes has its figures. A layer has the largest of its own."""
    if isinstance(errors := method.errors(), Missing):
        return list(layers)
    instructions = method.program.instructions if method.program else method.plan or ()
    converting = {one.index for one in instructions if has(one.family, Trait.QUANTIZATION)}
    computing = (layer for layer in layers if not converting.issuperset(layer.instructions))
    owners = {handle: layer for layer in computing for handle in layer.handles}

    def largest(figures: Mapping[int, float], layer: Layer) -> float | None:
        return max((figures[h] for h in layer.handles if h in figures and owners.get(h) is layer), default=None)

    return [replace(one, error=largest(errors.so_far, one), added_error=largest(errors.added, one)) for one in layers]


def _parts(
    method: Method, index: int, entry: Handles, logged: Sequence[DumpEvent]
) -> Iterator[tuple[Handles, Sequence[EventKey]]]:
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
        yield entry, [event.key for event in outer[:1]]


def _module(nodes: Sequence[Node]) -> str:
    """That of the first operator, since the others were fused into it. A whole partition has the one that holds it."""
    if len(nodes) <= 4:
        return nodes[0].module
    paths = [[path for path, _ in node.modules] for node in nodes]
    return next((path for path in reversed(paths[0]) if all(path in other for other in paths)), "")
