"""What the pipeline gives for one lowering."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.data.results import Cause, Coverage, Finding


@dataclass(frozen=True)
class Files:
    """The mappings are by method."""

    record: Path | None = None
    program: Path | None = None
    weights: tuple[Path, ...] = ()
    dumps: Mapping[str, Path] = field(default_factory=dict)
    debug_buffers: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class Artifacts:
    files: Files = Files()
    parsed_record: Any = None
    outputs: Mapping[str, list[Any] | None] = field(default_factory=dict)
    """Of each method's first call."""
    call_outputs: Mapping[int, list[Any]] = field(default_factory=dict)
    """By the calls' numbers, where there are several."""


@dataclass(frozen=True)
class Checked:
    lowered: Lowered
    capture: Capture
    artifacts: Artifacts
    findings: tuple[Finding, ...]
    coverage: Coverage
    causes: tuple[Cause, ...] = ()
    """Of the findings that fail, and then of those that the baseline accepts."""
    losses: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each guilty step, how many handles it dropped, invented and misplaced."""
    unchecked: Mapping[str, str] = field(default_factory=dict)
    """For each rule that could not be applied, or only in part, why."""

    @property
    def failing_causes(self) -> list[Cause]:
        return [cause for cause in self.causes if not cause.lead.accepted]
