"""Applies every rule to a Capture, and lets the known defects claim what they predict."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Capture, Method
from pytest_etdebug.data.results import Coverage, Finding
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.defects.registry import DEFECTS
from pytest_etdebug.rules.coverage import coverage_of
from pytest_etdebug.rules.findings import finding, known
from pytest_etdebug.rules.handles import align
from pytest_etdebug.rules.registry import CHECKS


def judge(capture: Capture) -> tuple[list[Finding], Coverage]:
    aligned = [(method, align(method)) for method in capture.methods]
    findings = list(_of_the_whole(capture))
    for method, alignment in aligned:
        findings += _with_known_defects(method, (found for check in CHECKS for found in check(method, alignment)))
    return findings, coverage_of(aligned)


def unapplied_rules(capture: Capture) -> dict[str, str]:
    """For a loaded record: the rules that its files don't allow, with the reason."""
    found = {} if capture.live else dict.fromkeys(("round-trip", "numeric-gap"), "it needs the live ETRecord")
    without_dump = [method for method in capture.methods if method.synthetic]
    which = "" if len(without_dump) == len(capture.methods) else f" of {some(m.name for m in without_dump)}"
    if without_dump:
        found |= dict.fromkeys(("unmapped-id", "silent-id"), f"it needs a dump{which}")
    if any(method.plan is None for method in without_dump):
        found["missing-handle and wrong-node, for the kernels"] = f"they need --pte, or a dump{which}"
    if reasons := [method.values.skipped for method in capture.methods if method.values.skipped]:
        found["value"] = some(reasons)
    return found | {"runtime": "nothing is executed"}


def _with_known_defects(method: Method, findings: Iterable[Finding]) -> list[Finding]:
    spoiled = _spoiled_rows(method)
    kept, excused = [], defaultdict(list)
    for found in findings:
        defect, place = _excuse(method, found, spoiled) if found.severity == "error" else (None, "")
        if defect is None:
            kept.append(found)
        else:
            excused[defect].append((place, found.instruction))
    met = {found.rule for found in kept}
    return kept + [
        known(method, defect, some(filter(None, (place for place, _ in places)), 3), places[0][1])
        for defect, places in excused.items()
        if defect.id not in met
    ]


def _spoiled_rows(method: Method) -> dict[DueRow, Defect]:
    tables = [inspection.gap.due for inspection in method.paths.values() if inspection.gap]
    maps = method.record.maps
    return {row: defect for due in tables for defect in DEFECTS.values() for row in defect.spoiled_rows(due, maps)}


def _excuse(method: Method, found: Finding, spoiled: dict[DueRow, Defect]) -> tuple[Defect | None, str]:
    fact, source = found.evidence.fact, found.evidence.source
    if isinstance(fact, facts.WrongGapRow) and fact.due in spoiled:
        return spoiled[fact.due], source.label if source else ""
    for defect in DEFECTS.values():
        if (place := defect.excuses(method, found)) is not None:
            return defect, place
    return None, ""


def _of_the_whole(capture: Capture) -> Iterator[Finding]:
    methods = capture.methods
    if capture.refusal:
        yield finding(None, "runtime", capture.refusal, nothing_checked=True)
    if capture.round_trip_error:
        yield finding(None, "round-trip", capture.round_trip_error, _likely_remedy(capture.round_trip_error, methods))
    if capture.record_lost_in:
        problem = f"the program carries no ETRecord: it was asked for, and lost in {capture.record_lost_in}"
        yield finding(None, "round-trip", problem, "Use the manager that transform or to_backend returns.")
    if capture.not_run_because:
        yield finding(None, "runtime", f"only the lowering was checked: {capture.not_run_because}", severity="note")
    elif any(method.synthetic for method in methods):
        problem = "nothing was executed: the events are synthetic, one per instruction and id"
        yield finding(None, "runtime", problem, severity="note")
    if methods and all(m.passes_only and m.record.graph.outline == m.record.latest_graph.outline for m in methods):
        problem = "the passes changed no operator of this model, so it says little about them"
        yield finding(None, "resolution", problem, severity="note")


def _likely_remedy(error: str, methods: Iterable[Method]) -> str:
    if "output node Argument(as_float" in error:
        return "A Python float among the model's outputs does this; return a tensor in its place."
    if "torch.SymFloat" in error:
        return "A float that is computed from a dynamic size does this; compute it with tensors."
    nodes = [node for method in methods for graph in method.record.graphs.values() for node in graph.nodes]
    if any(re.search(r"[,;()\[\]]", path) for node in nodes for path, _ in node.modules):
        return "A comma, a semicolon or a bracket in a module's name does this; rename the module."
    if any(node.kind == "constant" and node.in_body for node in nodes):
        return "A constant inside a control-flow body does this; pass it in as a tensor operand."
    return ""
