import copy
from dataclasses import replace

from pytest_etdebug.defects.base import Attempt, Defect
from pytest_etdebug.readers import internals


class ObjectTupleArgument(Defect):
    id = "object-tuple-argument"
    summary = "The Inspector raises on an ETRecord object whose graph has a tuple argument, as scan does."
    remedy = "Save the record, and give the Inspector its path."
    still_checked = "The live maps, with the parsed graph."

    def rescue(self, attempt: Attempt, error: Exception) -> Attempt | None:
        """Parsing turns tuples into lists, which the Inspector can read."""
        predicted = any(graph.has_tuple_argument for graph in attempt.method.record.graphs.values())
        if not predicted or type(error) is not Exception or isinstance(attempt.record, str) or not attempt.parsed:
            return None
        name, parsed = attempt.method.name, attempt.parsed()
        narrowed = internals.narrowed(parsed, name, attempt.edge_programs(parsed)[name])
        duplicate = copy.copy(attempt.record)
        duplicate.edge_dialect_program, duplicate.graph_map = narrowed.edge_dialect_program, narrowed.graph_map
        return replace(attempt, record=duplicate)
