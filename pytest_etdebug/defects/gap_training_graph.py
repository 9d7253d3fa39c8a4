import copy
from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, NoGap
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.readers import internals


class GapTrainingGraph(Defect):
    id = "gap-training-graph"
    summary = "calculate_numeric_gap raises on a training graph, whose gradients are not among its declared outputs."
    remedy = "Compare the events' debug_data yourself."
    still_checked = "All rows, on a copy that declares no outputs."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, NoGap):
            return None
        outputs = fact.attempt.as_object.edge_dialect_program.graph_signature.output_specs
        return "" if any(spec.kind.name == "LOSS_OUTPUT" for spec in outputs) else None

    def work_around(self, attempt: Attempt) -> Attempt:
        record = copy.copy(attempt.as_object)
        record.edge_dialect_program = internals.with_flat_outputs(record.edge_dialect_program)
        record.exported_program = record.exported_program and internals.with_flat_outputs(record.exported_program)
        return replace(attempt, record=record)
