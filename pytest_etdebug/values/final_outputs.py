"""Compares a call of which only the method's outputs were logged, as is usual on a device."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch.export.graph_signature import OutputKind

from pytest_etdebug.data.capture import LoggedValue, Method, ValueComparison
from pytest_etdebug.readers.dumps import MethodCall, flat
from pytest_etdebug.readers.graphs import handle_of
from pytest_etdebug.values.compare import Reference
from pytest_etdebug.values.matching import Claim

ONLY_OUTPUTS = "only the final outputs were logged"


def against_outputs(
    reference: Reference, method: Method, call: MethodCall, initialized: Collection[str]
) -> ValueComparison:
    """Each value's position is its output's, counted from the end, since changed inputs are returned first."""
    program = reference.program
    returned = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    nodes = [node for node, spec in returned if spec.kind == OutputKind.USER_OUTPUT]
    instructions = {handle: index for index, handles in method.record.maps.handles.items() for handle in handles}
    claims = [
        Claim(instructions.get(handle, -1), (handle,), tensors, position=position)
        for position in range(-min(len(nodes), len(call.outputs)), 0)
        if isinstance(nodes[position], torch.fx.Node) and (handle := handle_of(nodes[position]))
        if (tensors := flat([call.outputs[position]]))
    ]
    if not claims:
        return ValueComparison(skipped=f"{ONLY_OUTPUTS}, and none of them is the result of an operator")
    return reference.replayed(claims, initialized)[0]


def without_blame(method: Method, values: ValueComparison) -> ValueComparison:
    """A wrong output says nothing against the last operator in particular."""
    if not values.logged:
        return values
    wrong = {value.position: value.difference for value in values.logged if not (value.match or value.unchecked)}
    seen = {value.instruction for value in values.logged}
    others = [
        LoggedValue(index, handles, unchecked=ONLY_OUTPUTS)
        for index, handles in method.record.maps.handles.items()
        if index not in seen and handles
    ]
    kept = [replace(value, position=0) for value in values.logged if value.position not in wrong]
    return replace(values, logged=(*kept, *others), wrong_outputs=wrong)
