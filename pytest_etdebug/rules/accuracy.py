"""``accuracy``: each output against the float model's, where the user has set a bound."""

from pytest_etdebug.data.accuracy import LazyErrors
from pytest_etdebug.data.capture import Record
from pytest_etdebug.data.results import Missing
from pytest_etdebug.rules.findings import Outcomes, checks, finding

_NAMED = 3


@checks("accuracy")
def outputs_are_near(record: Record, max_error: float | None, errors: LazyErrors) -> Outcomes:
    if max_error is None:
        return
    if isinstance(measured := errors(), Missing):
        yield measured
        return
    if isinstance(measured.outputs, Missing):
        yield measured.outputs
        return
    worst, position = max(((error, at) for at, error in enumerate(measured.outputs)), default=(0.0, 0))
    if worst <= max_error:
        return
    which = "the output" if len(measured.outputs) == 1 else f"output {position}"
    ranked = sorted(measured.added.items(), key=lambda item: -item[1])[:_NAMED]
    most = [f"{error:.3g} in {record.graph.where(handle)}" for handle, error in ranked if error]
    problem = f"{which} is {worst:.3g} off the float model's (relative L2), over the limit of {max_error:g}"
    problem += f". Most was added by: {'; '.join(most)}" if most else ". The runner logged no layer's value"
    remedy = "Calibrate on inputs like the real ones, keep the first of these layers in float, or raise the limit."
    handle = ranked[0][0] if most else None
    yield finding("accuracy", problem, remedy if most else "", handle=handle)
