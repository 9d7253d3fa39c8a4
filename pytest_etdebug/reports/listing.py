"""A method's instructions with their events, as the terminal listing and the HTML page both show them."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_etdebug.data.capture import Delegate, Handles, Inspection, Logged, Method
from pytest_etdebug.rules.resolver import resolve
from pytest_etdebug.rules.views import object_path


@dataclass(frozen=True)
class ListedEvent:
    logged: Logged
    expected: Handles
    from_object: Handles | None
    from_file: Handles | None
    differs: bool
    """Whether an Inspector resolved it otherwise than expected, ``object-keys`` aside."""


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
    names = {i.index: i.backend or i.op for i in method.program.instructions} if method.program else {}
    listed = []
    for index in sorted(names.keys() | maps.handles.keys() | events.keys()):
        delegate = maps.delegates.get(index)
        logged = [event.logged.name.removeprefix("native_call_") for event in events[index] if event.logged.kernel]
        logged += [event.logged.name for event in events[index] if event.logged.name != "OPERATOR_CALL"]
        runs = names.get(index) or (delegate.backend if delegate else next(iter(logged), "kernel"))
        handles = tuple(dict.fromkeys(maps.handles.get(index, ())))
        listed.append(ListedInstruction(index, runs, handles, delegate, maps.num_outs.get(index), tuple(events[index])))
    return listed


def _events(method: Method) -> dict[int, list[ListedEvent]]:
    paths: tuple[Inspection | None, ...] = (method.from_object, method.from_file, object_path(method))
    views = [{(e.instruction, e.name, e.delegate_id): e for e in path.events} if path else None for path in paths]
    found = defaultdict(list)
    for logged in method.logged or ():
        expected = resolve(method.name, method.record, logged)
        seen = [view.get((logged.instruction, logged.name, logged.delegate_id)) if view else None for view in views]
        from_object, from_file = (event.handles if event else None for event in seen[:2])
        differs = any(event != expected for event, view in zip(seen[1:], views[1:], strict=True) if view is not None)
        found[logged.instruction].append(ListedEvent(logged, expected.handles, from_object, from_file, differs))
    return found
