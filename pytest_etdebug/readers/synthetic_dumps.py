"""Makes up a dump where nothing runs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from executorch.devtools.etdump import schema_flatcc as flatcc

from pytest_etdebug.data.capture import DumpEvent, Instruction, Maps
from pytest_etdebug.readers import dumps

_EVENT_NAMES = {"kernel": "OPERATOR_CALL", "delegate": "DELEGATE_CALL"}


def events_of(maps: Maps, instructions: Sequence[Instruction] | None) -> list[DumpEvent]:
    """One event for each instruction, and one for each mapped id."""
    if instructions is None:
        names = {index: _EVENT_NAMES["delegate" if index in maps.delegates else "kernel"] for index in maps.handles}
    else:
        names = {i.index: _EVENT_NAMES.get(i.kind, f"{i.kind.upper()}_CALL") for i in instructions}
    events = []
    for index, name in sorted(names.items()):
        ids = maps.delegates[index].ids if index in maps.delegates else ()
        events += [*(DumpEvent(str(key), index, key, key) for key in ids), DumpEvent(name, index)]
    return events


def events_of_plan(maps: Maps, plan: Sequence[Instruction] | None) -> list[DumpEvent]:
    """For a ``.pte`` without its graph, where only an event's name can say which kernel ran."""
    named = (i for i in plan or () if i.kind == "kernel" and not i.op.startswith(("executorch_prim", "aten::sym_")))
    kernels = [DumpEvent(f"native_call_{i.op.rpartition('::')[2]}", i.index) for i in named]
    return sorted([*kernels, *events_of(maps, plan)], key=lambda event: event.instruction)


def write(events: Iterable[DumpEvent], path: Path) -> dumps.Dump:
    def profile_event(event: DumpEvent, ticks: int) -> flatcc.Event:
        name = event.name if event.raw_id is None else None
        as_int = event.raw_id if isinstance(event.raw_id, int) else -1
        as_text = None if isinstance(event.raw_id, int | None) else str(event.raw_id)
        timed = flatcc.ProfileEvent(name, 0, event.instruction, as_int, as_text, None, 0, ticks)
        return flatcc.Event(timed, None, None)

    # Each gets its own duration, so that an Inspector which mixes them up is noticed.
    timed = [profile_event(event, 10_000 * number) for number, event in enumerate(events, 1)]
    blocks = [flatcc.RunData("Execute", -1, None, timed)]
    dumps.write(blocks, path)
    return dumps.of_blocks(blocks, path)
