"""The result of checking one case, as users get it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.layers import Layer, layers_of
from pytest_etdebug.data.measured_errors import not_run
from pytest_etdebug.data.resolver import expected_events
from pytest_etdebug.data.results import Coverage, Event, Finding
from pytest_etdebug.data.timeline import Timeline
from pytest_etdebug.snapshots.snapshot_content import as_data, snapshot_of


class Run:
    """docs/api.md describes each attribute. The files live until the test ends."""

    def __init__(self, checked: Checked) -> None:
        self._checked = checked
        files, outputs, methods = checked.artifacts.files, checked.artifacts.outputs, checked.capture.methods
        self.findings: list[Finding] = list(checked.findings)
        self.coverage: Coverage = checked.coverage
        self.unchecked: dict[str, str] = dict(checked.unchecked)
        self.etrecord: Any = checked.lowered.record if checked.lowered.manager or checked.lowered.files else None
        self.etrecord_path: Path | None = files.record
        self.parsed_etrecord: Any = checked.artifacts.parsed_record
        self.program: Any = checked.lowered.manager
        self.etdump_path: Path | None = _main(files.dumps)
        self.debug_buffer_path: Path | None = files.debug_buffers.get(_main({name: name for name in files.dumps}))
        self.outputs: Any = dict(outputs) if len(outputs) > 1 else _main(outputs)
        self.from_object: list[Event] = [e for m in methods if m.from_object for e in _timed(m.from_object.as_given, m)]
        self.from_file: list[Event] = [e for m in methods if m.from_file for e in _timed(m.from_file.as_given, m)]
        self.expected: list[Event] = [event for m in methods for event in _timed(expected_events(m), m)]

    @cached_property
    def layers(self) -> list[Layer]:
        return [layer for method in self._checked.capture.methods for layer in layers_of(method)]

    @cached_property
    def calls(self) -> list["RunCall"]:
        checked = self._checked
        methods, artifacts = {method.name: method for method in checked.capture.methods}, checked.artifacts
        if not checked.lowered.calls:
            return [RunCall(method, artifacts.outputs.get(name)) for name, method in methods.items()]
        made = {call.number: method.in_call(call) for method in methods.values() for call in method.checked_calls}
        found = []
        for call in (call for call in checked.lowered.calls if call.method in methods):
            if call.number in made:
                found.append(RunCall(made[call.number], artifacts.call_outputs.get(call.number)))
            elif call.number == (method := methods[call.method]).call:
                found.append(RunCall(method, artifacts.outputs.get(call.method)))
            else:
                found.append(RunCall(replace(method, timeline=Timeline(), errors=not_run), None))
        return found

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def as_data(self) -> dict[str, Any]:
        """The snapshot's content, as plain dicts and lists."""
        return as_data(snapshot_of(self._checked.capture.methods))

    def __repr__(self) -> str:
        return f"<Run on {self._checked.capture.backend}: {len(self.expected)} events, {len(self.errors)} errors>"


class RunCall:
    """One of ``Run.calls``. ``outputs`` is ``None`` if the call was not made, or its runner gives none."""

    def __init__(self, method: Method, outputs: list[Any] | None) -> None:
        self._method, self.outputs = method, outputs

    @cached_property
    def layers(self) -> list[Layer]:
        return layers_of(self._method)


def checked_of(run: Run) -> Checked:
    """For this package only."""
    return run._checked


def _main(by_method: Mapping[str, Any]) -> Any:
    return by_method.get("forward", next(iter(by_method.values()), None))


def _timed(events: Sequence[Event], method: Method) -> Iterator[Event]:
    for event in events:
        times = method.timeline.times.get((event.instruction, event.name, event.delegate_id))
        yield replace(event, ms=times.ms) if times else event
