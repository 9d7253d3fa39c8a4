import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from pytest_etdebug.defects.base import Attempt, Defect


class ConstantOutput(Defect):
    id = "constant-output"
    summary = "The Inspector raises on a graph that returns a Python number."
    remedy = "Return a tensor instead, or drop that output."
    still_checked = "Everything, on a copy that returns None there."

    def rescue(self, attempt: Attempt, error: Exception) -> Attempt | None:
        predicted = any(graph.returns_number for graph in attempt.method.record.graphs.values())
        if not predicted or not isinstance(error, AttributeError) or not isinstance(error.obj, int | float):
            return None
        duplicate = copy.copy(attempt.as_object)
        duplicate.edge_dialect_program = _without_numbers(duplicate.edge_dialect_program)
        duplicate.graph_map = {name: _without_numbers(graph) for name, graph in (duplicate.graph_map or {}).items()}
        return replace(attempt, record=duplicate)


def _without_numbers(program: Any) -> Any:
    """The Inspector's constructor reads only the nodes."""
    graph = copy.deepcopy(program.graph_module.graph)
    output = graph.output_node()
    output.args = ([None if isinstance(value, int | float) else value for value in output.args[0]],)
    return SimpleNamespace(graph_module=SimpleNamespace(graph=graph))
