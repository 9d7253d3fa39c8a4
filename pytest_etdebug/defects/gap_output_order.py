from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class GapOutputOrder(Defect):
    id = "gap-output-order"
    summary = "calculate_numeric_gap assumes that a delegate's outputs come from its last operators."
    remedy = "Don't trust that delegate's rows; compare its outputs with the model's yourself."
    still_checked = "The rows of delegates where that is true."

    def predict(self, fact: object) -> str | None:
        """calculate_numeric_gap raises if it runs out of handles, or picks an operator of another shape."""
        if not isinstance(fact, facts.WrongGapRow) or fact.raised not in (None, IndexError, ValueError):
            return None
        in_order = all(row.handles[::-1][row.place - 1 :][:1] == (row.handle,) for row in fact.of_event)
        return None if in_order and len(fact.of_event) == fact.num_outs else fact.operator
