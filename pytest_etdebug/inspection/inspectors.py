"""Gives a dump and a record to the installed Inspector, working around only the defects that it shows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from executorch import devtools

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.answers import Inspection
from pytest_etdebug.data.capture import EDGE_GRAPH, Method
from pytest_etdebug.data.case import Backend
from pytest_etdebug.defects.all_defects import predicting
from pytest_etdebug.defects.attempts import Attempt, InspectorRaised, ResolvedNothing
from pytest_etdebug.inspection import questions
from pytest_etdebug.readers import dumps, internals, records
from pytest_etdebug.readers.dumps import Dump


class RecordFile:
    """A saved record. An Inspector parses it anyway, so its result is kept instead of parsing again."""

    def __init__(self, path: Path, parsed: Any = None) -> None:
        self.path = path
        self._parsed = parsed

    def parsed(self) -> Any:
        if self._parsed is None:
            self._parsed = records.parse(self.path)
        return self._parsed

    def keep(self, inspector: Any) -> None:
        if self._parsed is None:
            self._parsed = records.with_shared_weights(internals.record_of(inspector))


@dataclass(frozen=True)
class Answer:
    inspection: Inspection
    inspector: Any = None
    has_values: bool = False


@dataclass(frozen=True)
class Inspectors:
    method: Method
    dump: Dump
    backend: Backend
    file: RecordFile | None

    def from_file(self) -> Answer:
        """Raises ``RoundTripFailure`` if the Inspector failed because the file does not parse."""
        assert self.file is not None
        return self.from_object(str(self.file.path))

    def from_object(self, record: Any) -> Answer:
        parsed = self.file.parsed if self.file else None
        attempt = Attempt(self.method.name, record, records.edge_programs, self.dump.debug_buffer, parsed)
        attempt, answer = self._rescued(attempt, frozenset())
        if _resolved_nothing(given := answer.inspection) and (predicted := predicting(ResolvedNothing(attempt))):
            _, better = self._rescued(predicted[0].work_around(attempt), given.workarounds | {predicted[0].id})
            if not _resolved_nothing(better.inspection):
                answer = replace(better, inspection=replace(better.inspection, unaided=given.events))
        if answer.inspector is None:
            return answer
        asked = questions.about_events(answer.inspector, answer.inspection, self.dump, self.backend, answer.has_values)
        return replace(answer, inspection=asked)

    def _rescued(self, attempt: Attempt, workarounds: frozenset[str]) -> tuple[Attempt, Answer]:
        try:
            inspector = self._construct(attempt)
        except ETDebugError:
            raise
        except Exception as error:
            if isinstance(attempt.record, str) and attempt.parsed:
                attempt.parsed()
            failure = InspectorRaised(attempt, error, self.method.record, lambda: self.dump.has_several_inputs)
            if predicted := predicting(failure, besides=workarounds):
                return self._rescued(predicted[0].work_around(attempt), workarounds | {predicted[0].id})
            return attempt, Answer(Inspection(error=describe(error, limit=400), workarounds=workarounds))
        events = questions.resolved_events(inspector, self.method.name, self.dump, self.backend)
        return attempt, Answer(Inspection(events, workarounds=workarounds), inspector, attempt.debug_buffer is not None)

    def _construct(self, attempt: Attempt) -> Any:
        reference = self.method.record.reference
        dump: dict[str, object] = {"etdump_path": str(self.dump.path)}
        if attempt.with_one_calls_values:
            dump = {"etdump_data": dumps.with_one_calls_values(self.dump.path)}
        with silenced():
            inspector = devtools.Inspector(
                **dump,
                etrecord=attempt.record,
                debug_buffer_path=str(attempt.debug_buffer) if attempt.debug_buffer else None,
                delegate_metadata_parser=self.backend.metadata_parser,
                **({} if reference == EDGE_GRAPH else {"reference_graph_name": f"{reference}/forward"}),
            )
        if self.file and isinstance(attempt.record, str):
            self.file.keep(inspector)
        return inspector


def _resolved_nothing(answer: Inspection) -> bool:
    return answer.error is None and not any(e.handles or e.backend or e.num_outs != 1 or e.ops for e in answer.events)
