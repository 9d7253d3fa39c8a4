"""Making findings."""

from dataclasses import replace
from typing import Any

from pytest_etdebug._util.wording import sentence
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import Evidence, Finding, Severity
from pytest_etdebug.defects.base import Defect


def worded(problem: str, remedy: str) -> str:
    return f"{sentence(problem)} {remedy}".rstrip()


def finding(
    method: Method | None,
    rule: str,
    problem: str,
    remedy: str = "",
    *,
    severity: Severity = "error",
    instruction: int | None = None,
    handle: int | None = None,
    detail: str = "",
    **evidence: Any,
) -> Finding:
    """The operator concerned is the instruction's first, unless ``source=`` names another."""
    if method and method.name != "forward":
        problem = f"{method.name}: {problem}"
    if method and "source" not in evidence:
        evidence["source"] = _first_operator(method, instruction)
    return Finding(
        rule,
        severity,
        worded(problem, remedy),
        method=method.name if method else None,
        instruction=instruction,
        handle=handle,
        detail=detail,
        evidence=Evidence(problem, remedy, **evidence),
    )


def known(method: Method, defect: Defect, observed: str = "", instruction: int | None = None) -> Finding:
    summary = defect.summary.removesuffix(".")
    problem = f"{summary}: {observed}" if observed else summary
    return finding(method, defect.id, problem, defect.remedy, severity="known", instruction=instruction, source=None)


def with_remedy(found: Finding, remedy: str) -> Finding:
    old, new = (worded(found.evidence.problem, text) for text in (found.evidence.remedy, remedy))
    return replace(found, message=found.message.replace(old, new), evidence=replace(found.evidence, remedy=remedy))


def _first_operator(method: Method, instruction: int | None) -> Node | None:
    handles = () if instruction is None else method.record.maps.handles.get(instruction, ())
    return method.record.graph.named(handles[0]) if handles else None
