"""Compares a call's values. Where none confirms the inputs, looks for the cause before any kernel is blamed."""

from dataclasses import replace

import torch
from torch.export import ExportedProgram

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers.dumps import Dump, MethodCall, flat
from pytest_etdebug.runners.execution import GIVE_INPUTS
from pytest_etdebug.runners.host import HostError, tensors_of
from pytest_etdebug.runners.node_values import NodeValues
from pytest_etdebug.values import layouts
from pytest_etdebug.values.compare import Reference


def compare_call(
    method: Method, lowered: Lowered, call: MethodCall, dump: Dump, reference: Reference, parsed: ExportedProgram | None
) -> ValueComparison:
    name, graph = method.name, method.record.graph
    values = reference.against_call(method, call, parsed)
    if _seems_of_other_inputs(graph, values) and (nearest := _nearest_call(dump, reference) or call) is not call:
        call, values = nearest, reference.against_call(method, nearest, parsed)
    if _seems_of_other_inputs(graph, values):
        taker = lowered.manager.exported_program(name) if lowered.manager else reference.program
        for mixup in layouts.mixups(taker, reference.inputs, layouts_are_known=lowered.files is None):
            other = replace(reference, inputs=mixup.inputs, stand_ins={}).against_call(method, call)
            if any(value.match for value in other.logged) and not _seems_of_other_inputs(graph, other):
                return ValueComparison(failure=mixup.problem)
        if lowered.files and name in lowered.files.guessed_inputs:
            return ValueComparison(skipped=f"the dump seems to be of other inputs than the record's; {GIVE_INPUTS}")
    return values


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


def _nearest_call(dump: Dump, reference: Reference) -> MethodCall | None:
    """The one whose last output is nearest to the host's. A dump does not say which inputs a call had."""
    calls = [call for call in dump.calls if flat(call.outputs)]
    if len(calls) < 2:
        return None
    try:
        results = NodeValues(reference.program, {}).interpret(reference.inputs)
    except HostError:  # the comparison has reported that
        return None
    expected = [tensor for result in results for tensor in tensors_of(result)][-1].double()

    def distance(call: MethodCall) -> float:
        output = flat(call.outputs)[-1].double()
        return float((output - expected).nan_to_num().norm()) if output.shape == expected.shape else torch.inf

    return min(calls, key=distance)
