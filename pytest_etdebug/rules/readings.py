"""``resolution``: an Inspector's order, times and tensors against the dump, and its tables against its events."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.answers import EventKey, Inspection, Reading
from pytest_etdebug.data.capture import DumpEvent
from pytest_etdebug.data.event_names import event_label
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.findings import Outcomes, checks, finding
from pytest_etdebug.rules.views import INSPECTORS_FAULT, on_paths

_Calls = Sequence[tuple[EventKey, ...]]


@checks("resolution")
def readings(paths: Mapping[str, Inspection], events: Sequence[DumpEvent], calls: _Calls) -> Outcomes:
    return on_paths(paths, lambda inspection, path: _check(inspection, events, calls))


def _check(inspection: Inspection, events: Sequence[DumpEvent], calls: _Calls) -> Iterator[Finding]:
    if inspection.readings is None:  # it raised, which is an error already
        return

    def fault(problem: str, key: EventKey | None = None, fact: object = None) -> Finding:
        return finding("resolution", problem, INSPECTORS_FAULT, instruction=key and key[0], fact=fact)

    logged = {event.key: event for event in events}
    if problem := _disorder(inspection.readings, calls):
        yield fault(problem)
    times: dict[EventKey, list[float]] = defaultdict(list)
    for reading in inspection.readings:
        times[reading.key] += reading.milliseconds
        if reading.data != "same":
            yield fault(
                f"the debug_data of {_name(reading.key)} is not the dump's", reading.key, facts.WrongData(reading)
            )
    for key, milliseconds in times.items():
        if key in logged and not logged[key].took(milliseconds, _ticks(logged[key])):
            theirs, ours = (
                some((f"{ms:.6g}" for ms in all_ms), 3)
                for all_ms in (milliseconds, [n / 1e6 for n in _ticks(logged[key])])
            )
            problem = f"{_name(key)} took {theirs or 'no'} ms, and in the dump {ours or 'no'} ms"
            yield fault(problem, key, facts.WrongTimes(logged[key], tuple(milliseconds)))

    if inspection.query_error:
        yield fault(f"to_dataframe or find_total_for_module raised {inspection.query_error}")
    elif inspection.table is not None and (problem := _table_difference(inspection)):
        yield fault(problem)
    for module, total in inspection.module_totals.items():
        own = (r.milliseconds for r in inspection.readings if module in r.modules and r.key[1] != "OPERATOR_CALL")
        expected = sum(sum(times) / len(times) for times in own if times)
        if not math.isclose(total, expected, rel_tol=1e-6, abs_tol=1e-9):
            yield fault(
                f"find_total_for_module({module!r}) gives {total:.6g} ms, and its events add up to {expected:.6g} ms"
            )


def _ticks(event: DumpEvent) -> list[int]:
    return [ticks for call in event.ticks for ticks in call]


def _name(key: EventKey) -> str:
    return f"the event {event_label(key[1])} of instruction {key[0]}"


def _disorder(readings: Sequence[Reading], calls: _Calls) -> str | None:
    """The Inspector merges the calls that have the same events into one block."""
    blocks = defaultdict(list)
    for reading in readings:
        blocks[reading.block].append(reading.key)
    expected = set(calls)
    for keys in blocks.values():
        if tuple(keys) in expected:
            continue
        if doubled := [key for key, count in Counter(keys).items() if count > 1]:
            return f"{_name(doubled[0])} appears twice"
        if any(set(keys) == set(call) for call in expected):
            return "the events are not in the dump's order"
    return None  # the comparison of the three views names a lost event


def _table_difference(inspection: Inspection) -> str | None:
    table, expected = inspection.table or (), inspection.expected_table
    if len(table) != len(expected):
        return f"to_dataframe has {len(table)} rows for {len(expected)} events"
    for position, (row, event) in enumerate(zip(table, expected, strict=True)):
        if not math.isclose(row.average or 0, event.average or 0, rel_tol=1e-6, abs_tol=1e-9):
            return f"row {position} of to_dataframe has the average {row.average}, and its event {event.average}"
        if fields := [name for name, value in vars(event).items() if name != "average" and getattr(row, name) != value]:
            return f"row {position} of to_dataframe differs from its event {event_label(event.name)} in {some(fields)}"
    return None
