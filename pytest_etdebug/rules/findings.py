"""Declaring a check, and making its findings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pytest_etdebug._util.wording import sentence
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import Evidence, Finding, Missing, Severity

FIRST_OF_INSTRUCTION = Node("the first operator of the finding's instruction")

Outcomes = Iterable[Finding | Missing]
"""A ``Missing`` says that a part could not be checked."""


@dataclass(frozen=True)
class Check:
    rules: tuple[str, ...]
    function: Callable[..., Outcomes]


def checks(*rules: str) -> Callable[[Callable[..., Outcomes]], Check]:
    """The function's parameters name what it needs of ``needs.Needs``. One with a default may be missing."""
    return lambda function: Check(rules, function)


def finding(
    rule: str,
    problem: str,
    remedy: str = "",
    *,
    severity: Severity = "error",
    instruction: int | None = None,
    handle: int | None = None,
    detail: str = "",
    source: Node | None = FIRST_OF_INSTRUCTION,
    **evidence: Any,
) -> Finding:
    source = None if instruction is None and source is FIRST_OF_INSTRUCTION else source
    details = Evidence(problem, remedy, source, **evidence)
    message = _worded(problem, remedy)
    return Finding(rule, severity, message, instruction=instruction, handle=handle, detail=detail, evidence=details)


def note(rule: str, problem: str, instruction: int | None = None) -> Finding:
    return finding(rule, problem, severity="note", instruction=instruction)


def prefixed(found: Finding, words: str) -> Finding:
    evidence = replace(found.evidence, problem=words + found.evidence.problem)
    return replace(found, message=words + found.message, evidence=evidence)


def with_remedy(found: Finding, remedy: str) -> Finding:
    old, new = (_worded(found.evidence.problem, text) for text in (found.evidence.remedy, remedy))
    return replace(found, message=found.message.replace(old, new), evidence=replace(found.evidence, remedy=remedy))


def _worded(problem: str, remedy: str) -> str:
    return f"{sentence(problem)} {remedy}".rstrip()
