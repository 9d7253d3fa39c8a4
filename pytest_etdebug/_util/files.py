"""Writing files so that a crash leaves the old content or the new, never a part."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError


def write_atomically(path: Path, text: str) -> None:
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".etdebug-{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Not tempfile: its files get mode 0600 instead of the umask's.
        with temporary.open("xb") as file:
            file.write(text.encode("utf-8", "backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise ETDebugError(f"can't write {shown(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def shown(path: Path | str) -> str:
    """A path as short as it can be said: from the working directory, or from site-packages."""
    text = str(path)
    if "site-packages" + os.sep in text:
        return text.rpartition("site-packages" + os.sep)[2]
    try:
        return str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return text
