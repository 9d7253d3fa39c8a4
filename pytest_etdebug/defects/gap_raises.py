from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class GapRaises(Defect):
    id = "gap-raises"
    summary = "calculate_numeric_gap can raise if a delegate id or a custom kernel logs a time but no tensor."
    remedy = "Log a tensor under each mapped id, and in each kernel."
    still_checked = "All other rows."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongGapRow) or fact.raised not in (None, IndexError):
            return None
        return None if fact.expected.logged else fact.operator
