"""``etdebug audit``: runs an export script as Python would, and checks every program that it emits."""

import contextlib
import os
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_etdebug import pipeline
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug._util.references import is_reference
from pytest_etdebug._util.versions import untested_pair
from pytest_etdebug.commands.python_scripts import run_as_python_would
from pytest_etdebug.data.case import Settings, runner_name
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.policy import baseline_file, floors
from pytest_etdebug.policy.baseline import Allowance, Entry, Outcome, entries_of
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.reducing import Reducing
from pytest_etdebug.reports import artifacts
from pytest_etdebug.reports.closing import FinalSummary
from pytest_etdebug.reports.data import CaseData, case_data, unchecked_case
from pytest_etdebug.reports.html import page_data
from pytest_etdebug.reports.text import causes_text, printable
from pytest_etdebug.rules.registry import rule_ids, unapplied_ids


@dataclass(frozen=True)
class Options:
    script: list[str]
    module: list[str] | None
    runner: str | None
    timeout: float
    strict: bool
    allow: list[str]
    baseline: Path | None
    baseline_update: bool
    fail_under: list[str]
    reduce: Path | None
    artifacts: Path | None
    json: Path | None
    html: Path | None
    verbose: bool


def audit(options: Options) -> int:
    """The script's own status if it failed, and otherwise 1 for findings."""
    words = options.script if options.module is None else [*options.module, *options.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ETDebugError("audit needs a script, or -m and a module")
    if options.module is None and not Path(words[0]).exists():
        raise ETDebugError(f"the script {words[0]} does not exist")
    if options.baseline_update and options.baseline is None:
        raise ETDebugError("--etdebug-baseline-update needs --etdebug-baseline=PATH")
    paths = ("baseline", "reduce", "artifacts", "json", "html")  # the script may change the working directory
    options = replace(options, **{name: path.absolute() for name in paths if (path := getattr(options, name))})
    name = f"-m {words[0]}" if options.module is not None else Path(shown(os.path.abspath(words[0]))).as_posix()
    with tempfile.TemporaryDirectory(prefix="etdebug-") as folder:
        session = _Session(options, Path(name).name if Path(name).is_absolute() else name, Path(folder))
        with pipeline.auditing(session.perform, session.on_outcome), contextlib.chdir("."):
            status = run_as_python_would(words, is_module=options.module is not None)
        return session.close(status)


class _Session:
    def __init__(self, options: Options, name: str, folder: Path) -> None:
        self._options, self._name, self._folder = options, name, folder
        runner = options.runner if not options.runner or is_reference(options.runner) else runner_name(options.runner)
        self._settings = Settings(runner, timeout=options.timeout, list_passes=options.verbose)
        self._floors, allowance = floors.parse(options.fail_under), None
        if options.baseline:
            stored = baseline_file.read(options.baseline, updating=options.baseline_update)
            allowance = Allowance(stored.get(name, Counter()), updating=options.baseline_update)
        self._policy = Policy(rule_ids(options.allow), options.strict, allowance)
        self._cases: list[CaseData] = []
        self._failures: list[str] = []
        self._accepted = Counter[Entry]()
        self._files = contextlib.ExitStack()

    def perform(self, work: pipeline.Work) -> Checked:
        self._files.close()
        folder = self._files.enter_context(tempfile.TemporaryDirectory(dir=self._folder))
        return work(self._settings, self._policy, Path(folder))

    def on_outcome(self, outcome: Checked | str, emitted_at: str) -> None:
        options = self._options
        if isinstance(outcome, str):
            case, problem = unchecked_case(error=outcome), outcome
        else:
            case = case_data(outcome)
            case["page"] = page_data(outcome.capture) if options.html else []
            self._accepted += entries_of(outcome.findings)
            problem = self._problem(outcome, case)
        verdict = "failed" if problem else "passed"
        case.update({"test": self._name, "outcome": verdict, "audited": True, "emitted_at": emitted_at})
        self._cases.append(case)
        if problem:
            self._failures.append(f"the audit of the program emitted at {emitted_at} failed:\n{problem}")

    def _problem(self, checked: Checked, case: CaseData) -> str:
        options, causes = self._options, [cause for cause in case["causes"] if not cause["accepted"]]
        if causes and options.reduce:
            settings = replace(self._settings, on_stage=lambda stage: print(f"etdebug: {stage}", file=sys.stderr))
            Reducing(options.reduce, self._folder, settings, strict=options.strict).add_scripts(checked, causes)
        lines = [causes_text(causes, everything=options.verbose)] if causes else []
        if causes and options.artifacts:
            lines += artifacts.keep(checked.artifacts.files, options.artifacts / f"program-{len(self._cases) + 1}")
        return "\n".join(lines)

    def close(self, scripts_status: int) -> int:
        self._files.close()
        options, closing = self._options, FinalSummary(self._cases, self._options.verbose)
        closing.add([f"note: {warning}"] if (warning := untested_pair()) else [])
        for failure in dict.fromkeys(self._failures):
            closing.add([failure], fails=True)
        closing.add_defects_and_notes(strict=options.strict)
        closing.add_audit()
        if scripts_status:
            closing.add([f"the script itself failed, with status {scripts_status}"])
        closing.add_floors(self._floors)
        if options.baseline:
            unapplied = unapplied_ids(strict=options.strict, runner=self._settings.runner)
            finished = [self._name] if self._cases and not scripts_status and not self._failures else []
            outcome = Outcome({self._name: self._accepted}, finished, unapplied)
            closing.add_baseline(options.baseline, outcome, updating=options.baseline_update)
        closing.write_reports(options.html, options.json, scripts_status)
        sys.stderr.flush()
        print(printable("\n".join(["", " etdebug ".center(80, "="), *closing.lines()])))
        return scripts_status or int(closing.has_failed)
