"""``value``, where only the method's outputs were logged."""

from pytest_etdebug.data.capture import Record
from pytest_etdebug.rules.findings import Outcomes, checks, finding
from pytest_etdebug.rules.value_check import ValueCheck

_REMEDY = (
    "Only the final outputs were logged, so any operator before it may be at fault, or the run had other inputs. "
    "Log the intermediate outputs to find the first that differs."
)


@checks("value")
def outputs_are_the_models(record: Record, logged_values: ValueCheck) -> Outcomes:
    for position, difference in logged_values.comparison.wrong_outputs.items():
        node = record.graph.operands["output"][position]
        problem = f"the output that comes from {node.where()} is not the model's: {difference}"
        yield finding("value", problem, _REMEDY, handle=node.handle, source=node)
