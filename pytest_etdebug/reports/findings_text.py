"""Findings and snapshot changes as plain text."""

import functools
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_etdebug._util.wording import abridged, sentence
from pytest_etdebug.data.results import Finding
from pytest_etdebug.reports.data import CauseData
from pytest_etdebug.reports.escaping import one_line
from pytest_etdebug.reports.escaping import printable as printable

_EXAMPLES = 3
_OPERATORS = 5
_DETAIL_LINES = 24
_CHANGES = 20


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "-"
    return f"{min(max(round(share * 100), share > 0), 99 if share < 1 else 100):d}%"


def causes_text(causes: Sequence[CauseData], *, everything: bool, width: int = 100) -> str:
    return printable("\n\n".join("\n".join(_cause_lines(cause, everything, width)) for cause in causes))


def notes_text(findings: Sequence[Finding], *, everything: bool, width: int = 100) -> str:
    """Known defects and notes, which have no cause to be grouped by."""
    by_rule = defaultdict(list)
    for finding in findings:
        text = f"{finding.rule} ({finding.severity}): {finding.message}"
        by_rule[finding.rule].append("\n".join(_wrapped(text, width, "")))
    blocks = (abridged(texts, _EXAMPLES, f"{rule} finding", everything=everything) for rule, texts in by_rule.items())
    return printable("\n".join(text for block in blocks for text in block))


def _cause_lines(cause: CauseData, everything: bool, width: int) -> Iterator[str]:
    first = functools.partial(abridged, everything=everything)
    label = cause["rule"] + " (accepted)" * cause["accepted"]
    example, *others = cause["examples"]
    if len(cause["operators"]) > 1:
        yield from _wrapped(f"{label}: {cause['summary']} (right handle → actual handle):", width, "")
        yield from (f"    {line}" for line in first(cause["operators"], _OPERATORS, "operator"))
        yield from _wrapped(f"For example, {sentence(example)}", width)
    else:
        yield from _wrapped(f"{label}: {sentence(example)}", width, "")
    for line in first(others, _EXAMPLES - 1, "finding") if everything or not cause["origin"] else ():
        yield from _wrapped(line if line.startswith("...") else f"Also, {sentence(line)}", width)
    if cause["origin"]:
        yield f"  origin: {cause['origin']}"
    yield from (f"  {line}" for line in first(cause["excerpt"].splitlines(), _DETAIL_LINES, "line"))
    yield from _wrapped(cause["remedy"], width)
    if cause["script"]:
        yield f"  {cause['script']}"


def _wrapped(text: str, width: int, indent: str = "  ") -> list[str]:
    """Lines after the first are quoted output, and stay as they are."""
    head, *rest = text.splitlines() or [""]
    options = {
        "initial_indent": indent,
        "subsequent_indent": "  ",
        "break_long_words": False,
        "break_on_hyphens": False,
    }
    lines = textwrap.wrap(head, width, **options)  # type: ignore[arg-type]
    return [*lines, *(f"  {line.strip()}" for line in rest)]


def changes_text(changes: Sequence[str], *, everything: bool, how_to_see_all: str) -> str:
    lines = abridged(changes, _CHANGES, "change", everything=everything, hint=how_to_see_all)
    return "\n".join(one_line(f"  {line}") for line in lines)
