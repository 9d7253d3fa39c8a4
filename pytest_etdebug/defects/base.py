"""What a known defect can do. A defect overrides the hooks that it needs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pytest_etdebug.data.answers import DueRow, Inspection
from pytest_etdebug.data.capture import DumpEvent, Maps, Method, Program
from pytest_etdebug.data.case import FailureKind
from pytest_etdebug.data.results import Event, Finding


@dataclass(frozen=True)
class Attempt:
    """What an Inspector is given, and what a workaround may put in its place."""

    method: Method
    record: Any
    """An ETRecord, or the path of one."""
    debug_buffer: Path | None
    parsed: Callable[[], Any] | None
    """Gives the record that was parsed from the file."""
    edge_programs: Callable[[Any], Mapping[str, Any]]
    has_several_inputs: Callable[[], bool]

    @property
    def as_object(self) -> Any:
        return self.parsed() if self.parsed and isinstance(self.record, str) else self.record


@dataclass(frozen=True)
class GapAttempt:
    """The same for ``calculate_numeric_gap``."""

    record: Any
    """With one method."""
    against_edge: bool
    """Whether to ask for the edge graph, where it would take the exported one."""


class Defect:
    id: ClassVar[str]
    summary: ClassVar[str]
    remedy: ClassVar[str]
    still_checked: ClassVar[str]
    link: ClassVar[str] = ""

    def rescue(self, attempt: Attempt, error: Exception) -> Attempt | None:
        """The Inspector raised. If this defect predicts that, the attempt that works around it."""
        return None

    def second_attempt(self, attempt: Attempt, answer: Inspection) -> Attempt | None:
        """The same for an answer that shows this defect. It counts only if the new answer does not."""
        return None

    def rescue_gap(self, attempt: GapAttempt) -> GapAttempt | None:
        """There is no numeric gap, since a graph raised. If this defect predicts that, the attempt that avoids it."""
        return None

    def shows_in(self, answer: Inspection) -> bool:
        return False

    def prevents_logging(self, program: Program, failure: FailureKind | None, dtypes: Collection[str]) -> str | None:
        """After a run with a debug buffer, which logged these dtypes or failed: what can't be logged."""
        return None

    def probes(self, maps: Maps) -> Iterable[DumpEvent]:
        """Events to make up if the runtime did not log them, since the Inspector would get them wrong."""
        return ()

    def resolves_as(self, method: Method, logged: DumpEvent) -> Event | None:
        """The wrong answer that the Inspector is predicted to give for an event."""
        return None

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        """The rows of the numeric gap that it is predicted to leave out, get wrong or raise on."""
        return ()

    def excuses(self, method: Method, finding: Finding) -> str | None:
        """If it predicts exactly this finding, the place in a few words. These may be empty."""
        return None


def rows_of_same_events(due: Sequence[DueRow], spoiled: Iterable[DueRow]) -> list[DueRow]:
    events = {(row.instruction, row.delegate_id) for row in spoiled}
    return [row for row in due if (row.instruction, row.delegate_id) in events]
