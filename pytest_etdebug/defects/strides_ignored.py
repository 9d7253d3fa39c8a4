from collections.abc import Iterable, Sequence

from pytest_etdebug.data import facts
from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps, Method
from pytest_etdebug.data.results import Finding
from pytest_etdebug.defects.base import Defect


class StridesIgnored(Defect):
    id = "strides-ignored"
    summary = "The Inspector decodes a channels-last tensor without its strides, which scrambles it."
    remedy = "Apply the strides from the dump, or export with contiguous inputs."
    still_checked = "That it has the same bytes; and the values, decoded with the dump's strides."

    def excuses(self, method: Method, finding: Finding) -> str | None:
        fact = finding.evidence.fact
        return "" if isinstance(fact, facts.WrongData) and fact.reading.data == "without strides" else None

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        return (row for row in due if not row.contiguous)
