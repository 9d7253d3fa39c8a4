"""The end of a run: reports, unused snapshots, and the lines of the summary."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.wording import plural
from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.results import Coverage
from pytest_etdebug.reports import html, summary
from pytest_etdebug.reports.data import Data, case_data, json_report
from pytest_etdebug.reports.text import printable
from pytest_etdebug.session import options
from pytest_etdebug.session.ledger import Ledger
from pytest_etdebug.snapshots import orphans

_NOISY_FILE = re.compile(r"-packages.+(torch|torchao|executorch)[/\\]|importlib.resources|copyreg\.py")


def close(ledger: Ledger, session: pytest.Session) -> list[str]:
    config, cases = ledger.config, list(_cases(ledger))
    if ledger.entries:
        _hide_import_warnings(config)
    suites = summary.suites(cases)
    if any(map(summary.delegated_nothing, suites.values())):
        _fail(session)
    table = summary.case_table(cases) if cases else ["no case was checked"]
    blocks = [
        table if options.is_enabled(config) else [],
        summary.defect_lines(cases, strict=options.is_strict(config)),
        summary.note_lines(cases, everything=config.option.verbose > 0),
        summary.loss_lines(cases) if config.option.verbose > 0 else [],
        [*_snapshot_lines(ledger), *_orphan_lines(ledger, session)],
        list(_write_reports(cases, session)),
        *(summary.scorecard(backend, own) for backend, own in suites.items()),
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block)).splitlines()


def _hide_import_warnings(config: pytest.Config) -> None:
    """Test files that import torch or ExecuTorch set off deprecation warnings within those packages."""
    stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    if kept := [w for w in stats.pop("warnings", ()) if w.nodeid or not _NOISY_FILE.search(str(w.fslocation))]:
        stats["warnings"] = kept


def _fail(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _cases(ledger: Ledger) -> Iterator[Data]:
    """In the order of collection, however the tests were shuffled or distributed."""
    order = {nodeid: position for position, nodeid in enumerate(ledger.census["tests"] if ledger.census else ())}
    for nodeid in sorted(ledger.entries, key=lambda nodeid: order.get(nodeid, len(order))):
        entry = ledger.entries[nodeid]
        outcome = ledger.outcomes.get(nodeid, "not run")
        placeholder = [] if outcome == "passed" else [case_data(Capture(backend=entry["suite"] or ""), (), Coverage())]
        for case in entry.get("cases") or placeholder:
            yield {"test": nodeid, "outcome": outcome, "suite": entry["suite"], **case}


def _snapshot_lines(ledger: Ledger) -> Iterator[str]:
    entries = ledger.entries.values()
    yield from sorted(f"{verb} {shown(path)}: {how}" for e in entries for verb, path, how in e.get("written", ()))
    if pending := sum(entry.get("pending", 0) for entry in entries):
        yield f"{plural(pending, 'snapshot')} pending: run `etdebug review`, or `etdebug accept` to take all"


def _incomplete_because(ledger: Ledger, session: pytest.Session) -> str | None:
    config = ledger.config
    if ledger.collection_failed:
        return "a file could not be collected"
    if ledger.census is None or session.exitstatus not in (0, 1, 5) or session.shouldstop or session.shouldfail:
        return "the run was cut short"
    if any("::" in argument for argument in config.args) or config.getoption("lf", False):
        return "only some tests were selected"
    if absent := ledger.census["tests"].keys() - ledger.outcomes.keys():
        return f"{plural(len(absent), 'collected test')} did not run"
    if ledger.census["root"] != str(config.rootpath):
        return "a worker ran in another copy of the project"
    return None


def _orphan_lines(ledger: Ledger, session: pytest.Session) -> Iterator[str]:
    prune, census = ledger.config.option.etdebug_prune, ledger.census
    if (reason := _incomplete_because(ledger, session)) or census is None:
        if prune:
            yield f"nothing was pruned: {reason}"
        return
    folders: dict[Path, dict[str, str]] = {Path(folder): {} for folder in census["folders"]}
    for nodeid, folder in census["tests"].items():
        folders.setdefault(Path(folder), {})[nodeid] = ledger.outcomes[nodeid]
    for folder in census["partial"]:
        folders.pop(Path(folder), None)
    used = {Path(path) for entry in ledger.entries.values() for path in entry.get("used", ())}
    unused = orphans.find_unused(folders, [Path(directory) for directory in census["directories"]], used)

    green = session.exitstatus == pytest.ExitCode.OK and "failed" not in ledger.outcomes.values()
    certain = [entry.path for entry in unused if entry.kept_because is None]
    for path in certain:
        try:
            if prune and green:
                orphans.remove(path)
            yield f"{'pruned' if prune and green else 'orphan'} {shown(path)}"
        except OSError as error:
            _fail(session)
            yield f"can't prune {shown(path)}: {error.strerror}"
    if prune:
        kept = Counter((entry.path.parent, entry.kept_because) for entry in unused if entry.kept_because)
        yield from (f"kept {plural(n, 'unused file')} in {shown(folder)}: {why}" for (folder, why), n in kept.items())
        if not green or not certain:
            yield "nothing was pruned: " + ("there are no orphans" if green else "the run was not green")
    elif certain:
        yield f"no test uses {plural(len(certain), 'snapshot file')}; --etdebug-prune removes orphans"


def _write_reports(cases: list[Data], session: pytest.Session) -> Iterator[str]:
    for kind in ("html", "json"):
        if path := options.path(session.config, kind):
            try:
                write_atomically(path, html.render(cases) if kind == "html" else json_report(cases, session.exitstatus))
                yield f"{kind.upper()} report: {shown(path)}"
            except ETDebugError as error:
                _fail(session)
                yield f"FAILED: {error}"
