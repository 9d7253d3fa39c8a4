from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class GapNotANumber(Defect):
    id = "gap-not-a-number"
    summary = (
        "calculate_numeric_gap gives NaN for an empty tensor, and for one with an infinity, such as an attention mask."
    )
    remedy = "Leave those rows out, or give it a comparator of your own."
    still_checked = "Which tensors such a row compares."

    def predict(self, fact: object) -> str | None:
        return fact.operator if isinstance(fact, facts.WrongGap) and fact.expected.gap is None else None
