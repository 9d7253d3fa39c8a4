"""``etdebug show``, and the same for Python."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from pytest_etdebug import pipeline
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.wording import plural
from pytest_etdebug.data.capture import EDGE_GRAPH, Method
from pytest_etdebug.data.case import GivenFiles, Settings, check_time_unit
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.layers import layers_of
from pytest_etdebug.data.timeline import Timeline
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.readers.screening import is_dump
from pytest_etdebug.reports import html as page
from pytest_etdebug.reports import layer_files
from pytest_etdebug.reports.data import case_data
from pytest_etdebug.reports.layer_table import tables_of
from pytest_etdebug.reports.run import Run, checked_of
from pytest_etdebug.reports.terminal import Printer, make_console

PathLike = str | os.PathLike[str]


def load(given: GivenFiles, policy: Policy | None = None) -> Checked:
    with tempfile.TemporaryDirectory(prefix="etdebug-") as folder, _progress("Reading the record"):
        return pipeline.check_files(given, Settings(), policy or Policy(), Path(folder))


@contextlib.contextmanager
def _progress(text: str) -> Iterator[None]:
    if not make_console(stderr=True).is_terminal or not os.isatty(2):
        yield
        return
    # A descriptor of its own keeps the spinner visible while the imports are silenced.
    with open(os.dup(2), "w", encoding="utf-8") as stream, make_console(stream).status(text):
        yield


def show(
    record: Any,
    etdump: PathLike | None = None,
    debug_buffer: PathLike | None = None,
    *,
    method: str | None = None,
    graph: str | bool | None = None,
    handle: int | None = None,
    node: str | None = None,
    verbose: bool = False,
    stack_traces: bool = False,
    html: PathLike | None = None,
    csv: PathLike | None = None,
    trace: PathLike | None = None,
    call: int | None = None,
    file: TextIO | None = None,
    **options: Any,
) -> None:
    """Print what a Run, an ETRecord or the path of one says. The options are those of ``etdebug show``."""
    given = GivenFiles.of(record, etdump=etdump, debug_buffer=debug_buffer, method=method, **options)
    asks_for_more = graph or any(option is not None for option in (handle, node, html, csv, trace))
    if isinstance(record, str | os.PathLike) and etdump is None and is_dump(Path(record)):
        if asks_for_more:
            raise ETDebugError(
                f"{shown(Path(record))} is an ETDump, and that needs the ETRecord: give RECORD --etdump DUMP"
            )
        _show_dump(Path(record), Printer(make_console(file), verbose=verbose, time_unit=given.time_unit), given, call)
        return
    checked = checked_of(record) if isinstance(record, Run) else load(given)
    methods = [candidate for candidate in checked.capture.methods if method in (None, candidate.name)]
    if call is not None:
        methods = _with_only_call(methods, call)
        checked = replace(checked, capture=replace(checked.capture, methods=tuple(methods)))
    tables = [tables_of(listed, checked.findings) for listed in methods]
    printer = Printer(
        make_console(file), verbose=verbose, stack_traces=stack_traces, time_unit=checked.capture.time_unit
    )
    errors = sum(finding.severity == "error" for finding in checked.findings)
    if html is not None:
        name = shown(os.fspath(record)) if isinstance(record, str | os.PathLike) else "record"
        case = case_data(checked)
        case.update({"test": name, "outcome": "failed" if errors else "passed", "page": page.page_data(checked)})
        write_atomically(Path(html), page.render([case]))
        printer.line(f"wrote {html}")
    if csv is not None:
        write_atomically(Path(csv), layer_files.csv_text([[table for own in tables for table in own]]))
        printer.line(f"wrote {csv}")
    if trace is not None:
        _write_trace(methods, Path(trace))
        printer.line(f"wrote {trace}")
    if graph:
        printer.graph(methods, EDGE_GRAPH if graph is True else graph)
    if handle is not None:
        printer.follow_handle(methods, handle)
    if node is not None:
        printer.follow_node(methods, node)
    if not asks_for_more:
        for listed, own in zip(methods, tables, strict=True):
            printer.method(listed, own)
        printer.line(f"graphs: {', '.join(dict.fromkeys(name for m in methods for name in m.record.graphs))}")
    if errors:
        where = "run.findings has" if isinstance(record, Run) else "`etdebug check` explains"
        printer.line(f"The rules find {plural(errors, 'error')} here; {where} each.", "red")


def _with_only_call(methods: Sequence[Method], number: int) -> list[Method]:
    if len(ran := [method for method in methods if method.timeline.calls]) != 1:
        raise ETDebugError("--call needs the dump of one method: give " + ("--method too" if ran else "--etdump"))
    method, timeline = ran[0], _only_call(ran[0].timeline, number)
    errors = next((call.errors for call in method.checked_calls if call.timing == timeline.calls[0]), method.errors)
    return [replace(method, timeline=timeline, errors=errors)]


def _only_call(timeline: Timeline, number: int) -> Timeline:
    if not 1 <= number <= len(timeline.calls):
        raise ETDebugError(f"there is no call {number}: the dump has {plural(len(timeline.calls), 'call')}, from 1")
    return replace(timeline, calls=(timeline.calls[number - 1],))


def _write_trace(methods: Sequence[Method], path: Path) -> None:
    if not (ran := [method for method in methods if method.timeline.calls]):
        raise ETDebugError("a trace needs the events of a run: give --etdump")
    events = (layer_files.trace_events(method, layers_of(method), n, method.name) for n, method in enumerate(ran, 1))
    write_atomically(path, layer_files.trace_text([event for own in events for event in own]))


def _show_dump(path: Path, printer: Printer, given: GivenFiles, call: int | None) -> None:
    check_time_unit(given.time_unit)
    with _progress("Reading the dump"), pipeline.working(Settings()):
        from pytest_etdebug.readers import dumps

        dump = dumps.read(path, None)
    timeline = dump.timeline(given.time_unit)
    printer.dump_alone(dump.events, timeline if call is None else _only_call(timeline, call))
