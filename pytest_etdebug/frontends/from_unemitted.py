"""A lowering of a graph that the user's passes produced, and that was never emitted."""

import copy
from dataclasses import replace

import torch
from executorch.devtools import ETRecord
from torch.export import ExportedProgram

from pytest_etdebug.data.capture import TRANSFORMED_GRAPH
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.data.trace import Place, Step, Trace
from pytest_etdebug.frontends.from_passes import PASSES_ONLY
from pytest_etdebug.lowering.export import example_inputs
from pytest_etdebug.observer.steps import is_whole
from pytest_etdebug.observer.unemitted_graphs import UnemittedGraph
from pytest_etdebug.readers import internals, records
from pytest_etdebug.readers.graphs import describe


def from_unemitted(unemitted: UnemittedGraph) -> Lowered:
    method, lowering, module, steps = unemitted.method, unemitted.lowering, unemitted.module, unemitted.steps
    module = module if is_whole(module) else None
    graph = describe(module) if module else unemitted.graph
    if graph.emitted and not unemitted.graph.emitted:  # by a route that we don't observe
        graph, module = unemitted.graph, None
    if graph.outline != unemitted.graph.outline:
        steps += (Step(Place(f"the code after {unemitted.last}", unemitted.line), "stage", unemitted.graph, graph),)
    trace = Trace(steps, {method: unemitted.reference}, calls=unemitted.calls)
    lowered = Lowered(
        PASSES_ONLY,
        trace=trace,
        exported=lowering.exported if lowering else {},
        emitted_at=unemitted.line,
        graphs={method: (unemitted.reference, graph)},
    )
    if lowering is None or lowering.record is None:
        return replace(lowered, inputs_missing_because="the passes did not start from a graph as to_edge left it")
    edges = records.edge_programs(lowering.record)
    edge = edges[method] if len(edges) > 1 else next(iter(edges.values()))
    if module is None or (program := _with_module(unemitted.program or edge, module)) is None:
        return replace(lowered, inputs_missing_because="the passes left a graph module that fits no known program")
    record = ETRecord(edge_dialect_program={method: edge}, graph_map={f"{TRANSFORMED_GRAPH}/{method}": program})
    lowered = replace(lowered, record=record, graphs={})
    if not lowering.has_its_state:
        return replace(lowered, inputs_missing_because="weights or buffers were written to after to_edge")
    if (inputs := example_inputs(edge)) is None:
        return replace(lowered, inputs_missing_because="the exported program has no example inputs")
    return replace(lowered, inputs={method: inputs})


def _with_module(program: ExportedProgram, module: torch.fx.GraphModule) -> ExportedProgram | None:
    """``None`` unless the program has a real tensor for each of the module's weights."""
    names = [node.name for node in module.graph.find_nodes(op="placeholder")]
    if len(names) != len(program.graph_signature.input_specs):
        return None
    if any(map(internals.is_fake, program.state_dict.values())):
        return None
    duplicate = copy.copy(program)
    internals.give_graph_module(duplicate, module)
    return duplicate
