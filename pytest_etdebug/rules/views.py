"""``parity`` and ``resolution``: the two Inspectors against each other and against the exact resolver."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_etdebug._util.wording import columns, some
from pytest_etdebug.data.answers import EventKey, Inspection
from pytest_etdebug.data.capture import DumpEvent, Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.resolver import expected_events, resolve
from pytest_etdebug.data.results import DelegateId, Event, Finding
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.defects.registry import DEFECTS
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.findings import finding, known

_FIELDS: dict[str, Callable[[Event], object]] = {
    "handles": lambda event: event.handles,
    "backend": lambda event: event.backend,
    "num outs": lambda event: event.num_outs,
    "operator types": lambda event: event.ops,
    "stack traces": lambda event: event.stack_traces,
    "module hierarchy": lambda event: event.modules,
}
_PARITY_FIELDS = _FIELDS | {"metadata": lambda event: event.metadata}
INSPECTORS_FAULT = "This is a fault of the Inspector or of the record's serialization, not of the model."


def on_paths(method: Method, check_path: Callable[[Inspection, str], Iterable[Finding]]) -> Iterator[Finding]:
    """What both paths get wrong alike is said once. What only one does says which."""
    found = {path: {f.message: f for f in check_path(inspection, path)} for path, inspection in method.paths.items()}
    said = set()
    for path, own in found.items():
        for message, one in own.items():
            if not all(message in other for other in found.values()):
                problem = f"on the {path} path, {one.evidence.problem}"
                yield replace(
                    one, message=f"on the {path} path, {message}", evidence=replace(one.evidence, problem=problem)
                )
            elif message not in said:
                said.add(message)
                yield one


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    if method.record.maps.missing:
        yield finding(
            method,
            "resolution",
            f"the record has no {some(method.record.maps.missing)}",
            "Take the record from the manager that to_executorch() returned, not from the edge manager.",
            nothing_checked=True,
        )
    if method.logged is None or method.from_object is None:
        return
    expected, paths = expected_events(method), method.paths
    yield from _check_not_empty(method, expected)
    for defect in sorted(frozenset().union(*(path.workarounds for path in paths.values()))):
        yield known(method, DEFECTS[defect])

    if raised := {name: path.error for name, path in paths.items() if path.error}:
        all_raised = len(raised) == len(paths)
        errors = "; ".join(f"on the {name} path {error}" for name, error in raised.items())
        rule = "resolution" if all_raised else "parity"
        yield finding(method, rule, f"the Inspector raised {errors}", INSPECTORS_FAULT, nothing_checked=all_raised)
    views = {name: path.events for name, path in paths.items() if not path.error}
    yield from _compare(method, views, expected)


def _check_not_empty(method: Method, expected: Sequence[Event]) -> Iterator[Finding]:
    if method.program is None:
        # Views are the only operators that can end up with no instruction.
        has_operators = due = any(node.family != "view_copy" for node in method.record.latest_graph.operators)
    else:
        has_operators = bool(method.program.operators)
        due = any(not instruction.in_body for instruction in method.program.operators)
    if has_operators and not expected:
        problem = "the dump holds no event of any instruction"
        remedy = "Build the runtime with the event tracer, and write the dump after executing."
    elif due and not any(event.handles for event in expected):
        problem = "no event resolves to a handle"
        remedy = (
            "Mend the missing handles." if method.program else "Check that the record and the dump belong together."
        )
    else:
        if not has_operators:
            yield finding(method, "resolution", "the program has no operators to check", severity="note")
        return
    yield finding(method, "resolution", f"nothing was compared: {problem}", remedy, nothing_checked=True)


def _key(event: Event) -> EventKey:
    return event.instruction, event.name, event.delegate_id


def _compare(method: Method, views: dict[str, tuple[Event, ...]], expected: Sequence[Event]) -> Iterator[Finding]:
    wanted = {_key(event): event for event in expected}
    logged = {event.key: event for event in method.logged or ()}
    indexed = {name: _index(events, wanted) for name, events in views.items()}
    predicted: dict[Defect, dict[EventKey, str]] = defaultdict(dict)
    unwrapped = set()
    for view in indexed.values():
        for key, event in view.items():
            if key not in wanted or event == wanted[key]:
                continue
            if not _is_looked_up_as_text(method, logged[key], event):  # unmapped-id reports that
                if defect := _predicting(method, logged[key], event):
                    predicted[defect][key] = _collision(method, event)
                elif logged[key].raw_id != logged[key].delegate_id and _resolves_as(method, logged[key], event, ""):
                    unwrapped.add(key)
                else:
                    continue
            view[key] = replace(wanted[key], metadata=event.metadata)
    for event in method.probed.events if method.probed else ():
        made_up = DumpEvent(event.name, event.instruction, event.delegate_id, event.delegate_id)
        if event != resolve(method.name, method.record, made_up) and (defect := _predicting(method, made_up, event)):
            predicted[defect][made_up.key] = f"once logged, {_collision(method, event)}"
    for defect, collisions in predicted.items():
        yield known(method, defect, some(collisions.values(), 3), next(iter(collisions))[0])
    if unwrapped:
        message = f"the Inspector can't unwrap what the runtime logs as ids, so {len(unwrapped)} events"
        yield finding(method, "resolution", f"{message} resolve only through the backend's function", severity="note")

    keys = list(dict.fromkeys([*wanted, *(key for view in indexed.values() for key in view)]))
    table = indexed | {"expected": wanted}
    unequal: list[EventKey] = []
    if len(indexed) == 2:
        first, second = indexed.values()
        unequal = [key for key in keys if _differences([first.get(key), second.get(key)], _PARITY_FIELDS)]
    wrong = [key for key in keys if _differences([view.get(key) for view in table.values()], _FIELDS)]
    if unequal:
        message = f"the object and the file resolve {len(unequal)} of {len(keys)} events differently"
        yield _table_finding(method, "parity", message, table, unequal)
    if wrong:
        guilty = [
            name
            for name, view in indexed.items()
            if any(_differences([view.get(key), wanted.get(key)], _FIELDS) for key in wrong)
        ]
        message = f"on the {' and the '.join(guilty)} path, {len(wrong)} of {len(keys)} events"
        yield _table_finding(method, "resolution", f"{message} do not resolve as the record's maps say", table, wrong)


def _index(events: Sequence[Event], wanted: dict[EventKey, Event]) -> dict[EventKey, Event]:
    """Where several runs repeat an event, keep a wrong one, so that a right one can't hide it."""
    found: dict[EventKey, Event] = {}
    for event in events:
        key = _key(event)
        if key not in found or event != wanted.get(key):
            found[key] = event
    return found


def _resolves_as(method: Method, logged: DumpEvent, observed: Event, key: DelegateId) -> bool:
    """The empty id is never mapped, so it stands for no entry."""
    as_that = resolve(method.name, method.record, replace(logged, delegate_id=key))
    return observed == replace(as_that, delegate_id=logged.delegate_id)


def _is_looked_up_as_text(method: Method, logged: DumpEvent, observed: Event) -> bool:
    delegate = method.record.maps.delegates.get(logged.instruction)
    keys = delegate.ids if delegate and logged.raw_id is not None else ()
    return any(str(key) == str(logged.raw_id) and _resolves_as(method, logged, observed, key) for key in keys)


def _predicting(method: Method, logged: DumpEvent, observed: Event) -> Defect | None:
    return next((defect for defect in DEFECTS.values() if defect.resolves_as(method, logged) == observed), None)


def _collision(method: Method, event: Event) -> str:
    names = some(method.record.graph.label(handle) for handle in event.handles) or "nothing"
    return f"id {event.delegate_id!r} of instruction {event.instruction} resolves to {names}"


def _differences(events: Sequence[Event | None], fields: dict[str, Callable[[Event], object]]) -> list[str]:
    present = [event for event in events if event is not None]
    if present and len(present) < len(events):
        return ["event"]
    return [name for name, read in fields.items() if any(read(event) != read(present[0]) for event in present[1:])]


def _cell(event: Event | None, field: str) -> str:
    if event is None or field == "event":
        return "missing" if event is None else "present"
    if field == "stack traces":
        return some((Node("", stack_trace=trace).source_line or "none" for trace in event.stack_traces), 2) or "none"
    if field == "module hierarchy":
        return some((f"{stack[-1][0]}:{stack[-1][1].rpartition('.')[2]}" for stack in event.modules if stack), 2) or "-"
    value = _PARITY_FIELDS[field](event)
    if isinstance(value, tuple):
        return ", ".join(map(str, value[:8])) + (", ..." if len(value) > 8 else "") or "none"
    return str(value)


def _table_finding(
    method: Method, rule: str, message: str, table: dict[str, dict[EventKey, Event]], keys: Sequence[EventKey]
) -> Finding:
    lines = []
    for key in keys:
        instruction, name, _ = key
        events = [view.get(key) for view in table.values()]
        handles = next((event.handles for event in reversed(events) if event and event.handles), ())
        source = f" of {method.record.graph.where(handles[0])}" if handles else ""
        fields = _differences(events, _FIELDS) or ["metadata"]
        rows = [["", *table], *([field, *(_cell(event, field) for event in events)] for field in fields)]
        lines += [f"instruction {instruction}, {name}{source}", *(f"  {line}" for line in columns(rows))]
    return finding(method, rule, message, INSPECTORS_FAULT, instruction=keys[0][0], detail="\n".join(lines))
