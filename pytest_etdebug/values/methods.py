"""Compares a method's values with the host's: those that the runtime logged, and those of its transformed graph."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.case import Settings
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import records
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import RunnerOutput
from pytest_etdebug.values.compare import Reference
from pytest_etdebug.values.dump_values import compare_dump
from pytest_etdebug.values.inner_values import InnerValues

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

    was_kept = parsed and name in records.edge_programs(parsed)
    again = records.programs_of(parsed, name).get(graph) if was_kept else None
    values = compare_dump(method, lowered, ran.dump, reference, again)
    if ran.job is None or method.record.maps.missing or not values.logged or not ran.dump.replayable_call.values:
        return replace(method, values=values), {}

    runner = ChosenRunner(lowered.runner, lowered.backend, settings)
    inner = InnerValues(method, ran.dump.replayable_call, runner, ran.job, lowered.tolerance)
    suspects = _delegates_with_wrong_outputs(method, values)
    # On a device, one more run costs more than most answers are worth.
    if suspects or lowered.runner == "local" or settings.repeat or lowered.max_error:
        inner.tap()
    inner.bisect(suspects)
    if (suspects or any(one.wrong for one in inner.found.values())) and (stand_ins := inner.stand_ins()):
        values = compare_dump(method, lowered, ran.dump, replace(reference, stand_ins=stand_ins), again)
    return replace(method, values=values, inner_values=inner.found), inner.tensors


def _on_the_host(method: Method, lowered: Lowered, reference: Reference) -> ValueComparison:
    if lowered.manager is None or method.record.maps.missing:
        return ValueComparison()
    found = reference.against_transformed(method, lowered.manager.exported_program(method.name))
    if lowered.emitted_at and method.synthetic and found.failure and not found.failed_node:
        return ValueComparison(skipped=f"the example inputs don't run: {found.failure}")
    return found


def _delegates_with_wrong_outputs(method: Method, values: ValueComparison) -> list[int]:
    """One whose own ids logged a wrong value has told where."""
    wrong = [value for value in values.logged if not (value.match or value.unchecked)]
    told = {value.instruction for value in wrong if value.delegate_id is not None}
    return sorted({value.instruction for value in wrong} & method.record.maps.delegates.keys() - told)
