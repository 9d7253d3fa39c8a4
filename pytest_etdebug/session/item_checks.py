"""One test's checks: their results, their files, and what goes into its reports."""

import json
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pytest

from pytest_etdebug._util.errors import ETDebugError, Unsupported
from pytest_etdebug.data.checked import Checked, Files
from pytest_etdebug.pipeline import Work
from pytest_etdebug.policy.baseline import Allowance, Entries, entries_of
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.reducing import Reducing
from pytest_etdebug.reports import artifacts
from pytest_etdebug.reports.data import CaseData, case_data, rules_of, unchecked_case
from pytest_etdebug.reports.html import page_data
from pytest_etdebug.reports.run import Run, checked_of
from pytest_etdebug.reports.text import causes_text, printable
from pytest_etdebug.rules.registry import rule_ids
from pytest_etdebug.session import baseline_names, options
from pytest_etdebug.session.entries import ATTRIBUTE, empty_entry
from pytest_etdebug.session.failure import Failure, failure_from
from pytest_etdebug.session.item_snapshots import ItemSnapshots
from pytest_etdebug.session.progress import Progress
from pytest_etdebug.session.results import SessionResults
from pytest_etdebug.snapshots import names

_T = TypeVar("_T")
_LATE_FAILURES_SHOWN = 3


class ItemChecks:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._config = item, item.config
        results = item.config.pluginmanager.get_plugin(SessionResults.NAME)
        assert isinstance(results, SessionResults)
        self._results, self._terminal = results, results.terminal or 2
        self._snapshots = ItemSnapshots(item)
        self._cases: list[CaseData] = []
        self._case_of: weakref.WeakKeyDictionary[Run, CaseData] = weakref.WeakKeyDictionary()
        self._files: list[Files] = []
        self._folders: list[Path] = []
        self._allowances: dict[bool, Allowance] = {}
        self._accepted: dict[bool, Entries] = {}
        self._late_failures: list[str] = []
        self.base_folder: Path | None = None
        self.explanation = ""
        """Why the last ``==`` was false. pytest cuts an assertion's explanation short, so it gets a section."""

    def use_baseline(self, *, audited: bool) -> None:
        """From here on, what the baseline has for this test and the test does not meet counts as mended."""
        self._accepted.setdefault(audited, Counter())
        if options.path(self._config, "baseline") and audited not in self._allowances:
            entries = options.baseline(self._config).get(baseline_names.of_test(self._item.nodeid, audited=audited))
            updating = self._config.option.etdebug_baseline_update
            self._allowances[audited] = Allowance(entries or Counter(), updating=updating)

    def attempt(self, backend: object, work: Callable[[], _T]) -> _T:
        """Work that can't be done fails the test with its message, and still gets a row in the reports."""
        __tracebackhide__ = True
        try:
            return work()
        except ETDebugError as error:
            name = backend if isinstance(backend, str) else getattr(backend, "name", type(backend).__name__)
            self._cases.append(unchecked_case(str(name), str(error)))
            if isinstance(error, Unsupported):
                pytest.skip(str(error))
            raise failure_from(error) from None

    def perform(self, backend: object, work: Work, allow: Iterable[object]) -> Run:
        __tracebackhide__ = True
        return self.add(self.attempt(backend, lambda: self.check(work, rule_ids(allow))))

    def check(self, work: Work, allow: frozenset[str] = frozenset(), *, audited: bool = False) -> Checked:
        self.use_baseline(audited=audited)
        self._folders.append(Path(tempfile.mkdtemp(prefix="etdebug-", dir=self.base_folder)))
        policy = Policy(allow, options.is_strict(self._config), self._allowances.get(audited))
        with Progress(self._item.nodeid, self._terminal) as progress:
            settings = replace(options.settings(self._config), on_stage=progress.enter_stage)
            checked = work(settings, policy, self._folders[-1])
        self._accepted[audited] += entries_of(checked.findings)
        return checked

    def add(self, checked: Checked) -> Run:
        run = Run(checked)
        self._case_of[run] = case = case_data(checked)
        if options.path(self._config, "html"):
            case["page"] = page_data(checked.capture)
        self._cases.append(case)
        self._files.append(checked.artifacts.files)
        return run

    def add_audited(self, outcome: Checked | str, emitted_at: str) -> None:
        """``outcome`` may be why the program could not be checked. The test fails only once it has ended."""
        if isinstance(outcome, str):
            self._cases.append(unchecked_case(error=outcome))
            problem: str | None = outcome
        else:
            problem = self.errors_of(self.add(outcome))
        self._cases[-1].update({"audited": True, "emitted_at": emitted_at})
        if problem:
            self._late_failures.append(f"the audit of the program emitted at {emitted_at} failed:\n{problem}")
        elif self._folders:  # a test may lower a thousand models
            self._files.pop()
            shutil.rmtree(self._folders.pop(), ignore_errors=True)

    def errors_of(self, run: Run) -> str | None:
        checked = checked_of(run)
        case = self._case_of.get(run) or case_data(checked)
        causes = [cause for cause in case["causes"] if not cause["accepted"]]
        if causes and (folder := options.path(self._config, "reduce")):
            with Progress(self._item.nodeid, self._terminal) as progress:
                settings = replace(options.settings(self._config), on_stage=progress.enter_stage)
                limit, strict = options.reduce_seconds(self._config), options.is_strict(self._config)
                Reducing(folder, self._results.shared_folder, settings, limit, strict).add_scripts(checked, causes)
        return causes_text(causes, everything=self._config.option.verbose > 0) or None

    def failure_of(self, run: Run, name: str | None, *, snapshot: bool) -> str | None:
        case = self._case_of.get(run) or unchecked_case()
        case["name"] = None if name is None else str(name)
        try:
            path = self._snapshots.claim(name) if snapshot else None
        except ETDebugError as error:
            return str(error)
        if (errors := self.errors_of(run)) or path is None:
            return errors
        case["snapshot"], message = self._snapshots.compare(path, checked_of(run).capture.methods)
        return message

    def note_report(self, report: pytest.TestReport, *, is_subtest: bool) -> None:
        if self._late_failures and not is_subtest and (report.when != "setup" or not report.passed):
            self._add_late_failures(report)
        self._snapshots.note_report(report, is_subtest=is_subtest)
        if report.when == "teardown":
            try:
                self._snapshots.write()
            except ETDebugError as error:
                self._fail(report, str(error))
        if report.failed and hasattr(report.longrepr, "addsection"):
            for title, text in (("etdebug", self.explanation), ("etdebug artifacts", self._keep_artifacts())):
                if text:
                    report.longrepr.addsection(title, printable(text))  # type: ignore[union-attr]
        entry = empty_entry(getattr(self._item, "suite", None))
        if report.when == "teardown":
            self.remove_files()
            self._add_junit_properties(report)
            entry["cases"] = self._cases
            self._snapshots.describe_in(entry)
        entry["accepted"] = {
            baseline_names.of_test(self._item.nodeid, audited=audited): [(*key, n) for key, n in entries.items()]
            for audited, entries in self._accepted.items()
        }
        vars(report)[ATTRIBUTE] = json.loads(json.dumps(entry))

    def remove_files(self) -> None:
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)

    def _add_late_failures(self, report: pytest.TestReport) -> None:
        distinct, self._late_failures = list(dict.fromkeys(self._late_failures)), []
        if len(distinct) > _LATE_FAILURES_SHOWN and self._config.option.verbose <= 0:
            distinct[_LATE_FAILURES_SHOWN:] = [f"... and {len(distinct) - _LATE_FAILURES_SHOWN} more; -v shows all"]
        if report.passed:
            self._fail(report, "\n\n".join(distinct))
        elif report.failed:  # its own failure stays its own
            report.sections.append(("etdebug audit", printable("\n\n".join(distinct))))

    def _fail(self, report: pytest.TestReport, message: str) -> None:
        try:
            raise Failure(message)
        except Failure:
            report.outcome, report.longrepr = "failed", self._item.repr_failure(pytest.ExceptionInfo.from_current())
        vars(report).pop("wasxfail", None)

    def _add_junit_properties(self, report: pytest.TestReport) -> None:
        for case in self._cases:
            found: list[tuple[str, object]] = [("etdebug_known_defect", rule) for rule in rules_of(case, "known")]
            found += [("etdebug_accepted", cause["name"]) for cause in case["causes"] if cause["accepted"]]
            found += [(f"etdebug_coverage_{k}", round(v, 4)) for k, v in case["coverage"].items() if v is not None]
            report.user_properties += found + [("etdebug_events", "synthetic")] * case["synthetic"]

    def _keep_artifacts(self) -> str:
        root, files, self._files = options.path(self._config, "artifacts"), self._files, []
        if root is None:
            return ""
        name = names.safe_name(self._item.nodeid)
        kept = (artifacts.keep(own, root / (name + f"+{n}" * (n > 1))) for n, own in enumerate(files, 1))
        return "\n".join(line for lines in kept for line in lines)
