"""``etdebug review`` and ``etdebug accept``."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.reports.escaping import one_line, printable
from pytest_etdebug.reports.findings_text import changes_text
from pytest_etdebug.snapshots import snapshot_yaml, store
from pytest_etdebug.snapshots.store import Comparison

_ANSWERS = ("accept", "reject", "skip", "quit")


def accept(paths: Sequence[Path]) -> int:
    return _decide_each(paths, lambda comparison, position: "accept")


def review(paths: Sequence[Path]) -> int:
    return _decide_each(paths, _ask)


def _decide_each(paths: Sequence[Path], decide: Callable[[Comparison, str], str]) -> int:
    """0 if nothing is left pending, 1 if something was skipped, 2 if something was refused."""
    pending = store.find_pending(paths or [Path()])
    done = Counter[str]()
    for number, path in enumerate(pending, 1):
        try:
            answer = decide(store.read_pending(path), f"{number}/{len(pending)}")
            if answer == "accept":
                comparison = store.read_pending(path)  # the files may have changed during the question
                store.write(comparison)
                print(one_line(f"{comparison.verb} {shown(comparison.path)}: {comparison.headline}"))
            elif answer == "reject":
                store.drop_pending(store.snapshot_path(path))
            elif answer == "quit":
                done["skipped"] += len(pending) - number + 1
                break
            done[{"accept": "accepted", "reject": "rejected", "skip": "skipped"}[answer]] += 1
        except ETDebugError as error:
            print(printable(f"refused: {error}"), file=sys.stderr)
            done["refused"] += 1
    print(", ".join(f"{count} {what}" for what, count in done.items()) or "no pending snapshots")
    return 2 if done["refused"] else 1 if done["skipped"] else 0


def _ask(comparison: Comparison, position: str) -> str:
    print(printable(f"\n[{position}] {shown(comparison.path)}"))
    if comparison.changes:
        print(changes_text(comparison.changes, everything=True, how_to_see_all=""))
    else:
        print(printable(f"  replaces a damaged file: {comparison.damage}" if comparison.damage else "  is new:"))
        print(changes_text(snapshot_yaml.render(comparison.new).splitlines(), everything=True, how_to_see_all=""))
    while True:
        try:
            typed = input("[a]ccept, [r]eject, [s]kip, [q]uit? ").strip().lower()
        except EOFError:
            print()
            return "quit"
        if answer := next((answer for answer in _ANSWERS if typed and answer.startswith(typed)), None):
            return answer
