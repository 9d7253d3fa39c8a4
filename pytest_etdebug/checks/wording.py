"""Small pieces of messages that several rules share."""

from collections.abc import Iterable, Sequence
from typing import Any

from pytest_etdebug.values.capture import Method
from pytest_etdebug.values.results import Finding, Severity
from pytest_etdebug.values.rules import DEFECTS


def finding(
    method: Method, rule: str, message: str, remedy: str = "", *, severity: Severity = "error", **where: Any
) -> Finding:
    prefix = "" if method.name == "forward" else f"{method.name}: "
    return Finding(rule, severity, f"{prefix}{message}. {remedy}".rstrip(), method=method.name, **where)


def known(method: Method, defect: str, observed: str = "", **where: Any) -> Finding:
    summary = DEFECTS[defect].summary.removesuffix(".")
    message = f"{summary}: {observed}" if observed else summary
    return finding(method, defect, message, DEFECTS[defect].remedy, severity="known", **where)


def some(items: Iterable[object], limit: int = 6) -> str:
    texts = list(dict.fromkeys(str(item) for item in items))
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(row[i]) for row in rows) for i in range(len(rows[0]))]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
