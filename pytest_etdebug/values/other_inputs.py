"""Tells a dump of other inputs from a dump with a wrong value."""

from pytest_etdebug.data.capture import ValueComparison
from pytest_etdebug.data.graph import Graph


def seems_of_other_inputs(graph: Graph, values: ValueComparison) -> bool:
    """Whether a value is wrong that depends on an input which no right value confirms."""
    fed_by: dict[str, frozenset[str]] = {}
    for node in graph.nodes:
        own = frozenset([node.name] if node.kind == "input" and not node.in_body else [])
        fed_by[node.name] = own.union(*(fed_by[name] for name in node.inputs))
    confirmed, suspect = set[str](), set[str]()
    for value in values.logged:
        found = [value.match] if value.match else value.others
        confirmed.update(*(fed_by[name] for name in found if name in fed_by))
        if not found and not value.unchecked:
            suspect.update(*(fed_by[n.name] for h in value.handles for n in graph.by_handle.get(h, ())))
    return not suspect <= confirmed
