"""The baseline as YAML. docs/baseline.md specifies the format."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import filelock
import yaml
from pydantic import Field

from pytest_etdebug._util import yaml_files
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.quiet import fewer_collections
from pytest_etdebug._util.validation import Section, checked_by, validated
from pytest_etdebug._util.wording import abridged, plural
from pytest_etdebug.policy import comments
from pytest_etdebug.policy.baseline import Baseline, Entries, Entry, Outcome
from pytest_etdebug.rules.registry import rule_ids

FORMAT = 1
MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
_HEADING = "# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.\n"
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_MENDED_SHOWN = 10
_Rule = Annotated[str, checked_by(lambda rule: min(rule_ids([rule])))]
_Operators = dict[str, Annotated[int, Field(ge=0, le=MAX_VALUES)]]


class _File(Section):
    format: int
    # Someone who deletes a test's last line by hand leaves a key without a value.
    accepted: dict[str, dict[_Rule, dict[str, _Operators | None] | None] | None] = {}  # noqa: RUF012


def read(path: Path, *, updating: bool) -> Baseline:
    if not path.exists():
        if updating:
            return {}
        raise ETDebugError(f"the baseline {shown(path)} does not exist; --etdebug-baseline-update creates it")
    return _parsed(_text(path), path)


def _text(path: Path) -> str:
    return yaml_files.decode(yaml_files.read_bytes(path, MAX_BYTES), path)


@functools.lru_cache(maxsize=1)  # a run reads it again at its end
@fewer_collections()
def _parsed(text: str, path: Path) -> Baseline:
    documents = yaml_files.parse(text, path, MAX_VALUES)
    if len(documents) != 1:
        cause = "the baseline has several documents" if documents else "the baseline is empty; restore it, or delete it"
        raise yaml_files.YAMLError(path, 1, cause)
    [document] = documents
    if isinstance(document, yaml_files.Table) and document.get("format") not in (None, FORMAT, str(FORMAT)):
        cause = f"the baseline has format {document['format']}, and this version reads {FORMAT}; upgrade pytest-etdebug"
        raise yaml_files.YAMLError(path, document.lines["format"], cause)
    baseline: Baseline = defaultdict(Counter)
    for origin, rules in validated(_File, document, path).accepted.items():
        for rule, tests in (rules or {}).items():
            for test, operators in (tests or {}).items():
                baseline[test].update({Entry(origin, rule, name): count for name, count in (operators or {}).items()})
    return {test: +entries for test, entries in baseline.items() if +entries}


@fewer_collections()
def render(baseline: Baseline) -> str:
    accepted: dict[str, Any] = {}
    for test, entries in baseline.items():
        for (origin, rule, operator), count in entries.items():
            accepted.setdefault(origin, {}).setdefault(rule, {}).setdefault(test, {})[operator] = count
    body = yaml.dump({"accepted": accepted}, Dumper=_DUMPER, allow_unicode=True, width=2**20)
    return f"{_HEADING}format: {FORMAT}\n{body}"


def settle(path: Path, outcome: Outcome, *, updating: bool, everything: bool) -> list[str]:
    """Writes the file if it is to be updated, and gives the lines of the summary."""
    with _locked(path) if updating else contextlib.nullcontext():
        stored = read(path, updating=updating)  # afresh, since another run may have written it meanwhile
        new = outcome.updated(stored) if updating else stored
        if is_written := new != stored or not path.exists():
            write_atomically(path, _with_its_comments(render(new), path))
    if not updating and (excess := _lines(outcome.overdrawn(stored))):
        raise ETDebugError("\n  ".join([f"the baseline {shown(path)} does not accept", *excess]))
    verb = "removed" if updating else "mended"
    mended = [f"{verb}: {line}" for line in _lines(outcome.mended(stored).items())]
    lines = abridged(mended, _MENDED_SHOWN, "line", everything=everything)
    if mended and not updating:
        lines.append("--etdebug-baseline-update removes the mended ones")
    if is_written:
        lines.append(
            f"written, with {plural(sum(e.total() for e in new.values()), 'finding')} of {plural(len(new), 'test')}"
        )
    accepted = sum(met.accepted.total() for met in outcome.met)
    return [f"baseline {shown(path)}: {plural(accepted, 'finding')} accepted", *(f"  {line}" for line in lines)]


def _lines(by_test: Iterable[tuple[str, Entries]]) -> list[str]:
    return [
        f"{test}: {count} × {rule} of {operator} ({origin})".replace("\n", "\\n")
        for test, entries in sorted(by_test)
        for (origin, rule, operator), count in sorted(entries.items())
    ]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = Path(f"{path.resolve()}.lock")
    try:
        with filelock.FileLock(lock):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # a process that waits for the lock notices, and makes a new file
                    lock.unlink()
    except OSError as error:
        raise ETDebugError(f"can't write {shown(path)}: {error.strerror}") from error


def _with_its_comments(new: str, path: Path) -> str:
    old = _text(path).replace(_HEADING, "", 1) if path.exists() else ""
    if not comments.has_comments(old):
        return new
    [new_keys], [old_keys] = (yaml_files.parse(text, path, MAX_VALUES) for text in (new, old))
    return comments.with_comments(new, new_keys, old, old_keys)
