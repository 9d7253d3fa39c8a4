from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.results import Finding
from pytest_etdebug.defects.base import Defect


class GapNotANumber(Defect):
    id = "gap-not-a-number"
    summary = (
        "calculate_numeric_gap gives NaN for an empty tensor, and for one with an infinity, such as an attention mask."
    )
    remedy = "Leave those rows out, or give it a comparator of your own."
    still_checked = "That such a row pairs the right tensors."

    def excuses(self, method: Method, finding: Finding) -> str | None:
        fact = finding.evidence.fact
        predicted = isinstance(fact, facts.WrongGap) and fact.due.gap is None
        return (finding.evidence.source.label if finding.evidence.source else "") if predicted else None
