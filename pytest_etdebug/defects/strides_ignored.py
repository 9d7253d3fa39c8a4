from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class StridesIgnored(Defect):
    id = "strides-ignored"
    summary = "The Inspector decodes a channels-last tensor without its strides, which scrambles it."
    remedy = "Apply the strides from the dump, or export with contiguous inputs."
    still_checked = "Its bytes, and its values with the dump's strides."

    def predict(self, fact: object) -> str | None:
        if isinstance(fact, facts.WrongGapRow) and not fact.raised and not fact.expected.contiguous:
            return fact.operator
        return "" if isinstance(fact, facts.WrongData) and fact.reading.data == "without strides" else None
