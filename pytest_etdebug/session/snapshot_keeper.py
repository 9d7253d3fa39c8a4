"""One test's snapshot assertions. Files change only once the test has ended, when it is known not to be an xfail."""

import contextlib
import glob
import shlex
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_xfail_marks

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.reports.text import changes_text
from pytest_etdebug.run import Run
from pytest_etdebug.snapshots import names, store
from pytest_etdebug.snapshots.diff import changes
from pytest_etdebug.snapshots.model import snapshot_of
from pytest_etdebug.snapshots.store import Comparison


class SnapshotKeeper:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._test = item, names.test_name(item.nodeid)
        self._folder: Path = getattr(item, "snapshot_folder", None) or names.folder_of(item.path)
        self._unnamed = 0
        self._updates: dict[Path, Comparison] = {}
        self._mismatches: dict[Path, Comparison] = {}
        self.used: list[Path] = []
        self.written: list[tuple[str, str, str]] = []
        self.pending: set[Path] = set()

    def claim(self, name: str | None) -> Path:
        """The file for the test's next assertion."""
        self._unnamed += name is None
        path = self._folder / names.file_name(self._test, self._unnamed if name is None else str(name))
        if path in self.used:
            raise ETDebugError(f"this test uses the snapshot name {name!r} twice; give each assertion its own")
        self.used.append(path)
        return path

    def compare(self, path: Path, run: Run) -> tuple[str, str | None]:
        """The snapshot's status, and the failure's message if it is one."""
        live, parsed = (snapshot_of(run._capture.methods, parsed=side) for side in (False, True))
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
        if self._may_write(comparison):
            self._updates[path] = comparison
            return comparison.verb, None

        self._mismatches[path] = comparison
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

    def settle(self, *, may_write: bool) -> None:
        updates, mismatches, self._updates, self._mismatches = self._updates, self._mismatches, {}, {}
        if not may_write or self._is_xfail():
            updates, mismatches = {}, {}
        for comparison in updates.values():
            store.write(comparison)
            self.written.append((comparison.verb, str(comparison.path), comparison.headline))
        # The test has failed already, and in a read-only checkout its diff matters more than this error.
        with contextlib.suppress(ETDebugError):
            for path, comparison in mismatches.items():
                store.write_pending(comparison)
                self.pending.add(path)

    def drop_outdated_pending(self) -> None:
        """Whatever this test left pending in an earlier run, and did not renew."""
        stem = glob.escape(names.safe_name(self._test))
        for pattern in (stem, f"{stem}[+@]*"):
            for pending in self._folder.glob(pattern + names.PENDING_SUFFIX):
                if (path := store.snapshot_path(pending)) not in self.pending:
                    # Where it can't be removed, it can't be accepted either.
                    with contextlib.suppress(ETDebugError):
                        store.drop_pending(path)

    def _is_xfail(self) -> bool:
        return evaluate_xfail_marks(self._item) is not None

    def _may_write(self, comparison: Comparison) -> bool:
        config = self._item.config
        new_only = config.getoption("update_new_snapshots_only", False) and comparison.is_missing
        return bool(config.getoption("update_snapshots", False) or new_only) and not self._is_xfail()
