"""A lowering from a model that was handed to us."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from executorch import exir

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.case import Backend, Case, Settings
from pytest_etdebug.data.lowered import NOT_OBSERVED, Lowered
from pytest_etdebug.data.trace import Trace
from pytest_etdebug.lowering import export
from pytest_etdebug.lowering.backends import as_backend, is_delegating
from pytest_etdebug.lowering.lower import Lowerer, inputs_by_method
from pytest_etdebug.lowering.observer import Emission, observing
from pytest_etdebug.lowering.presets import backend_for
from pytest_etdebug.lowering.tracer import Tracer
from pytest_etdebug.readers import internals, programs, records
from pytest_etdebug.runners.chosen import ChosenRunner, chosen_runner
from pytest_etdebug.runners.jobs import Refusal

_NO_RECORD = "the program carries no ETRecord; lower it with generate_etrecord=True"


def lower_case(case: Case, settings: Settings, folder: Path) -> Lowered:
    with export.stage("making the backend"):
        backend = as_backend(case.backend)
    backend = replace(backend, delegates=is_delegating(backend))
    runner = chosen_runner(case.runner, backend, settings)
    lowered = Lowered(backend, runner=runner, tolerance=case.tolerance.or_that_of(backend))
    try:
        ChosenRunner(runner, backend, settings).check_ready(folder)
    except Refusal as refusal:
        return replace(lowered, refusal=str(refusal))
    if isinstance(case.model, exir.ExecutorchProgramManager):
        return _from_manager(case, lowered)

    emissions: list[Emission] = []
    with observing(emissions.append, wants_records=backend.lower_module is not None):
        manager, inputs = Lowerer(case, backend, settings.on_stage).program()
    seen = next((e for e in emissions if e.manager is manager), Emission(manager, NOT_OBSERVED))
    if seen.record_lost_in:
        raise ETDebugError(f"the program carries no ETRecord: it was asked for, and lost in {seen.record_lost_in}")
    if (record := internals.record_of(manager) or seen.record) is None:
        raise ETDebugError(_NO_RECORD)
    records.add_inputs(record, inputs)

    def lower_again() -> Trace:
        settings.on_stage("lowering again, to find the guilty pass")
        return _traced(Lowerer(case, backend), manager, seen.trace)

    return replace(
        lowered,
        record=record,
        manager=manager,
        inputs=inputs,
        trace=seen.trace,
        exported=seen.exported,
        lower_again=lower_again,
        case=case,
    )


def _from_manager(case: Case, lowered: Lowered) -> Lowered:
    manager = case.model
    if case.passes or case.dynamic_shapes is not None:
        raise ETDebugError("the model is lowered already, so passes= and dynamic_shapes= would be ignored")
    if (record := internals.record_of(manager)) is None:
        raise ETDebugError(_NO_RECORD)
    if lowered.backend == Backend("portable", delegates=False):
        lowered = replace(lowered, backend=backend_for(programs.backend_ids(manager)))
    by_method = isinstance(case.inputs, Mapping) and bool(case.inputs.keys() & manager.methods)
    inputs = {}
    for name, edge in records.edge_programs(record).items():
        args = export.arguments(case.inputs.get(name) if by_method else case.inputs)
        given = export.Exported(edge, *export.cloned((args, dict(case.kwargs or {})))).flat_inputs
        found = given if args or case.kwargs else export.example_inputs(edge)
        if found is None:
            raise ETDebugError(f"the record has no example inputs for {name}, so inputs= is needed")
        inputs[name] = found
    return replace(lowered, record=record, manager=manager, inputs=inputs_by_method(manager, inputs))


def _traced(lowerer: Lowerer, first: Any, observed: Trace) -> Trace:
    try:
        tracer = Tracer()
    except AttributeError as error:
        return Trace(unavailable=f"this ExecuTorch lacks a hook for tracing passes ({error})")
    emissions: list[Emission] = []
    try:
        with silenced(), observing(emissions.append, wants_records=False):  # the passes have had their say once
            again, _ = replace(lowerer, scope=tracer.tracing).program()
    except ETDebugError as error:
        return Trace(unavailable=f"lowering a second time failed: {error}")
    if tracer.failure:
        return Trace(unavailable=f"tracing the passes failed: {describe(tracer.failure)}")
    if (again.debug_handle_map, again.delegate_map) != (first.debug_handle_map, first.delegate_map):
        return Trace(unavailable="lowering a second time gave other handles, so the damage could not be repeated")
    seen = next((emission.trace for emission in emissions if emission.manager is again), observed)
    return replace(seen, steps=tuple(tracer.steps), unavailable=None)
