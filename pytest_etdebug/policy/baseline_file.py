"""The baseline as YAML. docs/baseline.md specifies the format."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from pytest_etdebug._util import yaml_files
from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug._util.validation import Section, checked_by, validated
from pytest_etdebug._util.wording import plural
from pytest_etdebug.policy.baseline import Baseline, Entry, Outcome
from pytest_etdebug.rules.registry import rule_ids

FORMAT = 1
MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
_HEADING = "# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.\n"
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
    documents = yaml_files.read(path, MAX_BYTES, MAX_VALUES)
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


def render(baseline: Baseline) -> str:
    accepted: dict[str, Any] = {}
    for test, entries in baseline.items():
        for (origin, rule, operator), count in entries.items():
            accepted.setdefault(origin, {}).setdefault(rule, {}).setdefault(test, {})[operator] = count
    body = yaml.safe_dump({"accepted": accepted}, allow_unicode=True, width=2**20)
    return f"{_HEADING}format: {FORMAT}\n{body}"


def settle(path: Path, outcome: Outcome, *, updating: bool, everything: bool) -> Iterator[str]:
    """Writes the file if it is to be updated, and gives the lines of the summary."""
    stored = read(path, updating=updating)  # afresh, since another run may have written it meanwhile
    accepted = sum(entries.total() for entries in outcome.accepted.values())
    yield f"baseline {shown(path)}: {plural(accepted, 'finding')} accepted"
    mended = [
        f"  {'removed' if updating else 'mended'}: {test}: {count} × {rule} of {operator} ({origin})"
        for test, entries in sorted(outcome.mended(stored).items())
        for (origin, rule, operator), count in sorted(entries.items())
    ]
    yield from mended if everything else mended[:_MENDED_SHOWN]
    if len(mended) > _MENDED_SHOWN and not everything:
        yield f"  ... and {len(mended) - _MENDED_SHOWN} more; -v shows all"
    if not updating:
        if mended:
            yield "  --etdebug-baseline-update removes the mended ones"
    elif (new := outcome.updated(stored)) != stored or not path.exists():
        write_atomically(path, render(new))
        yield f"  written, with {plural(sum(e.total() for e in new.values()), 'finding')} of {plural(len(new), 'test')}"
