import copy
from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, InspectorRaised
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.readers import internals


class ObjectTupleArgument(Defect):
    id = "object-tuple-argument"
    summary = "The Inspector raises on an ETRecord object whose graph has a tuple argument, as scan does."
    remedy = "Save the record, and give the Inspector its path."
    still_checked = "The live maps, with the parsed graph."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, InspectorRaised) or type(fact.error) is not Exception:
            return None
        is_live = fact.attempt.parsed and not isinstance(fact.attempt.record, str)
        return "" if is_live and any(graph.has_tuple_argument for graph in fact.described.graphs.values()) else None

    def work_around(self, attempt: Attempt) -> Attempt:
        """Parsing turns tuples into lists, which the Inspector can read."""
        assert attempt.parsed is not None
        parsed, duplicate = attempt.parsed(), copy.copy(attempt.as_object)
        narrowed = internals.narrowed(parsed, attempt.method, attempt.edge_programs(parsed)[attempt.method])
        duplicate.edge_dialect_program, duplicate.graph_map = narrowed.edge_dialect_program, narrowed.graph_map
        return replace(attempt, record=duplicate)
