"""The names under which tests and scripts stand in the baseline, wherever the run starts from."""

import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_etdebug._util.files import shown


class Account(NamedTuple):
    name: str
    former_name: str | None = None
    """The one that earlier releases gave it. An update moves those entries."""
    lenders: Sequence[str] = ()
    """Their entries count while it has none of its own. It never changes them."""


def path_from(baseline: Path, file: Path) -> str:
    """An installed file goes by its path in site-packages."""
    _, is_installed, inside = file.as_posix().rpartition("site-packages/")
    return inside if is_installed else Path(os.path.relpath(file.resolve(), baseline.parent.resolve())).as_posix()


def of_script(baseline: Path, stored: Collection[str], words: Sequence[str], *, is_module: bool) -> Account:
    """Other arguments may lower other models, so each list of them has its own entries."""
    script = f"-m {words[0]}" if is_module else path_from(baseline, Path(words[0]).absolute())
    lenders = [name for name in stored if name == script or name.startswith(f"{script} ")]
    if not is_module and not (baseline.parent / (former := as_typed(words[0]))).exists():
        lenders.append(former)
    return Account(f"{script} {shlex.join(words[1:])}".rstrip(), lenders=lenders)


def as_typed(script: str) -> str:
    path = Path(shown(os.path.abspath(script)))
    return path.name if path.is_absolute() else path.as_posix()
