"""What one test did: its runs, their files, and the data that goes into its report."""

import json
import shlex
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pytest

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.case import Settings
from pytest_etdebug.data.results import Coverage
from pytest_etdebug.reports.data import Data, case_data, rules_of
from pytest_etdebug.reports.html import page_data
from pytest_etdebug.reports.text import findings_text, printable
from pytest_etdebug.rules.verdict import failing
from pytest_etdebug.run import Artifacts, Run
from pytest_etdebug.session import options
from pytest_etdebug.session.failure import Failure
from pytest_etdebug.session.ledger import Ledger
from pytest_etdebug.session.progress import Progress
from pytest_etdebug.session.snapshot_keeper import SnapshotKeeper
from pytest_etdebug.snapshots import names

_T = TypeVar("_T")


class Journal:
    def __init__(self, item: pytest.Item, folder: Path) -> None:
        self._item, self._config, self._folder = item, item.config, folder
        self._snapshots = SnapshotKeeper(item)
        self._cases: list[Data] = []
        self._case_of: weakref.WeakKeyDictionary[Run, Data] = weakref.WeakKeyDictionary()
        self._files: list[Artifacts] = []
        self._was_skipped = False
        self.explanation = ""
        """Why the last ``==`` was false. pytest cuts an assertion's explanation short, so it gets a section."""

    def attempt(self, backend: object, work: Callable[[], _T]) -> _T:
        """Work that can't be done fails the test with its message alone, and still gets a row in the reports."""
        try:
            return work()
        except ETDebugError as error:
            name = backend if isinstance(backend, str) else getattr(backend, "name", type(backend).__name__)
            self._cases.append(case_data(Capture(backend=str(name)), (), Coverage(), error=str(error)))
            raise Failure(error) from None

    def perform(self, backend: object, work: Callable[[Settings, Path], Run]) -> Run:
        ledger = self._config.pluginmanager.get_plugin(Ledger.NAME)
        assert isinstance(ledger, Ledger)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        with Progress(self._item.nodeid, ledger.terminal or 2) as progress:
            on_stage = progress.enter_stage
            run = self.attempt(
                backend, lambda: work(replace(options.settings(self._config), on_stage=on_stage), folder)
            )
        case = case_data(run._capture, run.findings, run.coverage) | {"_losses": run._losses}
        if options.path(self._config, "html"):
            case["_page"] = page_data(run._capture)
        self._cases.append(case)
        self._case_of[run] = case
        self._files.append(replace(run._artifacts, etrecord=None, parsed_etrecord=None, program=None, outputs={}))
        return run

    def failure_of(self, run: Run, name: str | None, *, snapshot: bool) -> str | None:
        case = self._case_of.get(run, {})
        case["name"] = None if name is None else str(name)
        try:
            path = self._snapshots.claim(name) if snapshot else None
        except ETDebugError as error:
            return str(error)
        if errors := failing(run.findings, strict=options.is_strict(self._config)):
            return findings_text(errors, everything=self._config.option.verbose > 0, how_to_see_all="-v shows all")
        if path is None:
            return None
        case["snapshot"], message = self._snapshots.compare(path, run)
        return message

    def settle(self, error: BaseException | None) -> None:
        """Called when the test's body has ended."""
        self._was_skipped = isinstance(error, pytest.skip.Exception | KeyboardInterrupt)
        try:
            self._snapshots.settle(may_write=not self._was_skipped and not isinstance(error, pytest.xfail.Exception))
        except ETDebugError as failure:
            raise Failure(failure) from None

    def close(self) -> None:
        try:
            if not self._was_skipped:
                self.settle(None)  # for assertions in a fixture's teardown
                self._snapshots.drop_outdated_pending()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._add_junit_properties()

    def annotate(self, report: pytest.TestReport) -> None:
        if report.when == "setup" and report.skipped:
            self._was_skipped = True
        if report.failed and hasattr(report.longrepr, "addsection"):
            for title, text in (("etdebug", self.explanation), ("etdebug artifacts", self._keep_artifacts())):
                if text:
                    report.longrepr.addsection(title, printable(text))  # type: ignore[union-attr]
        entry: Data = {"suite": getattr(self._item, "suite", None)}
        if report.when == "teardown":
            snapshots = self._snapshots
            entry |= {"cases": self._cases, "used": list(map(str, snapshots.used))}
            entry |= {"written": snapshots.written, "pending": len(snapshots.pending)}
        # pytest-xdist passes on a report's extra attributes, if they are made of the plainest types.
        vars(report)["etdebug"] = json.loads(json.dumps(entry))

    def _add_junit_properties(self) -> None:
        properties = self._item.user_properties
        properties[:] = [entry for entry in properties if not entry[0].startswith("etdebug_")]  # from before a rerun
        for case in self._cases:
            properties += [("etdebug_known_defect", rule) for rule in rules_of(case, "known")]
            properties += [(f"etdebug_coverage_{k}", round(v, 4)) for k, v in case["coverage"].items() if v is not None]
            properties += [("etdebug_events", "synthetic")] * case["synthetic"]

    def _keep_artifacts(self) -> str:
        root = options.path(self._config, "artifacts")
        if root is None:
            return ""
        lines = []
        for number, files in enumerate(self._files, 1):
            folder = root / (names.safe_name(self._item.nodeid) + (f"+{number}" if number > 1 else ""))
            try:
                lines += _copy(files, folder)
            except OSError as error:
                lines.append(f"can't keep the artifacts in {shown(folder)}: {error.strerror}")
        self._files.clear()
        return "\n".join(lines)


def _copy(files: Artifacts, folder: Path) -> list[str]:
    """Copy a run's files, and give the commands that open them."""

    def kept(path: Path) -> str:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / path.name).exists() or not path.samefile(folder / path.name):
            shutil.copyfile(path, folder / path.name)
        return shown(folder / path.name)

    if files.pte_path:
        kept(files.pte_path)
    dumps = {method: ["--etdump", kept(path)] for method, path in files.etdumps.items()}
    for method, path in files.debug_buffers.items():
        dumps[method] += ["--debug-buffer", kept(path)]
    if files.etrecord_path is None:
        return [f"kept {shown(folder)}, without a record"] if files.pte_path else []
    command = ["etdebug", "show", kept(files.etrecord_path)]
    if len(dumps) > 1:
        return [shlex.join([*command, *arguments, "--method", method]) for method, arguments in dumps.items()]
    return [shlex.join([*command, *next(iter(dumps.values()), [])])]
