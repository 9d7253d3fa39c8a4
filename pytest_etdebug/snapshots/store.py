"""Reading, comparing and writing snapshot files and their pending files."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.wording import plural, some
from pytest_etdebug._util.yaml_files import YAMLError, decode, read_bytes
from pytest_etdebug.snapshots import snapshot_yaml
from pytest_etdebug.snapshots.file_names import PENDING_SUFFIX, SUFFIX
from pytest_etdebug.snapshots.snapshot_content import Snapshot
from pytest_etdebug.snapshots.snapshot_diff import changes

_BASE_PREFIX = "# pending; replaces "
_NO_FILE = "nothing"
_UNSEARCHED = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True)
class Comparison:
    """A new snapshot against what is stored at its path."""

    path: Path
    new: Snapshot
    base: str
    """A digest of the stored file."""
    changes: tuple[str, ...] = ()
    damage: str | None = None

    @property
    def is_missing(self) -> bool:
        return self.base == _NO_FILE

    @property
    def matches(self) -> bool:
        return not (self.is_missing or self.damage or self.changes)

    @property
    def verb(self) -> str:
        return "created" if self.is_missing else "repaired" if self.damage else "changed"

    @property
    def headline(self) -> str:
        if self.changes:
            return some(self.changes, 1)
        entries = [entry for method in self.new.values() for entry in method]
        return f"{plural(len(entries), 'instruction')}, {plural(sum(bool(e.backend) for e in entries), 'delegate')}"


def read(path: Path) -> Snapshot:
    return snapshot_yaml.parse(read_bytes(path, snapshot_yaml.MAX_BYTES), path)


def compare(path: Path, new: Snapshot) -> Comparison:
    """Raises for a file that must not be replaced: an unreadable one, or one of a newer format."""
    if not path.exists():
        return Comparison(path, new, _NO_FILE)
    data = read_bytes(path, snapshot_yaml.MAX_BYTES)
    base = hashlib.sha256(data).hexdigest()
    try:
        return Comparison(path, new, base, tuple(changes(snapshot_yaml.parse(data, path), new)))
    except snapshot_yaml.NewerFormat:
        raise
    except YAMLError as error:
        return Comparison(path, new, base, damage=str(error))


def write(comparison: Comparison) -> None:
    write_atomically(comparison.path, snapshot_yaml.render(comparison.new))
    drop_pending(comparison.path)


def pending_path(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(SUFFIX) + PENDING_SUFFIX)


def write_pending(comparison: Comparison) -> None:
    write_atomically(
        pending_path(comparison.path), f"{_BASE_PREFIX}{comparison.base}\n{snapshot_yaml.render(comparison.new)}"
    )


def drop_pending(path: Path) -> None:
    pending = pending_path(path)
    try:
        if pending.exists():
            pending.unlink()
    except OSError as error:
        raise ETDebugError(f"can't remove the outdated {shown(pending)}: {error.strerror}") from error


def snapshot_path(pending: Path) -> Path:
    return pending.with_name(pending.name.removesuffix(PENDING_SUFFIX) + SUFFIX)


def read_pending(pending: Path) -> Comparison:
    data = read_bytes(pending, snapshot_yaml.MAX_BYTES)
    first_line = decode(data, pending, "replace").partition("\n")[0].strip()
    if not first_line.startswith(_BASE_PREFIX):
        raise ETDebugError(f"{shown(pending)} has lost its first line; run its test again")
    comparison = compare(snapshot_path(pending), snapshot_yaml.parse(data, pending))
    if comparison.base != first_line.removeprefix(_BASE_PREFIX):
        raise ETDebugError(f"{shown(comparison.path)} has changed since its pending file was made; run its test again")
    return comparison


def find_pending(paths: Iterable[Path]) -> list[Path]:
    """Each path is a folder to search, a pending file, or the snapshot that one belongs to."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += _search(path)
        elif path.name.endswith(PENDING_SUFFIX) and path.exists():
            found.append(path)
        elif pending_path(path).exists():
            found.append(pending_path(path))
        else:
            raise ETDebugError(f"{shown(path)} {'has no pending file' if path.exists() else 'does not exist'}")
    return list({path.resolve(): path for path in found}.values())


def _search(folder: Path) -> list[Path]:
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.endswith(PENDING_SUFFIX):
            found.append(path)
        elif path.is_dir() and not (path.is_symlink() or path.name.startswith(".") or path.name in _UNSEARCHED):
            found += _search(path)
    return found
