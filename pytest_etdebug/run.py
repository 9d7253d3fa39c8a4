"""The result of checking one case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_etdebug.data.capture import Capture, Inspection
from pytest_etdebug.data.results import Coverage, Event, Finding
from pytest_etdebug.rules.resolver import expected_events


@dataclass(frozen=True)
class Artifacts:
    """ExecuTorch's objects and files. The mappings are by method."""

    etrecord: Any = None
    etrecord_path: Path | None = None
    parsed_etrecord: Any = None
    program: Any = None
    pte_path: Path | None = None
    etdumps: Mapping[str, Path] = field(default_factory=dict)
    debug_buffers: Mapping[str, Path] = field(default_factory=dict)
    outputs: Mapping[str, list[Any] | None] = field(default_factory=dict)


class Run:
    """docs/api.md describes each attribute. The files live until the test ends."""

    def __init__(
        self,
        capture: Capture,
        artifacts: Artifacts,
        findings: Sequence[Finding],
        coverage: Coverage,
        losses: Mapping[str, Mapping[str, int]] | None = None,
    ) -> None:
        self._capture, self._artifacts, self._losses = capture, artifacts, losses or {}
        self.findings: list[Finding] = list(findings)
        self.coverage: Coverage = coverage
        self.etrecord: Any = artifacts.etrecord
        self.etrecord_path: Path | None = artifacts.etrecord_path
        self.parsed_etrecord: Any = artifacts.parsed_etrecord
        self.program: Any = artifacts.program
        self.etdump_path: Path | None = _main(artifacts.etdumps)
        self.debug_buffer_path: Path | None = artifacts.debug_buffers.get(_main({m: m for m in artifacts.etdumps}))
        self.outputs: Any = dict(artifacts.outputs) if len(artifacts.outputs) > 1 else _main(artifacts.outputs)
        self.from_object: list[Event] = _events([method.from_object for method in capture.methods])
        self.from_file: list[Event] = _events([method.from_file for method in capture.methods])
        self.expected: list[Event] = [event for method in capture.methods for event in expected_events(method)]

    def __repr__(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        return f"<Run on {self._capture.backend}: {len(self.expected)} events, {errors} errors>"


def _main(by_method: Mapping[str, Any]) -> Any:
    return by_method.get("forward", next(iter(by_method.values()), None))


def _events(inspections: Sequence[Inspection | None]) -> list[Event]:
    return [event for inspection in inspections if inspection for event in inspection.events]
