"""``etdebug show``, and the same for Python."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.wording import plural
from pytest_etdebug.data.capture import EDGE_GRAPH
from pytest_etdebug.pipeline import run_loaded
from pytest_etdebug.reports import html as page
from pytest_etdebug.reports.data import case_data
from pytest_etdebug.reports.terminal import Printer, make_console
from pytest_etdebug.run import Run

PathLike = str | os.PathLike[str]


def load(record: Any, etdump: PathLike | None = None, debug_buffer: PathLike | None = None, **options: Any) -> Run:
    with tempfile.TemporaryDirectory(prefix="etdebug-") as folder, _progress("Reading the record"):
        return run_loaded(record, etdump, debug_buffer, Path(folder), **options)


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
    file: TextIO | None = None,
) -> None:
    """Print what a Run, an ETRecord or the path of one says. The options are those of ``etdebug show``."""
    run = record if isinstance(record, Run) else load(record, etdump, debug_buffer, method=method)
    methods = [candidate for candidate in run._capture.methods if method in (None, candidate.name)]
    printer = Printer(make_console(file), verbose=verbose, stack_traces=stack_traces)
    errors = sum(finding.severity == "error" for finding in run.findings)
    if html is not None:
        name = shown(os.fspath(record)) if isinstance(record, str | os.PathLike) else "record"
        case = case_data(run._capture, run.findings, run.coverage)
        case |= {"test": name, "outcome": "failed" if errors else "passed", "_page": page.page_data(run._capture)}
        write_atomically(Path(html), page.render([case]))
        printer.line(f"wrote {html}")
    if graph:
        printer.graph(methods, EDGE_GRAPH if graph is True else graph)
    if handle is not None:
        printer.follow_handle(methods, handle)
    if node is not None:
        printer.follow_node(methods, node)
    if not graph and handle is None and node is None and html is None:
        for listed in methods:
            printer.method(listed)
        printer.line(f"graphs: {', '.join(dict.fromkeys(name for m in methods for name in m.record.graphs))}")
    if errors:
        where = "run.findings has" if isinstance(record, Run) else "`etdebug check` explains"
        printer.line(f"The rules find {plural(errors, 'error')} here; {where} each.", "red")
