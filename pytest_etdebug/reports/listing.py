"""A method's instructions with their events, as the terminal listing and the HTML page both show them."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_etdebug.data.capture import Delegate, DumpEvent, Handles, Method
from pytest_etdebug.data.event_names import event_label
from pytest_etdebug.data.resolver import resolve
from pytest_etdebug.data.timeline import Timeline


@dataclass(frozen=True)
class ListedEvent:
    logged: DumpEvent
    expected: Handles
    from_object: Handles | None
    from_file: Handles | None
    differs: bool
    """Whether an Inspector resolved it otherwise than expected, even with our workarounds."""
    time: float | None
    """Its median over the warm calls, in milliseconds or, in a dump of cycles, in those."""
    cycles: float | None
    """The same for a delegate that counts cycles in a dump of times."""


@dataclass(frozen=True)
class ListedInstruction:
    index: int
    runs: str
    handles: Handles
    delegate: Delegate | None
    num_outs: int | None
    events: tuple[ListedEvent, ...]


def instructions(method: Method) -> list[ListedInstruction]:
    maps = method.record.maps
    events = _events(method)
    names = {i.index: i.backend or i.op for i in method.instructions}
    listed = []
    for index in sorted(names.keys() | maps.handles.keys() | events.keys()):
        delegate = maps.delegates.get(index)
        logged = [event.logged.name.removeprefix("native_call_") for event in events[index] if event.logged.kernel]
        logged += [event_label(event.logged.name) for event in events[index] if event.logged.name != "OPERATOR_CALL"]
        runs = names.get(index) or (delegate.backend if delegate else next(iter(logged), "kernel"))
        handles = tuple(dict.fromkeys(maps.handles.get(index, ())))
        listed.append(ListedInstruction(index, runs, handles, delegate, maps.num_outs.get(index), tuple(events[index])))
    return listed


def _events(method: Method) -> dict[int, list[ListedEvent]]:
    paths = (method.from_object, method.from_file)
    views = [{(e.instruction, e.name, e.delegate_id): e for e in path.events} if path else None for path in paths]
    found = defaultdict(list)
    for logged in method.logged or ():
        expected = resolve(method.name, method.record, logged)
        seen = [view.get(logged.key) if view else None for view in views]
        from_object, from_file = (event.handles if event else None for event in seen)
        differs = any(event != expected for event, view in zip(seen, views, strict=True) if view is not None)
        times = time_of(logged, method.timeline)
        found[logged.instruction].append(ListedEvent(logged, expected.handles, from_object, from_file, differs, *times))
    return found


def time_of(event: DumpEvent, timeline: Timeline) -> tuple[float | None, float | None]:
    """``ListedEvent``'s ``time`` and ``cycles``."""
    if (times := timeline.times.get(event.key)) is None:
        return None, None
    if times.in_cycles == (timeline.unit == "cycles"):
        return times.median, None
    return None, times.median if times.in_cycles else None


def unit_shown(time_unit: str) -> str:
    return "cycles" if time_unit == "cycles" else "ms"
