"""How much of a model the checks reached."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from pytest_etdebug.data.capture import Method, Record
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import Coverage, DelegateId, Missing
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.needs import Needs

_Counts = tuple[int, int]


def coverage_of(methods: Sequence[tuple[Method, Needs]]) -> Coverage:
    counts = [(_resolved(m), _reachable(m, n.alignment), _values(m, n), _inside(m)) for m, n in methods]
    totals = [[sum(side) for side in zip(*measure, strict=True)] for measure in zip(*counts, strict=True)]
    return Coverage(*(part / whole if whole else None for part, whole in totals))


def unreached_inside(record: Record, index: int) -> list[int]:
    """The handles of a delegate's operators that none of its ids leads to."""
    maps, graph = record.maps, record.graph
    reached = {handle for handles in maps.delegates[index].ids.values() for handle in handles}
    return sorted({handle for handle in maps.handles.get(index, ()) if graph.named(handle)} - reached)


def _resolved(method: Method) -> _Counts:
    if method.passes_only or (method.synthetic and method.program is None and method.plan is None):
        return 0, 0  # the events were made up from the map, so they can't tell what it lacks
    events, maps = method.logged or (), method.record.maps
    if method.program is not None:
        instructions = {event.instruction for event in events} & {i.index for i in method.program.operators}
    else:
        instructions = {
            e.instruction for e in events if e.instruction in maps.handles or e.kernel not in (None, "copy")
        }
    executed: set[tuple[int, DelegateId | None]] = {(index, None) for index in instructions}
    with_maps = {index for index, delegate in maps.delegates.items() if delegate.ids}
    ids = {(event.instruction, event.delegate_id) for event in events if event.instruction in with_maps}
    inspection = method.from_file or method.from_object
    resolved = {
        (event.instruction, event.delegate_id) for event in (inspection.events if inspection else ()) if event.ops
    }
    return len((executed | ids) & resolved), len(executed | ids)


def _reachable(method: Method, alignment: Alignment) -> _Counts:
    mapped = {handle for entry in method.record.maps.handles.values() for handle in entry}
    return _operators_under(method.record.graph, alignment.carried if method.passes_only else mapped)


def _values(method: Method, needs: Needs) -> _Counts:
    """An operator counts if some call has confirmed it."""
    of_calls = (_confirmed(method, own) for own in (needs, *map(needs.in_call, method.checked_calls)))
    return _operators_under(method.record.graph, set[int]().union(*of_calls))


def _confirmed(method: Method, needs: Needs) -> set[int]:
    values = needs.transformed_values if method.passes_only else needs.logged_values
    inner = [value for comparison in needs.inner_values.values() for value in comparison.values]
    proven = set() if isinstance(values, Missing) else values.proven_handles
    proven |= {handle for value in inner if not value.unchecked for handle in value.tap.handles}
    return proven - {handle for value in inner if value.difference or value.unchecked for handle in value.tap.handles}


def _inside(method: Method) -> _Counts:
    record, unreached = method.record, 0
    whole = sum(
        len({h for h in record.maps.handles.get(i, ()) if record.graph.named(h)}) for i in record.maps.delegates
    )
    for index in record.maps.delegates:
        in_blob = method.inside[index].reached if index in method.inside else ()
        unreached += len(set(unreached_inside(record, index)).difference(in_blob))
    return whole - unreached, whole


def _operators_under(graph: Graph, handles: Collection[int | None]) -> _Counts:
    """The model's operators with these handles. If several operators share a handle, only one counts."""
    by_operator = defaultdict(set)
    for node in graph.operators:
        by_operator[node.ancestor or node.handle or node.name].add(node.handle)
    found = {min(covered) for own in by_operator.values() if (covered := [h for h in own if h and h in handles])}
    return len(found), len(by_operator)
