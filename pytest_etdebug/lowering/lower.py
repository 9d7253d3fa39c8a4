"""Takes a case from its model to an emitted program that carries an ETRecord."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from executorch import exir

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.quiet import importing
from pytest_etdebug.data.case import Backend, Case
from pytest_etdebug.lowering.backends import FlowBackend, partitioners
from pytest_etdebug.lowering.export import Exported, arguments, cloned, export, flatten, inference_copy, stage

Watch = Callable[[], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class Lowered:
    manager: Any
    record: Any
    inputs: Mapping[str, list[Any]]


def lower(
    case: Case, backend: Backend, on_stage: Callable[[str], None], watch: Watch = contextlib.nullcontext
) -> Lowered:
    """``watch`` is entered around the part that follows export."""
    if case.passes and (backend.lower or isinstance(backend, FlowBackend)):
        raise ETDebugError(f"passes= has no place in the pipeline of {backend.name!r}; apply them inside it")
    try:
        return _lower(case, backend, on_stage, watch)
    except ETDebugError as error:
        # A buffer written from trainable weights emits only without autograd. Turning that off for every
        # model would change the bytes of their programs.
        if not torch.is_grad_enabled() or "requires grad" not in str(error).replace("_", " "):
            raise
    with torch.no_grad():
        return _lower(case, backend, on_stage, watch)


def to_edge(programs: Any, passes: list[Any], backend: Backend) -> Any:
    with stage("lowering (to_edge_transform_and_lower)"):
        return exir.to_edge_transform_and_lower(
            programs,
            transform_passes=passes or None,
            partitioner=partitioners(backend) or None,
            compile_config=backend.compile_config,
            generate_etrecord=True,
        )


def as_given(case: Case, exported: Mapping[str, Exported]) -> Any:
    programs = {name: method.program for name, method in exported.items()}
    return programs if isinstance(case.model, Mapping) else programs["forward"]


def load_quantized_kernels() -> None:
    """Quantized operators that no delegate takes have no out variants until this library is loaded."""
    with importing():
        import executorch.kernels.quantized  # noqa: F401


def _lower(case: Case, backend: Backend, on_stage: Callable[[str], None], watch: Watch) -> Lowered:
    on_stage("exporting")
    if isinstance(backend, FlowBackend):
        return _lower_with_flow(case, backend.flow, on_stage, watch)
    exported = export(case, backend.quantizer)
    if any("quantized_decomposed" in str(n.target) for m in exported.values() for n in m.program.graph.nodes):
        load_quantized_kernels()
    inputs = {name: method.flat_inputs for name, method in exported.items()}
    on_stage("lowering")
    with watch():
        if backend.lower is not None:
            with stage(f"lowering (the lower function of {backend.name!r})"):
                manager = backend.lower(as_given(case, exported))
        else:
            edge = to_edge(as_given(case, exported), [*backend.passes, *case.passes], backend)
            with stage("emission (to_executorch)"):
                manager = edge.to_executorch()
    return _lowered(manager, inputs)


def _lower_with_flow(case: Case, flow: Any, on_stage: Callable[[str], None], watch: Watch) -> Lowered:
    if not isinstance(case.model, torch.nn.Module) or case.kwargs:
        raise ETDebugError(f"the TestFlow {flow.name!r} takes only an nn.Module with positional inputs")
    args = arguments(case.inputs)
    with stage(f"starting the TestFlow {flow.name!r}"):
        tester = flow.tester_factory(inference_copy(case.model), cloned(args))
        tester.dynamic_shapes = case.dynamic_shapes
    if flow.quantize:
        with stage("quantization"):
            load_quantized_kernels()
            tester.quantize(flow.quantize_stage_factory() if flow.quantize_stage_factory else None)
    with stage("export"):
        tester.export()
    on_stage("lowering")
    with watch():
        with stage("lowering (to_edge_transform_and_lower)"):
            tester.to_edge_transform_and_lower(generate_etrecord=True)
        with stage("emission (to_executorch)"):
            tester.to_executorch()
    return _lowered(tester.get_artifact(), {"forward": flatten(cloned(args))})


def _lowered(manager: Any, inputs: dict[str, list[Any]]) -> Lowered:
    if not isinstance(manager, exir.ExecutorchProgramManager):
        given = type(manager).__name__
        raise ETDebugError(f"lower= must return an ExecutorchProgramManager, as to_executorch() does, not {given}")
    try:
        record = manager.get_etrecord()
    except RuntimeError as error:
        raise ETDebugError("the program carries no ETRecord; lower it with generate_etrecord=True") from error
    if len(inputs) == 1:  # the pipeline may have renamed the method, or made several of it
        inputs = dict.fromkeys(manager.methods, next(iter(inputs.values())))
    if strangers := sorted(manager.methods - inputs.keys()):
        raise ETDebugError(f"lower= returned the methods {strangers}, for which there are no inputs")
    return Lowered(manager, record, inputs)
