"""Whether the dump belongs to the record's program. The Inspector accepts any pair."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import DumpEvent, Instruction, Maps, Program, Record
from pytest_etdebug.data.event_names import event_label
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import Finding, Missing
from pytest_etdebug.data.timeline import FailedCall
from pytest_etdebug.rules.findings import Outcomes, checks, finding
from pytest_etdebug.rules.handles import REMEDIES, unmapped_in_body, was_wrapped

_NO_INSTRUCTION = ("view_copy", "executorch_call_delegate")
_ADDED_BY_EMISSION = ("_to_dim_order_copy", "_clone_dim_order", "_empty_dim_order")
_CALLS = {"OPERATOR_CALL": "kernel", "DELEGATE_CALL": "delegate"}


@checks("runtime")
def runner_succeeded(
    runtime_error: str | None, failed_calls: Sequence[FailedCall], events_are_made_up: bool
) -> Outcomes:
    """A baseline may accept a runner's failure if the lowering was still checked, with synthetic events."""
    if runtime_error:
        index = failed_calls[0].instruction if failed_calls else None
        yield finding("runtime", runtime_error, instruction=index, nothing_checked=not events_are_made_up)


@checks("wrong-node", "missing-handle")
def dump_fits(
    record: Record,
    maps: Maps,
    independent_events: Sequence[DumpEvent],
    events_are_made_up: bool,
    plan: tuple[Instruction, ...] | None,
    failed_calls: Sequence[FailedCall],
    program: Program | None = None,
) -> Outcomes:
    """Also reports where a call failed. That must wait for this check, since another program's dump would mislead."""
    if not (logged := independent_events):
        return
    last = max((call.instruction for call in failed_calls if not call.others_ended), default=None)
    pair = "the record and the .pte" if events_are_made_up else "the record and the dump"
    if plan is not None and (misfits := _program_misfits(Program(plan, Graph()), logged, last)):
        pair = "the .pte and the dump"
    elif program is None:
        misfits = record_misfits(record, logged, last)
        yield from _check_unmapped_kernels(record, logged)
    else:
        misfits = _program_misfits(program, logged, last)
    if misfits:
        index, first = next(iter(misfits.items()))
        yield finding(
            "wrong-node",
            f"{pair} seem to be of different programs: {first}",
            "Take both from one lowering, and give passes as transform_passes= so that the record holds their result.",
            instruction=index,
            detail="\n".join(f"also, {text}" for text in list(misfits.values())[1:]),
            source=None,
        )
        return
    for failed in failed_calls:
        remedy = "The runtime's log on the device says which of its checks failed."
        yield finding("runtime", failed.problem, remedy, instruction=failed.instruction)
    if last is not None:
        yield Missing(f"the run stopped in instruction {last}, so no later one is in the dump")


def _program_misfits(program: Program, logged: Sequence[DumpEvent], last: int | None) -> dict[int, str]:
    misfits = {}
    for event in logged:
        index = event.instruction
        if not 0 <= index < len(program.instructions):
            misfits[index] = f"the dump has instruction {index}, and the program only {len(program.instructions)}"
            continue
        instruction = program.instructions[index]
        other_kind = _CALLS.get(event.name, instruction.kind) != instruction.kind
        if other_kind or event.kernel not in (None, instruction.op_name):
            misfits.setdefault(
                index, f"instruction {index} is {instruction.op}, and the dump has {event_label(event.name)}"
            )
    ran = {event.instruction for event in logged}
    for instruction in (one for one in program.operators if last is None or one.index < last):
        if not instruction.in_body and instruction.index not in ran:
            misfits[instruction.index] = f"instruction {instruction.index} ({instruction.op}) is not in the dump"
    return misfits


def record_misfits(record: Record, logged: Sequence[DumpEvent], last: int | None) -> dict[int, str]:
    """Without the ``.pte``, compares each kernel with the operators of its handle. A failed run stopped in ``last``."""
    maps, misfits = record.maps, {}
    is_complete, has_bodies = _is_complete(record), record.has_bodies
    op_names = defaultdict(set)
    for node in (*record.graph.operators, *record.latest_graph.operators):
        op_names[node.handle].add(node.op_name)
    for event in logged:
        index, handles = event.instruction, maps.handles.get(event.instruction)
        if event.name == "DELEGATE_CALL" and index not in maps.delegates and not has_bodies:
            misfits[index] = f"instruction {index} ran a delegate, and the record has none there"
        elif event.name == "OPERATOR_CALL" and index in maps.delegates:
            misfits[index] = f"instruction {index} ran a kernel, and the record has {maps.delegates[index].backend}"
        elif event.kernel not in (None, "copy") and not handles and is_complete:
            misfits[index] = f"instruction {index} ran {event.kernel}, for which the record has no operator left"
        elif event.kernel and handles and handles[0] in op_names:
            inserted = event.kernel in _ADDED_BY_EMISSION
            if event.kernel not in op_names[handles[0]] and not inserted:
                named = record.graph.where(handles[0])
                misfits[index] = f"instruction {index} ran {event.kernel}, and its handle names {named}"
    ran = {event.instruction for event in logged}
    for index, handles in maps.handles.items():
        is_expected = last is None or index < last
        if (
            is_expected
            and index not in ran
            and not any(n.in_body for h in handles for n in record.graph.by_handle.get(h, ()))
        ):
            misfits[index] = f"instruction {index} is in the record and not in the dump"
    return misfits


def _is_complete(record: Record) -> bool:
    """Whether every operator of the record has its instruction."""
    mapped = {handle for handles in record.maps.handles.values() for handle in handles}
    return all(node.handle in mapped or node.op_name in _NO_INSTRUCTION for node in record.latest_graph.operators)


def _check_unmapped_kernels(record: Record, logged: Sequence[DumpEvent]) -> Iterator[Finding]:
    in_bodies = {node.op_name for node in record.latest_graph.operators if node.in_body}
    mapped = {handle for handles in record.maps.handles.values() for handle in handles}
    reported = {node.op_name for node in record.latest_graph.operators if not node.handle}
    is_complete = _is_complete(record)
    lost = defaultdict(list)
    for node in reversed(record.graph.operators):
        if node.handle not in mapped:
            lost[node.op_name].append(node)
    in_a_body = set()
    for event in logged:
        kernel = event.kernel
        if event.instruction in record.maps.handles:
            continue
        if in_bodies and (kernel in in_bodies | {"select_copy"} or event.name == "DELEGATE_CALL"):
            in_a_body.add(event.instruction)
        elif kernel and kernel != "copy" and kernel not in reported and not is_complete:
            source = lost[kernel].pop() if lost[kernel] else None
            guess = f", which may be {source.where()}," if source else ""
            yield finding(
                "missing-handle",
                f"instruction {event.instruction} ({kernel}){guess} has no handle",
                REMEDIES["missing-handle"],
                instruction=event.instruction,
                source=source,
                fact=facts.UnwrappedKernel(source) if was_wrapped(record, kernel) else None,
            )
    yield from (unmapped_in_body(index) for index in sorted(in_a_body))
