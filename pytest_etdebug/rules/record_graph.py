"""``wrong-node`` and ``lost-source``: the record's own graph against the exported program."""

from collections import defaultdict
from collections.abc import Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import EDGE_GRAPH, EXPORTED_GRAPH, Method
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.findings import finding

_TO_EDGE = "This is a fault of to_edge, or of code that edited the record's graph, not of the model."


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    record = method.record
    if record.graph.emitted or record.hidden:
        return
    graph = record.graphs[EDGE_GRAPH]
    for handle, nodes in graph.by_handle.items():
        operators = {node.ancestor: node for node in nodes if node.ancestor}
        if handle and len(operators) > 1:
            names = some((node.where() for node in operators.values()), 3)
            problem = f"in the record's graph, handle {handle} is shared by unrelated operators: {names}"
            yield finding(method, "wrong-node", problem, _TO_EDGE, handle=handle, source=nodes[-1])
    by_operator: dict[str, dict[int, Node]] = defaultdict(dict)
    for node in graph.operators:
        if node.ancestor and node.handle:
            by_operator[node.ancestor][node.handle] = node
    for handles in by_operator.values():
        if len(handles) > 1:
            node = next(iter(handles.values()))
            problem = f"in the record's graph, {node.where()} has several handles: {some(handles)}"
            yield finding(method, "wrong-node", problem, _TO_EDGE, handle=node.handle, source=node)
    way_back = method.from_object.way_back if method.from_object else None
    if way_back and EXPORTED_GRAPH in record.graphs:
        yield from _check_sources(method, graph, record.graphs[EXPORTED_GRAPH], way_back.due)


def _check_sources(method: Method, graph: Graph, exported: Graph, handles: tuple[int, ...]) -> Iterator[Finding]:
    originals = defaultdict(list)
    for node, handle in zip((node for node in exported.operators if not node.in_body), handles, strict=False):
        originals[handle].append(node)
    for handle, nodes in graph.by_handle.items():
        for what, read in (("source line", lambda n: n.source_line), ("module", lambda n: n.module)):
            due, kept = [read(node) for node in originals.get(handle, ())], {read(node) for node in nodes}  # type: ignore[no-untyped-call]
            if nodes and due and all(due) and kept.isdisjoint(due):
                now = f"it has {some(filter(None, kept))}" if any(kept) else "it has none"
                problem = f"{nodes[-1].label} had the {what} {due[-1]} when exported, and in the record's graph {now}"
                yield finding(method, "lost-source", problem, _TO_EDGE, handle=handle, source=nodes[-1])
