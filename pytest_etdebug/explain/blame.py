"""Gives findings their origin, from the steps of a watched lowering."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_etdebug._util.wording import columns
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.results import Finding
from pytest_etdebug.data.trace import Step, Trace
from pytest_etdebug.rules.alignment import Alignment, Fault
from pytest_etdebug.rules.handles import align

_TRACEABLE_RULES = frozenset({"missing-handle", "dangling-handle", "wrong-node", "foreign-handle", "value"})
_VERBS = {"missing-handle": "dropped", "dangling-handle": "invented", "wrong-node": "misplaced"}
_CONTEXT = 2


@dataclass(frozen=True)
class Damage:
    fault: Fault
    step: Step
    preprocess: Step | None
    """The backend's ``preprocess`` that it happened in."""


def damages(trace: Trace) -> list[Damage]:
    """What each step broke, in order, charged to the innermost step that shows it."""
    return [damage for step in trace.steps for damage in _damages(step, None)]


def losses(found: Sequence[Damage]) -> dict[str, dict[str, int]]:
    """For each guilty step, how many handles it dropped, invented and misplaced."""
    counts: dict[str, Counter[str]] = {}
    for damage in found:
        counts.setdefault(damage.step.origin, Counter())[_VERBS[damage.fault.rule]] += 1
    return {origin: dict(count) for origin, count in counts.items()}


def is_traceable(finding: Finding) -> bool:
    return finding.rule in _TRACEABLE_RULES and finding.severity == "error"


def with_origins(
    findings: Sequence[Finding], methods: Sequence[Method], trace: Trace, found: Sequence[Damage]
) -> list[Finding]:
    result = list(findings)
    for method in methods:
        alignment = align(method)
        faults = {fault.node.name: fault for fault in alignment.faults()}
        own = [damage for damage in found if _belongs(damage.step.before, method.name, trace)]
        for position, finding in enumerate(findings):
            if finding.method != method.name or not is_traceable(finding):
                continue
            if finding._delegate_id is not None:
                finding = _blame_map(finding, method, own, trace)
            elif fault := faults.get(finding._node or ""):
                finding = _blame(finding, _culprit(fault, [damage for damage in own if damage.preprocess is None]))
            elif finding._node and finding._node not in alignment.exact:
                finding = _blame(finding, _only_rewrite(alignment.after.by_name[finding._node], method.name, trace))
            if finding.origin is None:
                reason = trace.unavailable or "no pass or stage of the lowering shows this damage"
                finding = replace(finding, detail=f"origin: not known; {reason}\n{finding.detail}".rstrip())
            result[position] = finding
    return result


def _damages(step: Step, preprocess: Step | None) -> list[Damage]:
    preprocess = step if step.kind == "preprocess" else preprocess
    inner = [damage for child in step.children for damage in _damages(child, preprocess)]
    own = list(_new_faults(step.before, step.after))
    if step.kind == "pass" and not own:
        return []  # whatever its helpers broke, it mended
    if inner and step.kind == "stage":
        # A stage sees its passes' damage in sum, and in other shapes, so it takes only clearly separate faults.
        own = [fault for fault in own if not any(_related(fault, damage.fault) for damage in inner)]
    else:
        own = [fault for fault in own if not any(_same(fault, damage.fault) for damage in inner)]
    return [*inner, *(Damage(fault, step, preprocess) for fault in own)]


def _new_faults(before: Graph, after: Graph) -> Iterator[Fault]:
    if not before.by_handle or before.outline == after.outline:
        return
    lacking = Counter(node.family for node in after.operators if not node.handle)
    lacking.subtract(node.family for node in before.operators if not node.handle)
    for fault in Alignment(before, after).faults():
        if fault.node.family == "copy" and not fault.node.handle:
            continue  # the write-back of a buffer
        if fault.rule == "missing-handle":
            had_one = bool(fault.stands_for.handle) if fault.stands_for else lacking[fault.node.family] > 0
            if not had_one:
                continue
        yield fault


def _right_handle(fault: Fault) -> int | None:
    return fault.stands_for.handle if fault.stands_for else None


def _same(one: Fault, other: Fault) -> bool:
    if one.rule != other.rule or (one.node.handle or None) != (other.node.handle or None):
        return False
    if _right_handle(one) and _right_handle(other):
        return _right_handle(one) == _right_handle(other)
    return one.rule != "missing-handle" or one.node.family == other.node.family


def _related(one: Fault, other: Fault) -> bool:
    return _same(one, other) or (_right_handle(one) is not None and _right_handle(one) == _right_handle(other))


def _belongs(graph: Graph, method: str, trace: Trace) -> bool:
    return len(trace.edge_graphs) == 1 or bool(graph.origins & trace.edge_graphs[method].origins)


def _culprit(fault: Fault, found: Sequence[Damage]) -> Damage | None:
    """Damage can repeat only after it was mended, so among certain matches the last is the one that stuck."""
    matches = [damage for damage in found if _same(fault, damage.fault)]
    certain = [d for d in matches if _right_handle(fault) and _right_handle(d.fault) == _right_handle(fault)]
    if certain:
        return certain[-1]
    if len({damage.step.origin for damage in matches}) > 1:
        matches = [damage for damage in matches if damage.fault.node.label == fault.node.label]
    return matches[0] if len({damage.step.origin for damage in matches}) == 1 else None


def _only_rewrite(node: Node, method: str, trace: Trace) -> Damage | None:
    """For a wrong value of a rewritten node: the pass that put it under its handle, if only one did."""

    def alike(graph: Graph) -> list[Node]:
        return [
            n for n in graph.by_handle.get(node.handle or 0, ()) if (n.family, n.params) == (node.family, node.params)
        ]

    steps = [
        step
        for step in _walk(trace.steps, into_preprocess=False)
        if step.kind == "pass"
        and len(alike(step.after)) > len(alike(step.before))
        and _belongs(step.before, method, trace)
    ]
    if len({step.origin for step in steps}) != 1:
        return None
    return Damage(Fault("wrong-node", alike(steps[0].after)[0], None), steps[0], None)


def _blame(finding: Finding, damage: Damage | None) -> Finding:
    if damage is None:
        return finding
    return replace(finding, origin=damage.step.origin, detail=_excerpt(damage))


def _blame_map(finding: Finding, method: Method, found: Sequence[Damage], trace: Trace) -> Finding:
    """A delegate's map is made by its ``preprocess``, unless a pass inside handed that the wrong handle."""
    partition = set(method.record.maps.handles.get(finding.instruction or 0, ()))
    backend = method.record.maps.delegates[finding.instruction or 0].backend

    def made_it(step: Step | None) -> bool:
        return step is not None and step.name == f"{backend}.preprocess" and set(step.before.by_handle) == partition

    inside = [d for d in found if made_it(d.preprocess) and d.fault.node.handle == finding.handle]
    if inside:
        return _blame(finding, inside[-1])
    if finding.rule == "value" and "misattribution" not in finding.message:
        return finding
    step = next((step for step in _walk(trace.steps) if made_it(step)), None)
    return replace(finding, origin=step.origin) if step else finding


def _walk(steps: Sequence[Step], *, into_preprocess: bool = True) -> Iterator[Step]:
    for step in steps:
        yield step
        if into_preprocess or step.kind != "preprocess":
            yield from _walk(step.children, into_preprocess=into_preprocess)


def _excerpt(damage: Damage) -> str:
    fault, step = damage.fault, damage.step
    twins = Alignment(step.before, step.after).twins
    neighbours = (*step.after.operands[fault.node.name], *step.after.users[fault.node.name])
    centre = fault.stands_for or next((twins[n.name] for n in neighbours if n.name in twins), None)
    kept = {(twin.name, name) for name, twin in twins.items() if twin.handle == step.after.by_name[name].handle}
    before = _rows(step.before, centre, {old for old, _ in kept}, "-")
    after = _rows(step.after, fault.node, {new for _, new in kept}, "+")
    lines = columns([*before, *after])
    return "\n".join([f"before {step.name}:", *lines[: len(before)], "after:", *lines[len(before) :]])


def _rows(graph: Graph, centre: Node | None, unchanged: set[str], mark: str) -> list[list[str]]:
    position = graph.operators.index(centre) if centre in graph.operators else 0
    return [
        [
            f"{' ' if node.name in unchanged else mark} handle={node.handle}",
            f"from_node={node.source or None}",
            f"{Path(line.file).name}:{line.line}" if (line := node.source_line) else "",
            node.code,
        ]
        for node in graph.operators[max(position - _CONTEXT, 0) : position + _CONTEXT + 1]
    ]
