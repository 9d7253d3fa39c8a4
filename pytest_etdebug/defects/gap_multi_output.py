from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class GapMultiOutput(Defect):
    id = "gap-multi-output"
    summary = (
        "calculate_numeric_gap leaves out an operator with several results, or takes the wrong one of two that "
        "look alike."
    )
    remedy = "Take the tensors from the event's debug_data."
    still_checked = "The rows of all other operators."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongGapRow):
            return None
        if fact.raised:  # it compares a list of one tensor with all that a delegate logged
            predicted = fact.raised is ValueError and any(row.in_a_list and row.results == 1 for row in fact.of_event)
        else:
            predicted = any(row.in_a_list or row.has_double for row in fact.of_event)
        return fact.operator if predicted else None
