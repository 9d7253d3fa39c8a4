"""``etdebug check`` and ``etdebug diff``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_etdebug._util.wording import plural
from pytest_etdebug.commands.show import load
from pytest_etdebug.readers.screening import is_record, screen_record
from pytest_etdebug.reports.terminal import Printer, make_console
from pytest_etdebug.reports.text import findings_text, percent
from pytest_etdebug.rules.verdict import failing, unapplied_rules
from pytest_etdebug.snapshots import store
from pytest_etdebug.snapshots.diff import changes
from pytest_etdebug.snapshots.model import Snapshot, snapshot_of


def check(
    record: Path, etdump: Path | None, debug_buffer: Path | None, *, strict: bool, verbose: bool, **options: Any
) -> int:
    run = load(record, etdump, debug_buffer, **options)
    console = make_console()
    printer = Printer(console)
    if run.findings:
        printer.line(
            findings_text(run.findings, everything=verbose, how_to_see_all="-v shows all", width=console.width)
        )
        printer.line()
    for rule, reason in unapplied_rules(run._capture).items():
        printer.line(f"not applied: {rule} ({reason})")
    shares = ", ".join(f"{kind} {percent(share)}" for kind, share in vars(run.coverage).items())
    errors = failing(run.findings, strict=strict)
    printer.line(f"{plural(len(errors), 'error')} in {plural(len(run.expected), 'event')}; {shares}", "bold")
    return 1 if errors else 0


def diff(old: Path, new: Path) -> int:
    records = [path for path in (old, new) if is_record(path)]
    for path in records:
        screen_record(path)
    snapshots = {path: store.read(path) for path in (old, new) if path not in records}
    snapshots |= {path: snapshot_of(load(path)._capture.methods) for path in records}
    before, after = snapshots[old], snapshots[new]
    if len(records) == 1:
        before, after = _without_program(before), _without_program(after)
    found = changes(before, after)
    printer = Printer(make_console())
    for line in found or ["no differences"]:
        printer.line(line)
    return 1 if found else 0


def _without_program(snapshot: Snapshot) -> Snapshot:
    """A record knows neither its kernels' names nor the instructions that have no handle."""
    return {
        method: tuple(entry if entry.backend else replace(entry, op=None) for entry in entries if entry.sources)
        for method, entries in snapshot.items()
    }
