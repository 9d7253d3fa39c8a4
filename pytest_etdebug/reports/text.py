"""Findings and snapshot changes as plain text."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from pytest_etdebug.data.results import Finding

_PER_RULE = 3
_DETAIL_LINES = 24
_CHANGES = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Names come from users' models and files, and must not reach a terminal as commands."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "-"
    return f"{min(max(round(share * 100), share > 0), 99 if share < 1 else 100):d}%"


def findings_text(findings: Sequence[Finding], *, everything: bool, how_to_see_all: str, width: int = 100) -> str:
    blocks, counts = [], Counter[str]()
    for finding in findings:
        counts[finding.rule] += 1
        if not everything and counts[finding.rule] > _PER_RULE:
            continue
        label = finding.rule if finding.severity == "error" else f"{finding.rule} ({finding.severity})"
        first, *rest = f"{label}: {finding.message}".splitlines()
        lines = textwrap.wrap(first, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
        lines += [f"  {line.strip()}" for line in rest]
        if finding.origin:
            lines.append(f"  origin: {finding.origin}")
        detail = finding.detail.splitlines()
        if not everything and len(detail) > _DETAIL_LINES:
            detail[_DETAIL_LINES:] = [f"... {len(detail) - _DETAIL_LINES} more lines; {how_to_see_all}"]
        blocks.append("\n".join([*lines, *(f"  {line}" for line in detail)]))
    hidden = [f"{count - _PER_RULE} more {rule}" for rule, count in counts.items() if count > _PER_RULE]
    if hidden and not everything:
        blocks.append(f"... and {', '.join(hidden)}; {how_to_see_all}")
    return printable("\n\n".join(blocks))


def changes_text(changes: Sequence[str], *, everything: bool, how_to_see_all: str) -> str:
    lines = list(changes if everything else changes[:_CHANGES])
    if len(lines) < len(changes):
        lines.append(f"... and {len(changes) - len(lines)} more changes; {how_to_see_all}")
    return printable("\n".join(f"  {line}" for line in lines))
