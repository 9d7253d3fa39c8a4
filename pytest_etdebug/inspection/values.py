"""Compares a method's values with the host's: those that the runtime logged, and those of its transformed graph."""

from dataclasses import replace
from typing import Any

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.inspection.execution import GIVE_INPUTS
from pytest_etdebug.readers import programs, records
from pytest_etdebug.replay.compare import Reference
from pytest_etdebug.replay.other_inputs import seems_of_other_inputs
from pytest_etdebug.runners.jobs import RunnerOutput


def with_values(method: Method, lowered: Lowered, ran: RunnerOutput, parsed: Any) -> Method:
    """``parsed`` is the record after saving and parsing, if there is one to hold against the live one."""
    name, graph = method.name, method.record.reference
    values = ValueComparison(skipped=ran.values_skipped, defect=ran.defect, failure=ran.values_lost)
    if name not in lowered.inputs:
        return replace(method, values=values)
    reference = Reference(records.programs_of(lowered.record, name)[graph], lowered.inputs[name], lowered.tolerance)
    if not (values.skipped or values.failure):
        was_kept = parsed and name in records.edge_programs(parsed)
        again = records.programs_of(parsed, name).get(graph) if was_kept else None
        initialized = programs.initialized_buffers(lowered.manager, name) if lowered.manager else ()
        values = reference.against_dump(method, ran.dump.replayable_call, again, initialized)
    if lowered.files and name in lowered.files.guessed_inputs and seems_of_other_inputs(method.record.graph, values):
        values = ValueComparison(skipped=f"the dump seems to be of other inputs than the record's; {GIVE_INPUTS}")
    if lowered.manager is None or method.record.maps.missing:
        return replace(method, values=values)
    on_host = reference.against_transformed(method, lowered.manager.exported_program(name))
    if lowered.emitted_at and method.synthetic and on_host.failure and not on_host.failed_node:
        on_host = ValueComparison(skipped=f"the example inputs don't run: {on_host.failure}")
    return replace(method, values=values, host_values=on_host)
