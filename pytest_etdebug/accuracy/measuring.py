"""Holds what a method computed in the runtime against the float model."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from pytest_etdebug._util.quiet import contained
from pytest_etdebug.accuracy.float_run import FloatRun, distance
from pytest_etdebug.data.accuracy import Errors
from pytest_etdebug.data.capture import EDGE_GRAPH, Method
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.results import Missing
from pytest_etdebug.lowering.export import own_random_state
from pytest_etdebug.readers import programs, records
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.runners.host import HostError, tensors_of
from pytest_etdebug.runners.jobs import RunnerOutput
from pytest_etdebug.values.compare import claims_in


def with_errors(method: Method, lowered: Lowered, ran: RunnerOutput, tapped: Mapping[int, torch.Tensor]) -> Method:
    """``tapped`` are the tensors inside its delegates, by handle."""
    if method.synthetic:
        return method
    return replace(method, errors=functools.cache(partial(_errors, method, lowered, ran, tapped)))


def _errors(
    method: Method, lowered: Lowered, ran: RunnerOutput, tapped: Mapping[int, torch.Tensor]
) -> Errors | Missing:
    name, graph, call = method.name, method.record.graphs[EDGE_GRAPH], ran.dump.replayable_call
    if name not in lowered.inputs or (ran.outputs is None and method.values.skipped):
        return Missing(method.values.skipped or lowered.inputs_missing_because)
    program, inputs = records.programs_of(lowered.record, name)[EDGE_GRAPH], lowered.inputs[name]
    initialized = programs.initialized_buffers(lowered.manager, name) if lowered.manager else set()
    actual = _results(method, call, tapped) if method.record.reference == EDGE_GRAPH else {}
    if not any(has(node.family, Trait.QUANTIZES | Trait.DEQUANTIZES) for node in graph.operators):
        run = partial(FloatRun.of_record, program, inputs, initialized, actual)
    elif model := lowered.trace.float_models.get(name):
        zeroed = set(program.graph_signature.buffers_to_mutate.values()) - initialized
        run = partial(FloatRun.of_model, model, graph, inputs, zeroed, actual)
    else:
        return Missing("the model is quantized, and its float model was never seen going into prepare_pt2e")
    try:
        with contained(), own_random_state():
            alone, following = run(follow=False), run(follow=True)
    except HostError as error:
        return Missing(f"the float model does not run on the host: {error}")
    return Errors(_of_outputs(ran.outputs or call.outputs, alone), alone.distances, following.distances)


def _of_outputs(returned: Sequence[Any], run: FloatRun) -> tuple[float, ...] | Missing:
    """The inputs that a method changes come first among what it returns."""
    tensors = [tensor for output in returned for tensor in tensors_of(output)]
    tensors = tensors[max(len(tensors) - len(run.outputs), 0) :]
    if run.has_random_outputs:
        return Missing("the outputs depend on random numbers")
    if [(t.shape, t.is_floating_point()) for t in tensors] != [(t.shape, t.is_floating_point()) for t in run.outputs]:
        return Missing(
            "the runtime's outputs have other shapes or types than the float model's"
            if tensors
            else "the runner gave no outputs"
        )
    return tuple(map(distance, tensors, run.outputs))


def _results(method: Method, call: MethodCall, tapped: Mapping[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    """For each handle, the last tensor that is its operator's result, or stands in its place. Never a quantized one."""
    graph, results = method.record.graph, dict(tapped)
    outcomes = {(value.instruction, value.delegate_id, value.position): value for value in method.values.logged}
    for claim in claims_in(method, call):
        if (value := outcomes.get((claim.instruction, claim.delegate_id, claim.position))) is None or value.rearranged:
            continue
        found = value.match or next(iter(value.others), None)
        node = graph.producer(found) if found else graph.named(claim.handles[-1])
        tensor = claim.tensors[0]
        if (
            node
            and node.handle
            and _is_result(node, graph)
            and (tensor.is_floating_point() or node.handle not in results)
        ):
            results[node.handle] = tensor
    return results


def _is_result(node: Node, graph: Graph) -> bool:
    """Whether no later step of its operator computes anything, or moves an element."""
    steps = graph.by_handle[node.handle or 0]
    return all(step.is_plumbing and step.family != "permute_copy" for step in steps[steps.index(node) + 1 :])
