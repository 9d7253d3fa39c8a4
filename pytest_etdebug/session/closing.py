"""The end of a pytest run: the summary, the baseline and the reports."""

from collections.abc import Iterator

import pytest

from pytest_etdebug._util.wording import plural
from pytest_etdebug.policy.baseline import Met, Outcome
from pytest_etdebug.reports import summary
from pytest_etdebug.reports.closing import FinalSummary
from pytest_etdebug.reports.data import CaseData, unchecked_case
from pytest_etdebug.session import baseline_names, options
from pytest_etdebug.session.results import SessionResults
from pytest_etdebug.session.snapshot_summary import add_snapshots


def close(results: SessionResults, session: pytest.Session) -> list[str]:
    config, cases = results.config, list(_cases(results))
    given = options.of(config)
    closing, asserted = FinalSummary(cases, given.verbose), [case for case in cases if not case["audited"]]
    if options.is_enabled(config) and (asserted or not options.is_auditing(config)):
        closing.add(summary.case_table(asserted) if asserted else ["no case was checked"])
    closing.add(summary.mended_xfail_lines(asserted))
    closing.add_defects_and_notes(strict=given.strict)
    for backend, own in summary.suites(cases).items():
        closing.add(summary.scorecard(backend, own), fails=summary.delegated_nothing(own))
        _add_generated(closing, own)
    is_dry_run = config.option.collectonly or config.getoption("setuponly", False)
    if options.is_auditing(config) and not is_dry_run:
        closing.add_audit()
    # Asking for a report must not bring the ini file's floors to bear on a run that has no use for us.
    if not is_dry_run and (results.entries or options.asks_for_a_verdict(config)):
        closing.add_floors(given.fail_under)
    if given.baseline and not is_dry_run:
        closing.add_baseline(given.baseline, _outcome(results, session), updating=given.baseline_update)
    add_snapshots(closing, results, session)
    closing.write_reports(given.html, given.json, session.exitstatus)
    if closing.has_failed and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    return closing.lines()


def _cases(results: SessionResults) -> Iterator[CaseData]:
    """In the order of collection, however the tests were shuffled or distributed."""
    order = {nodeid: position for position, nodeid in enumerate(results.census["tests"] if results.census else ())}
    for nodeid in sorted(results.entries, key=lambda nodeid: order.get(nodeid, len(order))):
        entry, outcome = results.entries[nodeid], results.outcomes.get(nodeid, "not run")
        placeholder = [] if outcome == "passed" or entry["only_audited"] else [unchecked_case(entry["suite"] or "")]
        for case in entry["cases"] or placeholder:
            case.update({"test": nodeid, "outcome": outcome, "suite": entry["suite"]})
            yield case


def _add_generated(closing: FinalSummary, cases: list[CaseData]) -> None:
    generated = [case for case in cases if options.is_generated(case["test"])]
    skipped = sum(case["outcome"] == "skipped" or bool(case["not_run_because"]) for case in generated)
    if skipped:
        mostly = skipped * 2 > len(generated)
        line = f"the backend could not lower or run {skipped} of {plural(len(generated), 'generated model')}"
        closing.add([f"FAILED: {line}, so they say little about it" if mostly else line], fails=mostly)


def _outcome(results: SessionResults, session: pytest.Session) -> Outcome:
    met = [(nodeid, Met.from_json(data)) for nodeid, entry in results.entries.items() for data in entry["met"]]
    finished = {one.account.name for nodeid, one in met if results.outcome_for_files(nodeid) == "passed"}
    return Outcome([one for _, one in met], finished.union(baseline_names.of_deleted_tests(results, session)))
