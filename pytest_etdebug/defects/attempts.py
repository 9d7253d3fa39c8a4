"""What an Inspector is given, and the ways in which that fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_etdebug.data.capture import Record

if TYPE_CHECKING:
    from executorch.devtools import ETRecord
    from torch.export import ExportedProgram


@dataclass(frozen=True)
class Attempt:
    method: str
    record: "ETRecord | str"
    """The object, or the path of its file."""
    edge_programs: "Callable[[ETRecord], Mapping[str, ExportedProgram]]"
    debug_buffer: Path | None = None
    parsed: "Callable[[], ETRecord] | None" = None
    """Gives the record that was parsed from the file."""
    against_edge: bool = False
    """Whether ``calculate_numeric_gap`` is asked for the edge graph, where it would take the exported one."""
    with_one_calls_values: bool = False
    """Whether the dump loses the tensors of its other calls, whose shapes it compares even without a debug buffer."""

    @property
    def as_object(self) -> "ETRecord":
        return self.parsed() if self.parsed and isinstance(self.record, str) else self.record


@dataclass(frozen=True)
class InspectorRaised:
    attempt: Attempt
    error: Exception
    described: Record
    has_several_inputs: Callable[[], bool]


@dataclass(frozen=True)
class ResolvedNothing:
    attempt: Attempt


@dataclass(frozen=True)
class NoGap:
    """``calculate_numeric_gap`` gave no table, since running a graph raised. The record has one method."""

    attempt: Attempt
