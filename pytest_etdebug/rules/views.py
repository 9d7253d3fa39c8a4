"""``parity`` and ``resolution``: the two Inspectors against each other and against the exact resolver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pytest_etdebug._util.wording import columns, some
from pytest_etdebug.data.capture import Inspection, Logged, Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import DelegateId, Event, Finding
from pytest_etdebug.rules.findings import finding, known
from pytest_etdebug.rules.resolver import expected_events, resolve, substring_key

_Key = tuple[int, str, DelegateId | None]
_FIELDS: dict[str, Callable[[Event], object]] = {
    "handles": lambda event: event.handles,
    "backend": lambda event: event.backend,
    "num outs": lambda event: event.num_outs,
    "operator types": lambda event: event.ops,
    "stack traces": lambda event: event.stack_traces,
    "module hierarchy": lambda event: event.modules,
}
_PARITY_FIELDS = _FIELDS | {"metadata": lambda event: event.metadata}
_REMEDY = "This is a fault of the Inspector or of the record's serialization, not of the model."


def resolves_nothing(inspection: Inspection) -> bool:
    """The signature of ``object-keys``."""
    return inspection.error is None and not any(
        event.handles or event.backend or event.num_outs != 1 or event.ops for event in inspection.events
    )


def object_path(method: Method) -> Inspection | None:
    """What is judged of the object path: with ``object-keys``, the inspection with the file's key types."""
    blank = method.from_object is not None and resolves_nothing(method.from_object)
    return method.rekeyed if blank and method.rekeyed and not resolves_nothing(method.rekeyed) else method.from_object


def check_views(method: Method) -> Iterator[Finding]:
    if method.record.maps.missing:
        yield finding(
            method,
            "resolution",
            f"the record has no {some(method.record.maps.missing)}",
            "Take the record from the manager that to_executorch() returned, not from the edge manager.",
            _allowable=False,
        )
    from_object = object_path(method)
    if method.logged is None or from_object is None:
        return
    expected = expected_events(method)
    yield from _check_not_empty(method, expected)

    if from_object is not method.from_object:
        yield known(method, "object-keys")
    paths = {"object": from_object} | ({"file": method.from_file} if method.from_file else {})
    for defect in sorted(frozenset().union(*(path.workarounds for path in paths.values()))):
        yield known(method, defect)

    raised = {name: path.error for name, path in paths.items() if path.error}
    if raised:
        rule = "resolution" if len(raised) == len(paths) else "parity"
        errors = "; ".join(f"on the {name} path {error}" for name, error in raised.items())
        yield finding(method, rule, f"the Inspector raised {errors}", _REMEDY)
    views = {name: path.events for name, path in paths.items() if not path.error}
    yield from _compare(method, views, expected)
    yield from _check_probe(method)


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
        problem, remedy = "no event resolves to a handle", "Check that the record and the dump belong together."
    else:
        if not has_operators:
            yield finding(method, "resolution", "the program has no operators to check", severity="note")
        return
    yield finding(method, "resolution", f"nothing was compared: {problem}", remedy, _allowable=False)


def _key(event: Event | Logged) -> _Key:
    return event.instruction, event.name, event.delegate_id


def _compare(method: Method, views: dict[str, tuple[Event, ...]], expected: Sequence[Event]) -> Iterator[Finding]:
    wanted = {_key(event): event for event in expected}
    logged = {_key(event): event for event in method.logged or ()}
    indexed = {name: _index(events, wanted) for name, events in views.items()}
    excused: dict[str, dict[_Key, str]] = {"substring-match": {}, "wrapped": {}, "mistyped": {}}
    for view in indexed.values():
        for key, event in view.items():
            if key in wanted and event != wanted[key] and (excuse := _excuse(method, logged[key], event)):
                excused[excuse][key] = _collision(method, event)
                view[key] = replace(wanted[key], metadata=event.metadata)
    if collisions := excused["substring-match"]:
        yield known(method, "substring-match", some(collisions.values(), 3), instruction=next(iter(collisions))[0])
    if excused["wrapped"]:
        message = f"the Inspector can't unwrap what the runtime logs as ids, so {len(excused['wrapped'])} events"
        yield finding(method, "resolution", f"{message} resolve only through the backend's function", severity="note")

    keys = list(dict.fromkeys([*wanted, *(key for view in indexed.values() for key in view)]))
    table = indexed | {"expected": wanted}
    unequal: list[_Key] = []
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


def _index(events: Sequence[Event], wanted: dict[_Key, Event]) -> dict[_Key, Event]:
    """Where several runs repeat an event, keep a wrong one, so that a right one can't hide it."""
    found: dict[_Key, Event] = {}
    for event in events:
        key = _key(event)
        if key not in found or event != wanted.get(key):
            found[key] = event
    return found


def _excuse(method: Method, logged: Logged, observed: Event) -> str | None:
    """Why a delegate's event differs, if it is exactly what a lookup by text predicts."""
    delegate = method.record.maps.delegates.get(logged.instruction)
    if delegate is None or logged.raw_id is None:
        return None
    keys = list(delegate.ids)
    same_text = next((key for key in keys if str(key) == str(logged.raw_id)), None)

    def resolved_as(key: DelegateId | None) -> bool:
        # The empty id is never mapped, so it stands for "no entry".
        lookup = replace(logged, delegate_id="" if key is None else key)
        return observed == replace(resolve(method.name, method.record, lookup), delegate_id=logged.delegate_id)

    if same_text is not None and resolved_as(same_text):
        return "mistyped"  # unmapped-id reports it
    picked = substring_key(keys, logged.raw_id)
    if picked is not None and resolved_as(picked):
        return "substring-match"
    return "wrapped" if logged.raw_id != logged.delegate_id and resolved_as(None) else None


def _collision(method: Method, event: Event) -> str:
    names = some(method.record.graph.label(handle) for handle in event.handles) or "nothing"
    return f"id {event.delegate_id!r} of instruction {event.instruction} resolves to {names}"


def _check_probe(method: Method) -> Iterator[Finding]:
    if method.probed is None:
        return
    collisions = [
        _collision(method, event)
        for event in method.probed.events
        if _excuse(method, Logged(event.name, event.instruction, event.delegate_id, event.delegate_id), event)
        == "substring-match"
    ]
    if collisions:
        yield known(method, "substring-match", f"once logged, {some(collisions, 3)}")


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
    method: Method, rule: str, message: str, table: dict[str, dict[_Key, Event]], keys: Sequence[_Key]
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
    return finding(method, rule, message, _REMEDY, instruction=keys[0][0], detail="\n".join(lines))
