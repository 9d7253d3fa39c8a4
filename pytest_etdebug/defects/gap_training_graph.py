import copy
from dataclasses import replace
from typing import Any

from pytest_etdebug.defects.base import Defect, GapAttempt
from pytest_etdebug.readers import internals


class GapTrainingGraph(Defect):
    id = "gap-training-graph"
    summary = "calculate_numeric_gap raises on a training graph, whose gradients are not among its declared outputs."
    remedy = "Compare the events' debug_data yourself."
    still_checked = "All rows, on a copy that declares no outputs."

    def rescue_gap(self, attempt: GapAttempt) -> GapAttempt | None:
        record = copy.copy(attempt.record)
        if not _returns_a_loss(record.edge_dialect_program):
            return None
        record.edge_dialect_program = internals.with_flat_outputs(record.edge_dialect_program)
        record.exported_program = record.exported_program and internals.with_flat_outputs(record.exported_program)
        return replace(attempt, record=record)


def _returns_a_loss(program: Any) -> bool:
    return any(spec.kind.name == "LOSS_OUTPUT" for spec in program.graph_signature.output_specs)
