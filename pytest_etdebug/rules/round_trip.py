"""``round-trip``: the parsed record against the live one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import EXPORTED_GRAPH, Maps, Record
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.rules.findings import Outcomes, checks, finding

_NODE_FIELDS: dict[str, Callable[[Node], object]] = {
    "operator": lambda node: node.op,
    "handle": lambda node: node.handle,
    "provenance (from_node)": lambda node: node.provenance,
    "stack trace": lambda node: node.stack_trace,
    "module stack": lambda node: node.modules,
}


@checks("round-trip")
def survives_a_file(record: Record, parsed: Record, parsed_difference: str | None) -> Outcomes:
    differences = [*_map_differences(record.maps, parsed.maps), *_graphs(record, parsed)]
    differences += [
        f"its {name} changed" for name, digest in record.extras.items() if parsed.extras.get(name) != digest
    ]
    differences += [parsed_difference] if parsed_difference else []
    if differences:
        yield finding(
            "round-trip",
            f"after saving and parsing, {differences[0]}",
            "Keep to what ExecuTorch serializes: integer handles, and NodeSource objects in from_node.",
            detail="\n".join(f"also, {difference}" for difference in differences[1:]),
        )


def _as_saved(maps: Maps) -> dict[str, Mapping[int, Any]]:
    return {
        "handle map": maps.handles,
        "delegate map": {
            index: (delegate.backend, {str(key): handles for key, handles in delegate.ids.items()})
            for index, delegate in maps.delegates.items()
        },
        "num outs map": maps.num_outs,
    }


def _map_differences(live: Maps, parsed: Maps) -> Iterator[str]:
    if lost := [name for name in parsed.missing if name not in live.missing]:
        yield f"the record has lost its {some(lost)}"
    for (name, before), after in zip(_as_saved(live).items(), _as_saved(parsed).values(), strict=True):
        for index in sorted(before.keys() | after.keys()):
            if before.get(index) != after.get(index):
                yield f"the {name} has {after.get(index)} for instruction {index}, where it had {before.get(index)}"
    for index, delegate in live.delegates.items():
        if len({str(key) for key in delegate.ids}) < len(delegate.ids):
            yield f"ids of instruction {index} that differ only in type have become one"


def _graphs(live: Record, parsed: Record) -> Iterator[str]:
    for name, graph in live.graphs.items():
        if name not in parsed.graphs:
            yield f"the graph {name} is gone"
            continue
        yield from _node_differences(name, graph, parsed.graphs[name])
        before, after = live.weights.get(name, {}), parsed.weights.get(name, {})
        if changed := sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key)):
            yield f"the weights {some(changed)} of the graph {name} differ"


def _node_differences(name: str, live: Graph, parsed: Graph) -> Iterator[str]:
    """By position, since parsing renames nodes and adds a getitem for each unused output."""
    if len(live.operators) != len(parsed.operators):
        yield f"the graph {name} has {len(parsed.operators)} operators, where it had {len(live.operators)}"
        return
    live_wiring, parsed_wiring = _wiring(live), _wiring(parsed)
    for before, after in zip(live.operators, parsed.operators, strict=True):
        for field, read in _NODE_FIELDS.items():
            if read(before) != read(after):
                values = f": {read(after)}, where it had {read(before)}" if field in ("operator", "handle") else ""
                yield f"{before.where()} in the graph {name} has another {field}{values}"
        if name == EXPORTED_GRAPH and before.name != after.name and not before.in_body:
            yield f"the exported node {before.name} is called {after.name}, so no handle leads back to it"
        if live_wiring[before.name] != parsed_wiring[after.name]:
            yield f"{before.where()} in the graph {name} has other inputs"


def _wiring(graph: Graph) -> dict[str, set[int]]:
    position = {node.name: index for index, node in enumerate(graph.operators)}
    return {
        node.name: {position[operand.name] for operand in graph.operands[node.name] if operand.name in position}
        for node in graph.operators
    }
