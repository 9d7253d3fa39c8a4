"""Finds each finding's origin in what was observed."""

from collections.abc import Sequence

from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.data.results import Finding
from pytest_etdebug.explain import blame
from pytest_etdebug.explain.damage import damages, losses


def with_origins(
    findings: Sequence[Finding], lowered: Lowered, capture: Capture, *, list_passes: bool
) -> tuple[list[Finding], dict[str, dict[str, int]]]:
    """The findings with their origins, and the number of handles that each step damaged.

    The second is computed only if there is a finding to explain, or ``list_passes`` is set.
    """
    if lowered.files is not None or not (list_passes or any(map(blame.is_traceable, findings))):
        return list(findings), {}
    trace, found = lowered.trace, damages(lowered.trace)
    culprits = blame.culprits(findings, capture.methods, trace, found)
    return [blame.with_origin(f, culprits.get(position), trace) for position, f in enumerate(findings)], losses(found)
