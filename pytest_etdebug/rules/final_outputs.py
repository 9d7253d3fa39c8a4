"""``value``: whether what the method returned is the model's result."""

from collections.abc import Mapping

from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Record
from pytest_etdebug.data.delegate_contents import InnerComparison
from pytest_etdebug.data.graph import reach
from pytest_etdebug.data.results import Missing
from pytest_etdebug.rules.findings import Outcomes, checks, finding
from pytest_etdebug.rules.value_check import ValueCheck

_IF_ONLY_OUTPUTS = (
    "Only the final outputs were logged, so any operator before it may be at fault, or the run had other inputs. "
    "Log the intermediate outputs to find the first that differs."
)
_IF_ALL_ELSE_IS_RIGHT = (
    "No tensor that was logged before it is wrong. So it was overwritten afterwards, as by a fault of the memory "
    "plan, or it comes from operators that log nothing under a handle, such as those of a control-flow body."
)


@checks("value")
def outputs_are_the_models(
    record: Record,
    logged_values: ValueCheck,
    transformed_values: ValueCheck,
    inner_values: Mapping[int, InnerComparison],
) -> Outcomes:
    """An output is not reported if a wrong value before it already was."""
    graph, comparison = record.graph, logged_values.comparison
    if comparison.unjudged_outputs:
        yield Missing(f"some outputs: {comparison.unjudged_outputs}")
    handles = [
        handle for check in (logged_values, transformed_values) for f in check.faults for handle in f.value.handles
    ]
    handles += [h for index, inner in inner_values.items() if inner.wrong for h in record.maps.handles[index]]
    wrong = (node for handle in handles for node in graph.by_handle.get(handle, ()))
    spoiled = {node.name for node in reach(wrong, lambda node: graph.users[node.name])}
    for position, difference in comparison.wrong_outputs.items():
        node = graph.operands["output"][position]
        if node.name not in spoiled and position not in transformed_values.comparison.wrong_outputs:
            problem = f"the output that comes from {node.where()} is not the model's: {difference}"
            remedy = _IF_ONLY_OUTPUTS if comparison.only_outputs else _IF_ALL_ELSE_IS_RIGHT
            fact = facts.WrongValue(misattributed=False)
            yield finding("value", problem, remedy, handle=node.handle, source=node, fact=fact)
