from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, NoGap
from pytest_etdebug.defects.base import Defect


class GapFoldedConstants(Defect):
    id = "gap-folded-constants"
    summary = (
        "Constant propagation removes folded tensors from the record's exported program too, so"
        " calculate_numeric_gap raises."
    )
    remedy = "Ask it for reference_graph='edge_dialect_exported_program'."
    still_checked = "The numeric gap, against the edge graph."

    def predict(self, fact: object) -> str | None:
        """The edge program that the pass edits shares its dicts of tensors with the exported one."""
        if not isinstance(fact, NoGap) or fact.attempt.against_edge:
            return None
        if (program := fact.attempt.as_object.exported_program) is None:
            return None
        needed = {spec.target for spec in program.graph_signature.input_specs if spec.target}
        return "" if needed - program.state_dict.keys() - program.constants.keys() else None

    def work_around(self, attempt: Attempt) -> Attempt:
        return replace(attempt, against_edge=True)
