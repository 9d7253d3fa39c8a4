"""The history of a manager that the user assembled by hand, from the methods of several ``to_edge`` calls."""

from collections.abc import Mapping
from dataclasses import dataclass

from executorch.devtools import ETRecord
from torch.fx import GraphModule

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import Step
from pytest_etdebug.observer.histories import Histories, History, Lowering, graph_ids
from pytest_etdebug.observer.steps import between, steps_of
from pytest_etdebug.readers import records

_STAGE = "EdgeProgramManager"


@dataclass(frozen=True)
class _Source:
    lowering: Lowering
    history: History
    method: str


def regrouped(
    histories: Histories, modules: Mapping[str, GraphModule], graphs: Mapping[str, Graph], made_at: str
) -> tuple[Lowering, History] | None:
    """``None`` if some method was not observed.

    The history lists no calls, since no reduced script could repeat them.
    """
    found = {name: _source_of(histories, modules[name], graph) for name, graph in graphs.items()}
    sources = {name: source for name, source in found.items() if source}
    if len(sources) < len(found):
        return None
    lowerings = list(dict.fromkeys(source.lowering for source in sources.values()))
    lowering = Lowering(
        exported={},
        edge_graphs={name: source.lowering.edge_graphs[source.method] for name, source in sources.items()},
        graph_ids=graph_ids(modules),
        record_was_asked_for=any(known.record_was_asked_for for known in lowerings),
        record=_record_of(sources) if all(known.record for known in lowerings) else None,
        preprocesses=[call for known in lowerings for call in known.preprocesses],
    )
    steps = [step for name, source in sources.items() for step in _steps_of(source, graphs[name], made_at)]
    return lowering, History(_STAGE, graphs, (), tuple(steps))


def _source_of(histories: Histories, module: GraphModule, graph: Graph) -> _Source | None:
    if (lowering := histories.of_graphs({"": module}, {"": graph})) is None:
        return None
    method = max(lowering.edge_graphs, key=lambda name: len(lowering.edge_graphs[name].origins & graph.origins))
    past = [history for history in lowering.histories if history.stage != "to_executorch"]
    same = [history for history in past if history.graphs[method].outline == graph.outline]
    return _Source(lowering, (same or past)[-1], method)


def _steps_of(source: _Source, now: Graph, made_at: str) -> list[Step]:
    history, then = source.history, source.history.graphs[source.method]
    earlier = [step for step in history.steps if step.before.origins & then.origins]
    if now.is_same_as(then):
        return earlier
    since = [step for step in source.lowering.steps[history.steps_seen :] if step.before.origins & then.origins]
    return earlier + steps_of(between(history.stage, _STAGE, made_at), "stage", {"": then}, {"": now}, since)


def _record_of(sources: Mapping[str, _Source]) -> ETRecord:
    """Builds the record as ExecuTorch would: a single method has no name, and only forward has an exported program."""
    edges = {}
    for name, source in sources.items():
        own = records.edge_programs(source.lowering.record)
        edges[name] = own[source.method] if len(own) > 1 else next(iter(own.values()))
    record = ETRecord(edge_dialect_program=edges if len(edges) > 1 else next(iter(edges.values())))
    if (forward := sources.get("forward")) and forward.method == "forward":
        record.exported_program = forward.lowering.record.exported_program
        record.export_graph_id = forward.lowering.record.export_graph_id
    return record
