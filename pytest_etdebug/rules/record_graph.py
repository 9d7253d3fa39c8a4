"""``wrong-node`` and ``lost-source``: the record's own graph against the exported program."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import EDGE_GRAPH, EXPORTED_GRAPH, Record
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.rules.findings import Outcomes, checks, finding

_TO_EDGE = "This is a fault of to_edge, or of code that edited the record's graph, not of the model."


@checks("wrong-node")
def one_handle_for_each_operator(record: Record) -> Outcomes:
    if record.graph.emitted or record.hidden:
        return
    graph = record.graphs[EDGE_GRAPH]
    for handle, nodes in graph.by_handle.items():
        operators = {node.ancestor: node for node in nodes if node.ancestor}
        if handle and len(operators) > 1:
            names = some((node.where() for node in operators.values()), 3)
            problem = f"in the record's graph, handle {handle} is shared by unrelated operators: {names}"
            yield finding("wrong-node", problem, _TO_EDGE, handle=handle, source=nodes[-1])
    by_operator: dict[str, dict[int, Node]] = defaultdict(dict)
    for node in graph.operators:
        if node.ancestor and node.handle:
            by_operator[node.ancestor][node.handle] = node
    for handles in by_operator.values():
        if len(handles) > 1:
            node = next(iter(handles.values()))
            problem = f"in the record's graph, {node.where()} has several handles: {some(handles)}"
            yield finding("wrong-node", problem, _TO_EDGE, handle=node.handle, source=node)
    if EXPORTED_GRAPH in record.graphs:
        for fact in _under_anothers_handle(record.graphs[EXPORTED_GRAPH], graph):
            problem = f"in the record's graph, {some(node.where() for node in fact.operators)} has no handle of its own"
            yield finding("wrong-node", problem, _TO_EDGE, fact=fact)


def _under_anothers_handle(exported: Graph, edge: Graph) -> Iterator[facts.UnderAnothersHandle]:
    """Finds operators that have another's handle. ``from_node`` can't show them, since ``to_edge`` copied that too."""
    became = Counter(node.source for node in edge.operators)
    block: list[Node] = []
    written: set[str] = set()
    memory: dict[str, str] = {}
    for node in exported.operators:
        if node.in_body:
            block.append(node)
            continue
        operands, writes = exported.operands[node.name], node.op.partition(".")[0].endswith("_")
        if operands and (writes or has(node.op_name, Trait.VIEWS)):
            memory[node.name] = memory.get(operands[0].name, operands[0].name)
        if has(node.op_name, Trait.HOLDS_A_BLOCK) and len(block) > 1 and became[node.label] > 1:
            yield facts.UnderAnothersHandle(tuple(block), node)
        views = [n for n in operands if has(n.op_name, Trait.VIEWS) and memory.get(n.name) in written]
        if (lost := tuple(view for view in views if not became[view.label])) and became[node.label] > 1:
            yield facts.UnderAnothersHandle(lost, node)
        block = []
        written |= {memory[node.name]} if writes and operands else set()


@checks("lost-source")
def lines_and_modules_are_kept(record: Record, exported_handles: list[tuple[Node, int]]) -> Outcomes:
    graph, originals = record.graphs[EDGE_GRAPH], defaultdict(list)
    for node, handle in exported_handles:
        originals[handle].append(node)
    for handle, nodes in graph.by_handle.items():
        for what, read in (("source line", lambda n: n.source_line), ("module", lambda n: n.module)):
            expected, kept = [read(node) for node in originals.get(handle, ())], {read(node) for node in nodes}  # type: ignore[no-untyped-call]
            if nodes and expected and all(expected) and kept.isdisjoint(expected):
                now = f"it has {some(filter(None, kept))}" if any(kept) else "it has none"
                problem = (
                    f"{nodes[-1].label} had the {what} {expected[-1]} when exported, and in the record's graph {now}"
                )
                yield finding("lost-source", problem, _TO_EDGE, handle=handle, source=nodes[-1])
