from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class GapSplitOperator(Defect):
    id = "gap-split-operator"
    summary = (
        "calculate_numeric_gap takes an operator's last logged tensor for its result, also where a view or another"
        " delegate follows. It then merges rows, compares other shapes, or raises."
    )
    remedy = "Don't trust those operators' rows; compare the events' debug_data yourself."
    still_checked = "The rows of every operator that ends in one kernel or one delegate."

    def predict(self, fact: object) -> str | None:
        """Merging events drops repeated handles, so it may also run out of them."""
        if not isinstance(fact, facts.WrongGapRow) or fact.raised not in (None, ValueError, IndexError):
            return None
        other_shape = fact.raised is not IndexError and not all(row.same_shape for row in fact.of_event)
        return fact.operator if fact.shares_a_handle or other_shape else None
