"""File names for snapshots. No two tests share one, even where the file system ignores case."""

import hashlib
import re
from pathlib import Path

FOLDER = "__etdebug__"
SUFFIX = ".yaml"
PENDING_SUFFIX = ".yaml.pending"
_MAX_LENGTH = 80


def folder_of(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def readable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.\[\]-]+|^\.", "_", name.replace("::", "."))[:_MAX_LENGTH]


def safe_name(name: str) -> str:
    """The name itself if it is plain and lower-case, and otherwise what is readable of it with a digest."""
    if name and name == readable(name).lower() and not re.match(r"(con|prn|aux|nul|(com|lpt)\d)(\.|$)", name):
        return name
    return f"{readable(name)}~{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:10]}"


def test_name(nodeid: str) -> str:
    """Without the file, and without the group that pytest-xdist appends."""
    return re.sub(r"@[^\]]*$", "", nodeid.partition("::")[2])


def file_name(test: str, label: str | int) -> str:
    """``label`` is an assertion's name, or its position among the test's unnamed ones."""
    suffix = f"@{safe_name(label)}" if isinstance(label, str) else f"+{label}" if label > 1 else ""
    return f"{safe_name(test)}{suffix}{SUFFIX}"


def may_own(test: str, file: str) -> bool:
    """Whether a file could belong to a test with any parameters, since a skipped test may not have its real ones."""
    function = readable(test.partition("[")[0])
    return re.match(re.escape(function) + r"[\[.~+@]", file) is not None
