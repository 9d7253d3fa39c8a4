"""Groups findings by what caused them, so that one bug is told once."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_etdebug._util.wording import plural
from pytest_etdebug.data import facts
from pytest_etdebug.data.results import Cause, Finding

_LOST = "missing-handle"
_MOST_TELLING_FIRST = (_LOST, "foreign-handle", "wrong-node", "dangling-handle", "value")


def causes_of(findings: Iterable[Finding]) -> tuple[Cause, ...]:
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: finding.evidence.follows_from_others):
        key: object = finding.accepted, finding.origin or (finding.rule, finding.evidence.remedy)
        if finding.evidence.follows_from_others:  # such as that no event resolves, once no kernel has a handle
            reasons = (k for k, own in groups.items() if (own[0].rule, own[0].accepted) == (_LOST, finding.accepted))
            key = next(reasons, key)
        groups[key].append(finding)
    return tuple(sorted(map(_cause, groups.values()), key=lambda cause: (cause.lead.accepted, not cause.lead.origin)))


def _cause(findings: list[Finding]) -> Cause:
    if findings[0].origin is None:
        return Cause(tuple(findings), findings[0].evidence.problem, ())
    blamed = [finding for finding in findings if finding.origin]
    lead = min(blamed, key=lambda f: (_MOST_TELLING_FIRST.index(f.rule), not f.evidence.source, not f.detail))
    deeds: dict[str, dict[object, str]] = defaultdict(dict)
    seen = set()
    for finding in sorted(blamed, key=lambda f: f.rule == "value"):
        evidence = finding.evidence
        operator = (
            finding.method,
            evidence.source.ancestor if evidence.source else evidence.node or evidence.delegate_id,
        )
        if operator not in seen:
            seen.add(operator)
            deeds[_deed(finding)][operator] = _line(finding)
    what = " and ".join(deed.format(plural(len(lines), "operator")) for deed, lines in deeds.items())
    others = (finding for finding in findings if finding is not lead)
    operators = tuple(line for lines in deeds.values() for line in lines.values())
    return Cause((lead, *others), f"{lead.culprit} {what}", operators)


def _deed(finding: Finding) -> str:
    if finding.rule == "missing-handle":
        return "left {} without a handle"
    changed_value = finding.rule == "value" and finding.evidence.fact != facts.WrongValue(misattributed=True)
    return "changed the result of {}" if changed_value else "gave {} a wrong handle"


def _line(finding: Finding) -> str:
    """``linear: 1 → 13`` is the handle that it ought to have, and the one that it has."""
    evidence = finding.evidence
    source, now = evidence.source, "none" if finding.rule == "missing-handle" else finding.handle
    method = "" if finding.method == "forward" else f"{finding.method}: "
    if source is None:
        name = (
            f"id {evidence.delegate_id!r}" if evidence.node is None else f"new node {evidence.node.rpartition('/')[2]}"
        )
        return f"{method}{name}: {now}"
    change = f"{source.label}: {source.handle}" + ("" if now == source.handle or now is None else f" → {now}")
    line, module = source.principal.source_line, source.principal.module
    if line is None or line.is_torchs:
        return f"{method}module {module}, {change}" if module else method + change
    return f"{method}{change} ({f'module {module}, ' if module else ''}{line})"
