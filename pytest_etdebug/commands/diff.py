"""``etdebug diff``: two records or snapshots, or two folders of ``profile --keep``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.commands.show import load
from pytest_etdebug.data.case import GivenFiles
from pytest_etdebug.readers.screening import is_record, screen_record
from pytest_etdebug.reports import kept_profiles, layer_diff
from pytest_etdebug.reports.escaping import one_line, printable
from pytest_etdebug.reports.terminal import Printer, make_console
from pytest_etdebug.snapshots import store
from pytest_etdebug.snapshots.snapshot_content import Snapshot, snapshot_of
from pytest_etdebug.snapshots.snapshot_diff import changes


def diff(old: Path, new: Path, imports: Sequence[str], verbose: bool) -> int:
    if old.is_dir() or new.is_dir():
        return _diff_folders(old, new, verbose)
    records = [path for path in (old, new) if is_record(path)]
    for path in records:
        screen_record(path)
    snapshots = {path: store.read(path) for path in (old, new) if path not in records}
    snapshots |= {path: snapshot_of(load(GivenFiles.of(path, imports=imports)).capture.methods) for path in records}
    before, after = snapshots[old], snapshots[new]
    if len(records) == 1:
        before, after = _without_program(before), _without_program(after)
    found = changes(before, after)
    printer = Printer(make_console())
    for line in found or ["no differences"]:
        printer.line(line)
    return 1 if found else 0


def _without_program(snapshot: Snapshot) -> Snapshot:
    """Drops what a record alone does not know: its kernels' names, and the instructions that have no handle."""
    return {
        method: tuple(entry if entry.backend else replace(entry, op=None) for entry in entries if entry.sources)
        for method, entries in snapshot.items()
    }


def _diff_folders(old: Path, new: Path, verbose: bool) -> int:
    """Programs are paired in the order in which they were emitted."""
    for path in (old, new):
        if not path.is_dir():
            raise ETDebugError(f"{shown(path)} is not a folder, and a folder is compared only with another")
    before, after = (
        {
            f"program {number}, method {one_line(method)}": tables
            for number, program in enumerate(kept_profiles.read(folder), 1)
            for method, tables in kept_profiles.by_method(program).items()
        }
        for folder in (old, new)
    )
    status = 0
    for title in before | after:
        if title in before and title in after:
            lines, has_moved = layer_diff.compare_shapes(before[title], after[title], everything=verbose)
        else:
            lines, has_moved = [f"only in {shown(old if title in before else new)}"], True
        print(printable("\n".join([title, *lines, ""])))
        status |= has_moved
    return status
