"""A method's first call, which we ran by itself and with a debug buffer."""

from dataclasses import replace

from pytest_etdebug._util.memory import release_garbage
from pytest_etdebug.accuracy.measuring import with_errors
from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import internals
from pytest_etdebug.runners.changed_programs import NoValues
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import RunnerOutput
from pytest_etdebug.runners.tensor_copies import tensors_from_a_copy
from pytest_etdebug.values.compare import with_reason
from pytest_etdebug.values.inner_values import InnerValues, Tapping
from pytest_etdebug.values.methods import MethodValues


def with_first_call(values: MethodValues, lowered: Lowered, ran: RunnerOutput, runner: ChosenRunner) -> Method:
    method, call, why = values.method, ran.call, ran.values_skipped
    method = replace(method, values=ValueComparison(skipped=why, defect=ran.defect, failure=ran.values_lost))
    if (inputs := lowered.inputs.get(method.name)) is None:
        return with_errors(method, lowered, ran, {})
    method = replace(method, transformed_values=values.of_transformed_graph(values.reference(inputs)))
    if ran.job is None or ran.values_lost or (why and not ran.outputs):
        return with_errors(method, lowered, ran, {})

    release_garbage()
    reference = values.reference(inputs, values.start())
    # On a device, one more run costs more than most answers are worth.
    is_cheap = lowered.runner == "local" or bool(runner.settings.repeat or lowered.max_error)
    if why and ((is_cheap and ran.defect) or _is_in_doubt(reference.against_call(method, call).values)):
        try:
            [copy] = tensors_from_a_copy(runner, [(ran.job, inputs)])
            call = copy if values.is_random else replace(copy, outputs=call.outputs)
            ran = replace(ran, tensors=call)
        except (NoValues, internals.Incompatible) as error:
            why = f"{why}, and {error}"
    inner = InnerValues(Tapping(method, runner, ran.job), call, lowered.tolerance)  # type: ignore[arg-type]
    can_open = bool(call.values) and not method.record.maps.missing
    if can_open and is_cheap:
        inner.tapping.tap([inner])
    found = with_reason(values.compared(reference, call, inner if can_open else None).values, why)
    method = replace(method, values=replace(found, defect=ran.defect), inner_values=inner.found)
    return with_errors(method, lowered, ran, inner.tensors)


def _is_in_doubt(values: ValueComparison) -> bool:
    return bool(values.wrong_outputs or values.unjudged_outputs)
