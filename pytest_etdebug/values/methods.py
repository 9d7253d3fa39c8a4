"""Compares a method's values with the host's: those that the runtime gave, and those of its transformed graph."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.case import Settings
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import internals, programs, records
from pytest_etdebug.runners.changed_programs import NoValues
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import RunnerOutput
from pytest_etdebug.runners.tensor_copies import tensors_from_a_copy
from pytest_etdebug.values.compare import ONLY_OUTPUTS, Reference
from pytest_etdebug.values.dump_values import compare_call
from pytest_etdebug.values.inner_values import InnerValues
from pytest_etdebug.values.replay import is_unpredictable

if TYPE_CHECKING:
    from executorch.devtools import ETRecord
    from torch import Tensor


def with_values(
    method: Method, lowered: Lowered, ran: RunnerOutput, parsed: "ETRecord | None", settings: Settings
) -> tuple[Method, RunnerOutput, dict[int, "Tensor"]]:
    """Also the run with all its tensors, and those inside its delegates. ``parsed`` is held against the live record."""
    name, graph, call = method.name, method.record.reference, ran.call
    values = ValueComparison(skipped=ran.values_skipped, defect=ran.defect, failure=ran.values_lost)
    method = replace(method, values=values)
    if name not in lowered.inputs:
        return method, ran, {}
    initialized = programs.initialized_buffers(lowered.manager, name) if lowered.manager else ()
    program = records.programs_of(lowered.record, name)[graph]
    reference = Reference(program, lowered.inputs[name], lowered.tolerance, initialized)
    method = replace(method, host_values=_on_the_host(method, lowered, reference))
    if values.failure or (values.skipped and not ran.outputs):
        return method, ran, {}

    runner, why = ChosenRunner(lowered.runner, lowered.backend, settings), ran.values_skipped
    # On a device, one more run costs more than most answers are worth.
    is_cheap = lowered.runner == "local" or bool(settings.repeat or lowered.max_error)
    if why and ran.job and ((is_cheap and ran.defect) or _is_in_doubt(reference.against_call(method, call))):
        try:
            copy = tensors_from_a_copy(runner, ran.job)
            call = copy if any(map(is_unpredictable, program.graph.nodes)) else replace(copy, outputs=call.outputs)
            ran = replace(ran, tensors=call)
        except (NoValues, internals.Incompatible) as error:
            why = f"{why}, and {error}"

    was_kept = parsed and name in records.edge_programs(parsed)
    again = records.programs_of(parsed, name).get(graph) if was_kept else None

    def compared(inner: InnerValues | None) -> ValueComparison:
        followed = replace(reference, stand_ins=inner.stand_ins() if inner else {})
        return replace(compare_call(method, lowered, call, ran.dump, followed, again), defect=ran.defect)

    if ran.job is None or method.record.maps.missing or not call.values:
        return replace(method, values=_with_reason(compared(None), why)), ran, {}
    inner = InnerValues(method, call, runner, ran.job, lowered.tolerance)
    if is_cheap:
        inner.tap()
    values, judged = compared(inner), dict(inner.found)
    if suspects := _delegates_in_doubt(method, values):
        inner.tap()
        inner.bisect(suspects)
        values = values if inner.found == judged else compared(inner)
    return replace(method, values=values, inner_values=inner.found), ran, inner.tensors


def _on_the_host(method: Method, lowered: Lowered, reference: Reference) -> ValueComparison:
    if lowered.manager is None or method.record.maps.missing:
        return ValueComparison()
    found = reference.against_transformed(method, lowered.manager.exported_program(method.name))
    if lowered.emitted_at and method.synthetic and found.failure and not found.failed_node:
        return ValueComparison(skipped=f"the example inputs don't run: {found.failure}")
    return found


def _is_in_doubt(values: ValueComparison) -> bool:
    return bool(values.wrong_outputs or values.unjudged_outputs)


def _with_reason(values: ValueComparison, why: str | None) -> ValueComparison:
    reason = f"{ONLY_OUTPUTS}: {why}" if why else ONLY_OUTPUTS
    logged = (replace(one, unchecked=reason) if one.unchecked == ONLY_OUTPUTS else one for one in values.logged)
    return replace(values, logged=tuple(logged))


def _delegates_in_doubt(method: Method, values: ValueComparison) -> list[int]:
    """Those with an output that is not right. One whose own ids logged a wrong value has told where."""
    unmatched = [value for value in values.logged if not value.match]
    told = {value.instruction for value in unmatched if value.delegate_id is not None and not value.unchecked}
    in_doubt = {value.instruction for value in unmatched if not value.unchecked or value.instruction in method.inside}
    return sorted(in_doubt & method.record.maps.delegates.keys() - told)
