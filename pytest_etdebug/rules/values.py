"""``value``: whether what the runtime logged, or the transformed graph computes, is the value of its handle."""

from collections.abc import Collection, Iterable, Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import LoggedValue, Maps, Record, ValueComparison
from pytest_etdebug.data.graph import Graph, reach
from pytest_etdebug.data.results import Finding, Missing
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.findings import Outcomes, checks, finding
from pytest_etdebug.rules.value_check import ValueCheck, ValueFault


@checks("value")
def in_the_runtime(
    record: Record, logged_values: ValueCheck, transformed_values: ValueCheck, audited: bool
) -> Outcomes:
    yield from _failure(logged_values.comparison)
    yield from _unchecked_part(logged_values.comparison)
    for fault in logged_values.faults:
        if _follows_from_a_pass(fault, transformed_values.faults, record):
            continue
        suspect = _suspect(fault.value, transformed_values.comparison, record.maps)
        remedy = precision_remedy(suspect, audited)
        if buffers := _state_read_by(fault.value, record.graph, logged_values.comparison.carried):
            remedy = f"It reads the buffer {some(buffers)}, which an earlier call may have left wrong. {remedy}"
        yield _finding(record, fault, remedy, fault.value.instruction)


@checks("value")
def transformed_graph_is_right(
    record: Record,
    alignment: Alignment,
    transformed_values: ValueCheck,
    audited: bool,
    logged_values: ValueCheck | None = None,
    emitted_maps: Maps | None = None,
) -> Outcomes:
    """Reports the transformed graph's wrong values, unless a handle's finding or the runtime's values showed them."""
    comparison, remedy = transformed_values.comparison, precision_remedy("A pass changed the result", audited)
    if logged_values is None or comparison.failure != logged_values.comparison.failure:
        yield from _failure(comparison)
    if comparison.skipped:
        what = "values of the transformed graph" if emitted_maps else "values"
        yield Missing(comparison.skipped, note=f"{what} were not checked: {comparison.skipped}")
    elif emitted_maps is None:  # else the runtime's values say it
        yield from _unchecked_part(comparison)
    in_the_runtime = logged_values.faults if logged_values else []
    said = {fault.node for fault in in_the_runtime} | {fault.node for fault in alignment.faults()}
    for fault in transformed_values.faults:
        if fault.node not in said:
            yield _finding(record, fault, remedy, fault.value.instruction if emitted_maps else None)
    for mine, expected, difference in (
        () if transformed_values.faults or in_the_runtime else transformed_values.wrong_outputs()
    ):
        returned = f"{mine.label} in place of {expected.where() if expected.op else expected.label}"
        problem = f"the transformed graph returns {returned}: {difference}"
        fact = facts.WrongValue(misattributed=False)
        yield finding("value", problem, remedy, handle=expected.handle, source=expected, node="output", fact=fact)


def _failure(comparison: ValueComparison) -> Outcomes:
    if comparison.failure:
        remedy = "A pass has broken it." if comparison.failed_node else "So no value was checked."
        yield finding("value", comparison.failure, remedy, node=comparison.failed_node, nothing_checked=True)
        yield Missing("they could not be computed or logged")


def _unchecked_part(comparison: ValueComparison) -> Iterator[Missing]:
    if reasons := [value.unchecked for value in comparison.logged if value.unchecked]:
        count = f"{len(reasons)} of {len(comparison.logged)} values"
        yield Missing(f"some values: {some(reasons)}", note=f"{count} were not checked: {some(reasons)}")


def _follows_from_a_pass(fault: ValueFault, transformed_graph_is_right: Iterable[ValueFault], record: Record) -> bool:
    """A delegate's output is wrong, and the transformed graph names an earlier operator in that delegate."""
    value, graph = fault.value, record.graph
    if fault.real or value.delegate_id is not None or value.instruction not in record.maps.delegates:
        return False
    inside = set(record.maps.handles[value.instruction]) - set(value.handles)
    handles = (handle for one in transformed_graph_is_right for handle in inside.intersection(one.value.handles))
    wrong = (node for handle in handles for node in graph.by_handle.get(handle, ()))
    return any(node.handle in value.handles for node in reach(wrong, lambda node: graph.users[node.name]))


def _state_read_by(value: LoggedValue, graph: Graph, carried: Collection[str]) -> list[str]:
    own = (node for handle in value.handles for node in graph.by_handle.get(handle, ()))
    return sorted({graph.by_name[name].params for node in own for name in node.inputs if name in carried})


def _suspect(value: LoggedValue, transformed: ValueComparison, maps: Maps) -> str:
    """Names the suspect for a wrong result. If the transformed graph is right in PyTorch, no pass is to blame."""
    in_transformed = [other for other in transformed.logged if other.handles[0] in value.handles]
    if value.others or not in_transformed or not all(other.match for other in in_transformed):
        return "A pass or a kernel changed the result"
    delegate = maps.delegates.get(value.instruction)
    return f"The transformed graph is right in PyTorch, so look at {delegate.backend if delegate else 'the kernel'}"


def precision_remedy(suspect: str, audited: bool) -> str:
    way_out = "accept it in a baseline" if audited else "set rtol and atol"
    return f"{suspect}; if that is only lower precision, {way_out}."


def _finding(record: Record, fault: ValueFault, remedy: str, instruction: int | None) -> Finding:
    value, real, graph = fault.value, fault.real, record.graph
    subject = f"the handle of {value.node.rpartition('/')[2]}" if value.node else f"instruction {value.instruction}"
    if value.delegate_id is not None:
        subject = f"id {value.delegate_id!r} of {subject}"
    verb = "it has" if value.node else "logged"
    if real and fault.logged_by is not None:
        mapped = graph.label(value.handles[0])
        problem = f"it logged the value of {real.label}, and id {fault.logged_by!r} that of {mapped}"
        remedy = "Map each id to only the operators that it runs."
    elif real:
        problem = f"{verb} the value of {real.where()}, handle {real.handle}: a misattribution, not a numerical error"
        remedy = "Give it that handle."
    elif value.rearranged:
        problem = f"{verb} the right elements in another order: {value.difference}"
    else:
        problem = f"{verb} {'another value' if value.others else 'a wrong value'}: {value.difference}"
    return finding(
        "value",
        f"{subject} names {some(map(graph.where, value.handles), 2)}, but {problem}",
        remedy,
        instruction=instruction,
        handle=value.handles[0],
        source=real or graph.named(value.handles[0]),
        node=fault.node.name if fault.node else None,
        delegate_id=value.delegate_id,
        fact=facts.WrongValue(misattributed=real is not None),
    )
