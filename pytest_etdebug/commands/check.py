"""``etdebug check`` and ``etdebug diff``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_etdebug._util.wording import plural
from pytest_etdebug.commands.show import given_files, load
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.readers.screening import is_record, screen_record
from pytest_etdebug.reports.data import cause_data
from pytest_etdebug.reports.terminal import Printer, make_console
from pytest_etdebug.reports.text import causes_text, notes_text, percent
from pytest_etdebug.rules.registry import rule_ids
from pytest_etdebug.rules.verdict import unapplied_rules
from pytest_etdebug.snapshots import store
from pytest_etdebug.snapshots.diff import changes
from pytest_etdebug.snapshots.model import Snapshot, snapshot_of


def check(*, allow: Sequence[str], strict: bool, verbose: bool, **options: Any) -> int:
    policy = Policy(rule_ids(allow), strict)
    checked = load(given_files(**options), policy)
    console = make_console()
    printer, errors = Printer(console), list(filter(policy.fails, checked.findings))
    others = [finding for finding in checked.findings if not policy.fails(finding)]
    for text in (
        causes_text(list(map(cause_data, checked.causes)), everything=verbose, width=console.width),
        notes_text(others, everything=verbose, width=console.width),
    ):
        if text:
            printer.line(f"{text}\n")
    for rule, reason in unapplied_rules(checked.capture).items():
        printer.line(f"not applied: {rule} ({reason})")
    shares = ", ".join(f"{kind} {percent(share)}" for kind, share in vars(checked.coverage).items())
    events = sum(len(method.logged or ()) for method in checked.capture.methods if not method.synthetic)
    scope = plural(events, "event") if events else "the record and the .pte" if options["pte"] else "the record alone"
    printer.line(f"{plural(len(errors), 'error')} in {scope}; {shares}", "bold")
    return 1 if errors else 0


def diff(old: Path, new: Path, imports: Sequence[str]) -> int:
    records = [path for path in (old, new) if is_record(path)]
    for path in records:
        screen_record(path)
    snapshots = {path: store.read(path) for path in (old, new) if path not in records}
    snapshots |= {path: snapshot_of(load(given_files(path, imports=imports)).capture.methods) for path in records}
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
