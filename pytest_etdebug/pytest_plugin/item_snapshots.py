"""One test's snapshot assertions. Files change only once it has ended, and is known to be no skip and no xfail."""

import contextlib
import glob
import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_xfail_marks

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.data.capture import Method
from pytest_etdebug.pytest_plugin.entries import TestEntry
from pytest_etdebug.reports.findings_text import changes_text
from pytest_etdebug.snapshots import file_names, store
from pytest_etdebug.snapshots.snapshot_content import Snapshot, snapshot_of
from pytest_etdebug.snapshots.snapshot_diff import changes
from pytest_etdebug.snapshots.store import Comparison


class ItemSnapshots:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._test = item, file_names.test_name(item.nodeid)
        self._folder: Path = getattr(item, "snapshot_folder", None) or file_names.folder_of(item.path)
        self._unnamed = 0
        self._numbered: set[Path] = set()
        self._in_subtest: list[Comparison] = []
        """The snapshots that have differed since the last subtest ended."""
        self._differing: list[Comparison] = []
        self._used: list[Path] = []
        self._used_before_subtest = 0
        self._numbers_may_have_shifted = False
        self._has_verdict = self._was_skipped = self._was_expected_to_fail = False
        self._statuses: list[str] = []
        self._written: list[tuple[str, str, str]] = []
        self._pending: set[Path] = set()

    def next_path(self, name: str | None) -> Path:
        """The file for the test's next assertion."""
        self._unnamed += name is None
        path = self._folder / file_names.file_name(self._test, self._unnamed if name is None else str(name))
        if path in self._used:
            raise ETDebugError(f"this test uses the snapshot name {name!r} twice; give each assertion its own")
        self._used.append(path)
        self._numbered |= {path} if name is None else set()
        return path

    def compare(self, path: Path, methods: Sequence[Method]) -> tuple[str | None, str | None]:
        """The snapshot's status, and the failure's message if it is one."""
        status, message = self._compare(path, methods)
        self._statuses += [status] if status else []
        return status, message

    def _compare(self, path: Path, methods: Sequence[Method]) -> tuple[str | None, str | None]:
        live, parsed = (snapshot_of(methods, parsed=side) for side in (False, True))
        everything = self._item.config.option.verbose > 0
        if differences := changes(live, parsed):
            text = changes_text(differences, everything=everything, how_to_see_all="-v shows all")
            return "refused", f"the live and the parsed record give different snapshots:\n{text}"
        try:
            comparison = store.compare(path, live)
        except ETDebugError as error:
            return "refused", str(error)
        if comparison.matches:
            return "matches", None
        if comparison.is_missing and self._is_xfail():
            return None, None  # it can never be written, so its absence must not pass for the expected failure
        if self._numbers_may_have_shifted and path in self._numbered and not comparison.is_missing:
            return self._compare_with_later_files(path, live)
        self._in_subtest.append(comparison)
        if self._may_write(comparison):
            return comparison.verb, None

        remedy = "If this is right, run `etdebug review`, or pytest with --snapshot-update."
        if comparison.is_missing:
            return "missing", f"the snapshot {shown(path)} does not exist.\n{remedy}"
        if comparison.damage:
            return "damaged", f"the snapshot is damaged: {comparison.damage}\n--snapshot-update writes it afresh."
        files = shlex.join(shown(file) for file in (path, store.pending_path(path)))
        text = changes_text(
            comparison.changes, everything=everything, how_to_see_all=f"see all with -v or `etdebug diff {files}`"
        )
        return "differs", f"the snapshot {shown(path)} differs:\n{text}\n{remedy}"

    def _compare_with_later_files(self, path: Path, new: Snapshot) -> tuple[str, str | None]:
        """A subtest ended before its assertion, so this file may be that subtest's."""
        for number in itertools.count(self._unnamed + 1):
            if not (later := self._folder / file_names.file_name(self._test, number)).exists():
                break
            if store.compare(later, new).matches:
                self._unnamed = number
                self._used.append(later)
                return "matches", None
        problem = f"the snapshot {shown(path)} differs, and may belong to an earlier subtest that did not finish"
        return "refused", f"{problem}. Give each subtest's assertion its own name=."

    def note_report(self, report: pytest.TestReport, *, is_subtest: bool) -> None:
        """pytest turns every way to skip or to expect a failure, unittest's too, into one of these reports."""
        expected_to_fail = hasattr(report, "wasxfail")
        if not report.skipped:
            self._differing += self._in_subtest
        self._in_subtest = []
        if is_subtest:
            self._numbers_may_have_shifted |= not report.passed and len(self._used) == self._used_before_subtest
            self._used_before_subtest = len(self._used)
        else:
            self._has_verdict |= report.when == "call"
            self._was_expected_to_fail |= expected_to_fail
            self._was_skipped |= report.skipped and not expected_to_fail

    def write(self) -> None:
        if self._was_skipped or not self._has_verdict:
            return
        for comparison in () if self._was_expected_to_fail or self._is_xfail() else self._differing:
            if self._may_write(comparison):
                store.write(comparison)
                self._written.append((comparison.verb, str(comparison.path), comparison.headline))
                continue
            # The test has failed already, and in a read-only checkout its diff matters more than this error.
            with contextlib.suppress(ETDebugError):
                store.write_pending(comparison)
                self._pending.add(comparison.path)
        self._drop_outdated_pending()

    def describe_in(self, entry: TestEntry) -> None:
        entry["used_snapshots"], entry["written_snapshots"] = list(map(str, self._used)), self._written
        entry["pending_snapshots"], entry["snapshot_statuses"] = len(self._pending), self._statuses

    def _drop_outdated_pending(self) -> None:
        """Removes the pending files that this test wrote in an earlier run, and not in this one."""
        stem = glob.escape(file_names.safe_name(self._test))
        for pattern in (stem, f"{stem}[+@]*"):
            for pending in self._folder.glob(pattern + file_names.PENDING_SUFFIX):
                path = store.snapshot_path(pending)
                if path not in self._pending and (path in self._used or not self._numbers_may_have_shifted):
                    # Where it can't be removed, it can't be accepted either.
                    with contextlib.suppress(ETDebugError):
                        store.drop_pending(path)

    def _is_xfail(self) -> bool:
        owners = (getattr(self._item, name, None) for name in ("obj", "cls"))
        by_unittest = any(getattr(owner, "__unittest_expecting_failure__", False) for owner in owners)
        return by_unittest or evaluate_xfail_marks(self._item) is not None

    def _may_write(self, comparison: Comparison) -> bool:
        config = self._item.config
        new_only = config.getoption("update_new_snapshots_only", False) and comparison.is_missing
        return bool(config.getoption("update_snapshots", False) or new_only) and not self._is_xfail()
