"""The keys of tests and scripts in the baseline. They don't depend on the working directory."""

import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_etdebug._util.files import shown


class BaselineKey(NamedTuple):
    name: str
    former_name: str | None = None
    """The key that earlier releases used. An update moves its entries to ``name``."""
    lenders: Sequence[str] = ()
    """Other keys, whose entries are used until this key has some of its own. An update does not change them."""


def path_from(baseline: Path, file: Path) -> str:
    """A file's path from the baseline's folder or, for an installed file, from site-packages."""
    _, is_installed, inside = file.as_posix().rpartition("site-packages/")
    return inside if is_installed else Path(os.path.relpath(file.resolve(), baseline.parent.resolve())).as_posix()


def of_script(baseline: Path, stored: Collection[str], words: Sequence[str], *, is_module: bool) -> BaselineKey:
    """The key includes the script's arguments, since other arguments may lower other models."""
    script = f"-m {words[0]}" if is_module else path_from(baseline, Path(words[0]).absolute())
    lenders = [name for name in stored if name == script or name.startswith(f"{script} ")]
    if not is_module and not (baseline.parent / (former := as_typed(words[0]))).exists():
        lenders.append(former)
    return BaselineKey(f"{script} {shlex.join(words[1:])}".rstrip(), lenders=lenders)


def as_typed(script: str) -> str:
    path = Path(shown(os.path.abspath(script)))
    return path.name if path.is_absolute() else path.as_posix()
