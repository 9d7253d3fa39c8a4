"""Compares a method's values with the host's: those that the runtime logged, and those of its transformed graph."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.case import Settings
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.inspection.execution import GIVE_INPUTS
from pytest_etdebug.inspection.inner_values import InnerValues
from pytest_etdebug.readers import programs, records
from pytest_etdebug.replay.compare import Reference
from pytest_etdebug.replay.other_inputs import seems_of_other_inputs
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import RunnerOutput

if TYPE_CHECKING:
    from executorch.devtools import ETRecord
    from torch import Tensor


def with_values(
    method: Method, lowered: Lowered, ran: RunnerOutput, parsed: "ETRecord | None", settings: Settings
) -> tuple[Method, dict[int, "Tensor"]]:
    """Also the tensors inside its delegates, by handle. ``parsed`` is held against the live record."""
    name, graph = method.name, method.record.reference
    values = ValueComparison(skipped=ran.values_skipped, defect=ran.defect, failure=ran.values_lost)
    method = replace(method, values=values)
    if name not in lowered.inputs:
        return method, {}
    reference = Reference(records.programs_of(lowered.record, name)[graph], lowered.inputs[name], lowered.tolerance)
    method = replace(method, host_values=_on_the_host(method, lowered, reference))
    if values.skipped or values.failure:
        return method, {}

    def against_dump(method: Method) -> Method:
        was_kept = parsed and name in records.edge_programs(parsed)
        again = records.programs_of(parsed, name).get(graph) if was_kept else None
        initialized = programs.initialized_buffers(lowered.manager, name) if lowered.manager else ()
        values = reference.against_dump(method, ran.dump.replayable_call, again, initialized)
        if (
            lowered.files
            and name in lowered.files.guessed_inputs
            and seems_of_other_inputs(method.record.graph, values)
        ):
            values = ValueComparison(skipped=f"the dump seems to be of other inputs than the record's; {GIVE_INPUTS}")
        return replace(method, values=values)

    if ran.job is None or method.record.maps.missing:
        return against_dump(method), {}
    runner = ChosenRunner(lowered.runner, lowered.backend, settings)
    inner = InnerValues(method, ran.dump.replayable_call, runner, ran.job, lowered.tolerance)
    # On a device, one more run costs more than most answers are worth.
    if lowered.runner == "local" or settings.repeat:
        inner.tap()
    method = against_dump(replace(method, inner_values=dict(inner.found)))
    if suspects := _delegates_with_wrong_outputs(method):
        inner.tap()
        inner.bisect(suspects)
        if inner.found != method.inner_values:
            method = against_dump(replace(method, inner_values=inner.found))
    return method, inner.tensors


def _on_the_host(method: Method, lowered: Lowered, reference: Reference) -> ValueComparison:
    if lowered.manager is None or method.record.maps.missing:
        return ValueComparison()
    found = reference.against_transformed(method, lowered.manager.exported_program(method.name))
    if lowered.emitted_at and method.synthetic and found.failure and not found.failed_node:
        return ValueComparison(skipped=f"the example inputs don't run: {found.failure}")
    return found


def _delegates_with_wrong_outputs(method: Method) -> list[int]:
    """One whose own ids logged a wrong value has told where."""
    wrong = [value for value in method.values.logged if not (value.match or value.unchecked)]
    told = {value.instruction for value in wrong if value.delegate_id is not None}
    return sorted({value.instruction for value in wrong} & method.record.maps.delegates.keys() - told)
