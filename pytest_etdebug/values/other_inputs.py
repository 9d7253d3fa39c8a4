"""Where no right value confirms a call's inputs, looks for the cause before any kernel is blamed."""

from dataclasses import replace

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.runners.execution import GIVE_INPUTS
from pytest_etdebug.values import layouts
from pytest_etdebug.values.compare import Reference


def cause_of(
    values: ValueComparison, method: Method, lowered: Lowered, reference: Reference, call: MethodCall
) -> ValueComparison | None:
    """What to report in place of these values, if the runtime had other inputs than the reference."""
    name, graph = method.name, method.record.graph
    if not values.mismatches or not _seems_of_other_inputs(graph, values):
        return None
    taker = lowered.manager.exported_program(name) if lowered.manager else reference.program
    for mixup in layouts.mixups(taker, reference.inputs, layouts_are_known=lowered.files is None):
        other = replace(reference, inputs=mixup.inputs, stand_ins={}).against_call(method, call).values
        if any(value.match for value in other.logged) and not _seems_of_other_inputs(graph, other):
            return ValueComparison(failure=mixup.problem)
    if lowered.files and name in lowered.files.guessed_inputs:
        return ValueComparison(skipped=f"the dump seems to be of other inputs than the record's; {GIVE_INPUTS}")
    return None


def _seems_of_other_inputs(graph: Graph, values: ValueComparison) -> bool:
    """Whether a value is wrong that depends on an input which no right value confirms."""
    fed_by: dict[str, frozenset[str]] = {}
    for node in graph.nodes:
        own = frozenset([node.name] if node.kind == "input" and not node.in_body else [])
        fed_by[node.name] = own.union(*(fed_by[name] for name in node.inputs))
    confirmed = set[str]()
    suspect = set[str]().union(*(fed_by[graph.operands["output"][at].name] for at in values.wrong_outputs))
    for value in values.logged:
        found = [value.match] if value.match else value.others
        confirmed.update(*(fed_by[name] for name in found if name in fed_by))
        if not found and not value.unchecked:
            suspect.update(*(fed_by[n.name] for h in value.handles for n in graph.by_handle.get(h, ())))
    return not suspect <= confirmed
