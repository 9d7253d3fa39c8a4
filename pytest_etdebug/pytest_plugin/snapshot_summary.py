"""The summary's lines about snapshots, and the pruning of those that no test uses."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_etdebug._util.files import shown
from pytest_etdebug._util.wording import abridged, plural
from pytest_etdebug.pytest_plugin.entries import Census
from pytest_etdebug.pytest_plugin.run_results import SessionResults
from pytest_etdebug.reports.closing import FinalSummary
from pytest_etdebug.reports.escaping import one_line
from pytest_etdebug.snapshots import orphans

_ORPHANS_SHOWN = 5
_FAILED = ("missing", "differs", "damaged", "refused")


def add_snapshots(closing: FinalSummary, results: SessionResults, session: pytest.Session) -> None:
    entries, config = results.entries.values(), results.config
    lines = sorted(f"{verb} {shown(path)}: {how}" for e in entries for verb, path, how in e["written_snapshots"])
    statuses = Counter(status for entry in entries for status in entry["snapshot_statuses"])
    counts = {"passed": statuses["matches"], "failed": sum(statuses[s] for s in _FAILED), "written": len(lines)}
    if pending := sum(entry["pending_snapshots"] for entry in entries):
        lines.append(f"{plural(pending, 'snapshot')} pending: run `etdebug review`, or `etdebug accept` to take all")
    if (reason := results.why_incomplete(session)) or results.census is None:
        if config.option.etdebug_prune:
            lines.append(f"nothing was pruned: {reason}")
    else:
        unused = _unused(results, results.census)
        counts["unused"] = sum(entry.kept_because is None for entry in unused)
        green = session.exitstatus == pytest.ExitCode.OK and "failed" not in results.outcomes.values()
        if config.option.etdebug_prune:
            lines += _prune(unused, closing, green=green and not closing.has_failed)
        else:
            lines += _listed(unused, details=config.getoption("include_snapshot_details", False))
    if any(counts.values()):
        lines.append("etdebug snapshots: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n) + ".")
    closing.add(list(map(one_line, lines)))


def _unused(results: SessionResults, census: Census) -> list[orphans.Unused]:
    folders: dict[Path, dict[str, str]] = {Path(folder): {} for folder in census["folders"]}
    for nodeid, folder in census["tests"].items():
        folders.setdefault(Path(folder), {})[nodeid] = results.outcome_for_files(nodeid)
    for folder in census["partial"]:
        folders.pop(Path(folder), None)
    used = {Path(path) for entry in results.entries.values() for path in entry["used_snapshots"]}
    return orphans.find_unused(folders, [Path(directory) for directory in census["directories"]], used)


def _listed(unused: list[orphans.Unused], *, details: bool) -> Iterator[str]:
    certain = [entry.path for entry in unused if entry.kept_because is None]
    lines = (f"orphan {shown(path)}" for path in certain)
    yield from abridged(lines, _ORPHANS_SHOWN, "orphan", everything=details, hint="--snapshot-details lists all")
    if details:
        yield from (f"not used, and kept: {shown(e.path)}: {e.kept_because}" for e in unused if e.kept_because)
    if certain:
        yield f"no test uses {plural(len(certain), 'snapshot file')}; --etdebug-prune removes orphans"


def _prune(unused: list[orphans.Unused], closing: FinalSummary, *, green: bool) -> Iterator[str]:
    certain = [entry.path for entry in unused if entry.kept_because is None]
    for path in certain:
        try:
            if green:
                orphans.remove(path)
            yield f"{'pruned' if green else 'orphan'} {shown(path)}"
        except OSError as error:
            closing.has_failed = True
            yield f"can't prune {shown(path)}: {error.strerror}"
    kept = Counter((entry.path.parent, entry.kept_because) for entry in unused if entry.kept_because)
    yield from (f"kept {plural(n, 'unused file')} in {shown(folder)}: {why}" for (folder, why), n in kept.items())
    if not green or not certain:
        yield "nothing was pruned: " + ("there are no orphans" if green else "the run was not green")
