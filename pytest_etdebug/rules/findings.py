"""Making findings."""

from typing import Any

from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.results import Finding, Severity
from pytest_etdebug.data.rules import DEFECTS


def finding(
    method: Method, rule: str, message: str, remedy: str = "", *, severity: Severity = "error", **where: Any
) -> Finding:
    prefix = "" if method.name == "forward" else f"{method.name}: "
    stop = "" if message.endswith(".") or "\n" in message else "."  # quoted output ends as it ends
    return Finding(rule, severity, f"{prefix}{message}{stop} {remedy}".rstrip(), method=method.name, **where)


def known(method: Method, defect: str, observed: str = "", **where: Any) -> Finding:
    summary = DEFECTS[defect].summary.removesuffix(".")
    message = f"{summary}: {observed}" if observed else summary
    return finding(method, defect, message, DEFECTS[defect].remedy, severity="known", **where)
