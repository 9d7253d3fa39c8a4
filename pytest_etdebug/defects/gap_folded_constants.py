from dataclasses import replace

from pytest_etdebug.defects.base import Defect, GapAttempt


class GapFoldedConstants(Defect):
    id = "gap-folded-constants"
    summary = (
        "Constant propagation takes the tensors that it folds out of the record's exported program too, so"
        " calculate_numeric_gap raises."
    )
    remedy = "Ask it for reference_graph='edge_dialect_exported_program'."
    still_checked = "The numeric gap, against the edge graph."

    def rescue_gap(self, attempt: GapAttempt) -> GapAttempt | None:
        """The edge program that the pass edits shares its dicts of tensors with the exported one."""
        program = attempt.record.exported_program
        if program is None or attempt.against_edge:
            return None
        needed = {spec.target for spec in program.graph_signature.input_specs if spec.target}
        lacks_some = needed - program.state_dict.keys() - program.constants.keys()
        return replace(attempt, against_edge=True) if lacks_some else None
