"""Compares a dump's values. Where none confirms the inputs, looks for the cause before any kernel is blamed."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.export import ExportedProgram

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import programs
from pytest_etdebug.readers.dumps import Dump, MethodCall, flat
from pytest_etdebug.runners.execution import GIVE_INPUTS
from pytest_etdebug.runners.host import HostError, tensors_of
from pytest_etdebug.runners.node_values import NodeValues
from pytest_etdebug.values import final_outputs, layouts
from pytest_etdebug.values.compare import Reference
from pytest_etdebug.values.other_inputs import seems_of_other_inputs


def compare_dump(
    method: Method, lowered: Lowered, dump: Dump, reference: Reference, parsed: ExportedProgram | None
) -> ValueComparison:
    name, call = method.name, dump.replayable_call
    initialized = programs.initialized_buffers(lowered.manager, name) if lowered.manager else ()
    only_outputs = bool(call.outputs) and not call.values

    def compared(call: MethodCall, inputs: Sequence[object]) -> ValueComparison:
        if only_outputs:
            return final_outputs.against_outputs(replace(reference, inputs=inputs), method, call, initialized)
        return replace(reference, inputs=inputs).against_dump(method, call, parsed, initialized)

    def confirms_inputs(values: ValueComparison) -> bool:
        return any(value.match for value in values.logged) and not seems_of_other_inputs(method.record.graph, values)

    values = compared(call, reference.inputs)
    if seems_of_other_inputs(method.record.graph, values) and (nearest := _nearest_call(dump, reference)) is not call:
        call, values = nearest, compared(nearest, reference.inputs)
    if seems_of_other_inputs(method.record.graph, values):
        taker = lowered.manager.exported_program(name) if lowered.manager else reference.program
        for mixup in layouts.mixups(taker, reference.inputs, layouts_are_known=lowered.files is None):
            if confirms_inputs(compared(call, mixup.inputs)):
                return ValueComparison(failure=mixup.problem)
        if lowered.files and name in lowered.files.guessed_inputs:
            return ValueComparison(skipped=f"the dump seems to be of other inputs than the record's; {GIVE_INPUTS}")
    return final_outputs.without_blame(method, values) if only_outputs else values


def _nearest_call(dump: Dump, reference: Reference) -> MethodCall:
    """The one whose last output is nearest to the host's. A dump does not say which inputs a call had."""
    calls = [call for call in dump.calls if flat(call.outputs)]
    if len(calls) < 2:
        return dump.replayable_call
    try:
        results = NodeValues(reference.program, {}).interpret(reference.inputs)
    except HostError:  # the comparison has reported that
        return dump.replayable_call
    due = [tensor for result in results for tensor in tensors_of(result)][-1]

    def distance(call: MethodCall) -> float:
        output = flat(call.outputs)[-1]
        return float((output.double() - due.double()).nan_to_num().norm()) if output.shape == due.shape else torch.inf

    return min(calls, key=distance)
