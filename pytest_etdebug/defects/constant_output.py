import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING

from pytest_etdebug.defects.attempts import Attempt, InspectorRaised
from pytest_etdebug.defects.base import Defect

if TYPE_CHECKING:
    from torch.export import ExportedProgram


class ConstantOutput(Defect):
    id = "constant-output"
    summary = "The Inspector raises on a graph that returns a Python number."
    remedy = "Return a tensor instead, or drop that output."
    still_checked = "Everything, on a copy that returns None there."

    def predict(self, fact: object) -> str | None:
        match fact:
            case InspectorRaised(error=AttributeError(obj=int() | float()), described=record):
                return "" if any(graph.returns_number for graph in record.graphs.values()) else None
        return None

    def work_around(self, attempt: Attempt) -> Attempt:
        duplicate = copy.copy(attempt.as_object)
        duplicate.edge_dialect_program = _without_numbers(duplicate.edge_dialect_program)
        duplicate.graph_map = {name: _without_numbers(graph) for name, graph in (duplicate.graph_map or {}).items()}
        return replace(attempt, record=duplicate)


def _without_numbers(program: "ExportedProgram") -> SimpleNamespace:
    """The Inspector's constructor reads only the nodes."""
    graph = copy.deepcopy(program.graph_module.graph)
    output = graph.output_node()
    output.args = ([None if isinstance(value, int | float) else value for value in output.args[0]],)
    return SimpleNamespace(graph_module=SimpleNamespace(graph=graph))
