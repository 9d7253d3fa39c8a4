"""Finds the snapshots that no test uses any more. In doubt a file is kept, with the reason."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.snapshots import store
from pytest_etdebug.snapshots.file_names import FOLDER, PENDING_SUFFIX, SUFFIX, may_own, test_name


@dataclass(frozen=True)
class Unused:
    path: Path
    kept_because: str | None = None


def find_unused(
    folders: Mapping[Path, Mapping[str, str]], directories: Collection[Path], used: Collection[Path]
) -> list[Unused]:
    """``folders`` has the snapshot folder of each collected file, with its tests' outcomes by node id.

    ``directories`` are those in which pytest looked at every file.
    """
    found = []
    for folder, outcomes in folders.items():
        found += [Unused(path, _doubt(path, outcomes)) for path in _files(folder) if _snapshot(path) not in used]
    for directory in directories:
        for folder in _subfolders(directory / FOLDER):
            if folder in folders or any(known.parent == folder for known in folders):
                continue
            source = next((p for p in directory.iterdir() if p.stem.casefold() == folder.name.casefold()), None)
            reason = f"{source.name} was not collected" if source else None
            found += [Unused(p, reason or _doubt(p, {})) for p in _files(folder) if _snapshot(p) not in used]
    return sorted(found, key=lambda unused: unused.path)


def remove(path: Path) -> None:
    path.unlink()
    for folder in (path.parent, path.parent.parent):
        if folder == path.parent or folder.name == FOLDER:
            with contextlib.suppress(OSError):  # it holds other files
                folder.rmdir()


def _snapshot(path: Path) -> Path:
    return store.snapshot_path(path) if path.name.endswith(PENDING_SUFFIX) else path


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()] if folder.is_dir() else []


def _files(folder: Path) -> Iterator[Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return (path for path in paths if path.name.endswith((SUFFIX, PENDING_SUFFIX)))


def _doubt(path: Path, outcomes: Mapping[str, str]) -> str | None:
    for nodeid, outcome in outcomes.items():
        if outcome == "failed":
            return "a test of its file failed"
        if outcome != "passed" and may_own(test_name(nodeid), path.name):
            return f"{test_name(nodeid)} was {outcome}"
    try:
        store.read(path)
    except ETDebugError:
        return "it is not a snapshot that this version can read"
    return None
