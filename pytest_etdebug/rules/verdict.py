"""Applies every rule to a Capture."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import Capture, Method
from pytest_etdebug.data.results import Coverage, Finding
from pytest_etdebug.rules.delegates import check_delegates
from pytest_etdebug.rules.dump import check_dump
from pytest_etdebug.rules.findings import finding
from pytest_etdebug.rules.handles import align, check_graphs, check_handles
from pytest_etdebug.rules.round_trip import check_round_trip
from pytest_etdebug.rules.values import ValueCheck
from pytest_etdebug.rules.views import check_views

_ORDER = {"error": 0, "known": 1, "note": 2}


def judge(capture: Capture) -> tuple[list[Finding], Coverage]:
    findings = list(_case_findings(capture))
    executed = resolved = operators = reachable = proven = 0
    for method in capture.methods:
        alignment = align(method)
        values = ValueCheck(method, alignment)
        if method.runtime_error:
            findings.append(finding(method, "runtime", method.runtime_error, _allowable=False))
        findings += [
            *check_round_trip(method),
            *check_dump(method),
            *check_handles(method, alignment),
            *check_delegates(method),
            *check_views(method),
            *values.findings(),
        ]

        ran = _executed(method)
        executed += len(ran)
        inspection = method.from_file or method.rekeyed or method.from_object
        resolved += len(ran & {event.instruction for event in (inspection.events if inspection else ()) if event.ops})
        handles = {node.handle for node in method.record.graph.operators}
        operators += len(handles)
        reachable += len(handles & {handle for entry in method.record.maps.handles.values() for handle in entry})
        proven += len(handles & values.proven_handles)
    return findings, Coverage(_share(resolved, executed), _share(reachable, operators), _share(proven, operators))


def judge_passes(capture: Capture) -> tuple[list[Finding], Coverage]:
    """For a capture of passes alone, which has two graphs and no events."""
    findings: list[Finding] = []
    operators = kept = proven = 0
    for method in capture.methods:
        alignment = align(method)
        values = ValueCheck(method, alignment)
        findings += [*check_graphs(method, alignment), *values.findings()]
        handles = {node.handle for node in method.record.graph.operators}
        operators += len(handles)
        kept += len(handles & alignment.carried)
        proven += len(handles & values.proven_handles)
    if all(method.record.graph.outline == method.record.latest_graph.outline for method in capture.methods):
        message = "the passes changed no operator of this model, so it says little about them."
        findings.append(Finding("resolution", "note", message))
    return findings, Coverage(None, _share(kept, operators), _share(proven, operators))


def with_allowances(findings: Iterable[Finding], allow: Collection[str]) -> list[Finding]:
    """Most serious first. A finding that means nothing was checked stays an error, whatever is allowed."""
    adjusted = [replace(f, severity="note") if f.rule in allow and f._allowable else f for f in findings]
    return sorted(adjusted, key=lambda finding: _ORDER[finding.severity])


def failing(findings: Iterable[Finding], *, strict: bool) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error" or (strict and finding.severity == "known")]


def unapplied_rules(capture: Capture) -> dict[str, str]:
    """For a loaded record: the rules that its files don't allow, with the reason."""
    found = {} if capture.live else {"round-trip": "it needs the live ETRecord"}
    if any(method.synthetic for method in capture.methods):
        found |= dict.fromkeys(("unmapped-id", "silent-id"), "it needs a dump")
        found["wrong-node, against the kernels that ran"] = "it needs a dump"
    if reasons := [method.values.skipped for method in capture.methods if method.values.skipped]:
        found["value"] = some(reasons)
    return found | {"runtime": "nothing is executed"}


def _case_findings(capture: Capture) -> Iterator[Finding]:
    if capture.refusal:
        yield Finding("runtime", "error", capture.refusal, _allowable=False)
    if capture.round_trip_error:
        yield Finding("round-trip", "error", capture.round_trip_error)
    if any(method.synthetic for method in capture.methods):
        yield Finding("runtime", "note", "nothing was executed: the events are synthetic, one per instruction and id.")


def _executed(method: Method) -> set[int]:
    events = method.logged or ()
    if method.program is not None:
        return {event.instruction for event in events} & {i.index for i in method.program.operators}
    mapped = method.record.maps.handles
    return {e.instruction for e in events if e.instruction in mapped or e.kernel not in (None, "copy")}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
