from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class WayBackCut(Defect):
    id = "way-back-cut"
    summary = (
        "The Inspector's propagate_back_debug_handle fails if the graph has shape arithmetic, control"
        " flow or an operator that the exported program lacks."
    )
    remedy = (
        "calculate_numeric_gap then compares with the edge graph; ask for "
        "reference_graph='edge_dialect_exported_program' if it raises."
    )
    still_checked = "The numeric gap, against the edge graph."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.PropagationFailed):
            return None
        untraced, graph = fact.propagation.untraced, fact.graph
        if untraced and any(fact.propagation.expected):
            return some(map(graph.label, sorted(untraced)), 3)
        # Parsing drops the meta of shape nodes, and of the nodes that hold a control-flow body.
        return "" if fact.was_parsed and (graph.has_shape_nodes or any(n.in_body for n in graph.nodes)) else None
