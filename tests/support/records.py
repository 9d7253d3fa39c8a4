"""Plain values for the tests of pure logic."""

from dataclasses import replace

from pytest_etdebug.data.answers import Inspection
from pytest_etdebug.data.capture import (
    Capture,
    Delegate,
    DumpEvent,
    Instruction,
    Maps,
    Method,
    Program,
    Record,
)
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.resolver import expected_events
from pytest_etdebug.rules.verdict import verdict_on


def chain_graph(op_names):
    nodes = [Node("x", "input")]
    for position, op_name in enumerate(op_names):
        name = f"{op_name}_{position}"
        fields = {"handle": position + 1, "source": name, "origins": frozenset([name])}
        nodes.append(Node(name, op=f"aten.{op_name}", op_name=op_name, inputs=(nodes[-1].name,), **fields))
    return Graph((*nodes, Node("output", "output", inputs=(nodes[-1].name,))))


def healthy_method(groups):
    """A chain in which each group of several operators is a delegate, with one id for each."""
    graph = chain_graph([op_name for group in groups for op_name in group])
    nodes = iter(graph.operators)
    instructions, handles, delegates = [], {}, {}
    for index, group in enumerate(groups):
        own = [next(nodes) for _ in group]
        handles[index] = tuple(node.handle for node in own)
        if len(own) == 1:
            instructions.append(Instruction(index, "kernel", f"aten::{group[0]}.out", group[0], own[0].name))
        else:
            names = tuple(node.name for node in own)
            instructions.append(
                Instruction(index, "delegate", "delegate", backend="B", partition=names, results=names[-1:])
            )
            delegates[index] = Delegate("B", {key: (node.handle,) for key, node in enumerate(own)})
    maps = Maps(handles, delegates, dict.fromkeys(delegates, 1))
    logged = [DumpEvent("DELEGATE_CALL" if index in delegates else "OPERATOR_CALL", index) for index in handles]
    logged += [DumpEvent(str(key), index, key, key) for index, delegate in delegates.items() for key in delegate.ids]
    return Method(
        "forward", Record(maps, {"edge": graph}), program=Program(tuple(instructions), graph), logged=tuple(logged)
    )


def findings_of(method, **inspections):
    """Both Inspectors are taken to be right, unless others are given."""
    right = Inspection(tuple(expected_events(method)))
    method = replace(method, **{"parsed": method.record, "from_object": right, "from_file": right} | inspections)
    return verdict_on(Capture((method,))).findings


def rules_in(findings, severity="error"):
    return {finding.rule for finding in findings if finding.severity == severity}
