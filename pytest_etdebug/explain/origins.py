"""Finds each finding's origin in what was observed, and lowers again only where that is not enough."""

from collections.abc import Sequence

from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.data.results import Finding
from pytest_etdebug.explain import blame
from pytest_etdebug.explain.damage import damages, losses
from pytest_etdebug.policy.policy import Policy


def with_origins(
    findings: Sequence[Finding], lowered: Lowered, capture: Capture, policy: Policy, *, list_passes: bool
) -> tuple[list[Finding], dict[str, dict[str, int]]]:
    """Also what each step lost, if there is a finding to explain or that list is wanted."""
    if lowered.files is not None or not (list_passes or any(map(blame.is_traceable, findings))):
        return list(findings), {}
    trace, found = lowered.trace, damages(lowered.trace)
    culprits = blame.culprits(findings, capture.methods, trace, found)

    # A stage is blamed for whatever ran in it unobserved. A finding without a node has nothing to be traced by.
    still_open = {
        position
        for position, finding in enumerate(findings)
        if blame.is_traceable(finding)
        and policy.needs_origin(finding)
        and (culprits[position].step.kind == "stage" if position in culprits else finding.evidence.node is not None)
    }
    if still_open and lowered.lower_again:
        trace = lowered.lower_again()
        if trace.unavailable is None:
            found = damages(trace)
            closer = blame.culprits(findings, capture.methods, trace, found)
            culprits |= {position: closer[position] for position in still_open & closer.keys()}
    return [blame.with_origin(f, culprits.get(position), trace) for position, f in enumerate(findings)], losses(found)
