"""Captures a case: lower, run, record twice, inspect."""

import re
from dataclasses import replace
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.references import is_reference, resolve
from pytest_etdebug.data.capture import Capture, Method
from pytest_etdebug.data.case import Backend, Case, CommandRunner, Runner, Settings, Tolerance, runner_name
from pytest_etdebug.inspection.capture import Observer, Ran, synthetic_run
from pytest_etdebug.lowering.backends import is_delegating
from pytest_etdebug.lowering.lower import Lowered, Watch, lower
from pytest_etdebug.readers import programs, records
from pytest_etdebug.run import Artifacts
from pytest_etdebug.runners.executor import Executor, Job, Refusal, RunFailure


def capture_case(
    case: Case, backend: Backend, settings: Settings, folder: Path, watch: Watch
) -> tuple[Capture, Artifacts]:
    executor = Executor(_runner(case, backend, settings), backend, settings)
    capture = Capture(backend=backend.name, runner=executor.name, delegating=is_delegating(backend))
    try:
        executor.check_ready(folder)
    except Refusal as refusal:
        return replace(capture, refusal=str(refusal)), Artifacts()

    lowered = lower(case, backend, settings.on_stage, watch)
    methods = read_methods(lowered)
    pte = folder / "model.pte"
    with pte.open("wb") as file:
        lowered.manager.write_to_file(file)
    lowered.manager.write_tensor_data_to_file(str(folder))  # weights that the pipeline keeps outside the program

    settings.on_stage("running")
    runs: dict[str, Ran] = {}
    for position, method in enumerate(methods):
        stem = method.name if re.fullmatch(r"[a-z][a-z0-9_]{0,60}", method.name) else f"method-{position}"
        try:
            if executor.runner == "none":
                methods[position] = replace(method, synthetic=True)
                runs[method.name] = synthetic_run(method, folder / f"{stem}.etdump")
            else:
                job = _job(lowered, method, methods, pte, stem)
                buffers = programs.initialized_buffers(lowered.manager, method.name)
                runs[method.name] = Ran(executor.execute(job), job.inputs, buffers)
        except RunFailure as failure:
            methods[position] = replace(method, runtime_error=str(failure))
        except Refusal as refusal:
            capture = replace(capture, refusal=str(refusal))
            break

    settings.on_stage("saving and inspecting")
    tolerance = Tolerance(
        backend.rtol if case.tolerance.rtol is None else case.tolerance.rtol,
        backend.atol if case.tolerance.atol is None else case.tolerance.atol,
    )
    observer = Observer(lowered.record, folder, backend, tolerance)
    observer.save()
    observed = observer.observe(methods, runs)
    artifacts = Artifacts(
        etrecord=lowered.record,
        etrecord_path=observer.file.path if observer.file else None,
        parsed_etrecord=observer.parsed(),
        program=lowered.manager,
        pte_path=pte,
        etdumps={name: ran.execution.dump.path for name, ran in runs.items()},
        debug_buffers={name: path for name, ran in runs.items() if (path := ran.execution.dump.debug_buffer)},
        outputs={name: ran.execution.outputs for name, ran in runs.items()},
    )
    return replace(capture, methods=observed, round_trip_error=observer.round_trip_error), artifacts


def read_methods(lowered: Lowered) -> list[Method]:
    by_method = records.read(lowered.record)
    emitted = sorted(lowered.manager.methods)
    if len(by_method) == len(emitted) == 1 and next(iter(by_method.values())).maps.missing:
        by_method = dict(zip(emitted, by_method.values(), strict=True))
    if sorted(by_method) != emitted:
        raise ETDebugError(f"wrong-node: the record has the methods {sorted(by_method)}, and the program {emitted}")
    return [Method(name, record, program=programs.read(lowered.manager, name)) for name, record in by_method.items()]


def _runner(case: Case, backend: Backend, settings: Settings) -> Runner:
    chosen = case.runner or settings.runner or backend.runner or settings.fallback_runner
    runner = resolve(str(chosen)) if is_reference(chosen) else chosen
    if isinstance(runner, CommandRunner):
        return runner
    if isinstance(runner, str):
        return runner_name(runner)
    raise ETDebugError(f"runner= takes 'local', 'none' or a CommandRunner, not {runner!r}")


def _job(lowered: Lowered, method: Method, methods: list[Method], pte: Path, stem: str) -> Job:
    instructions = [i for other in methods if other.program for i in other.program.instructions]
    delegates_log = any(delegate.ids for delegate in method.record.maps.delegates.values())
    return Job(
        pte.parent,
        pte,
        stem,
        method.name,
        inputs=lowered.inputs[method.name],
        backends=sorted({instruction.backend for instruction in instructions if instruction.backend}),
        quantized=any(instruction.op.startswith("quantized_decomposed") for instruction in instructions),
        debug_buffer_size=programs.debug_buffer_size(lowered.manager, method.name, delegates_log=delegates_log),
        unloggable=programs.unloggable(lowered.manager, method.name),
    )
