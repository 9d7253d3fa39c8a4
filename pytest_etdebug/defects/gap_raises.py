from collections.abc import Iterable, Sequence

from pytest_etdebug.data import facts
from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps, Method
from pytest_etdebug.data.results import Finding
from pytest_etdebug.defects.base import Defect


class GapRaises(Defect):
    id = "gap-raises"
    summary = "calculate_numeric_gap can raise on keyword inputs, control flow, or a delegate id that logs no tensor."
    remedy = "Export with positional inputs and without control flow; log a tensor under each mapped id."
    still_checked = "The values, by our own replay; for ids without a tensor, all other rows."

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        return (row for row in due if not row.logged)

    def excuses(self, method: Method, finding: Finding) -> str | None:
        predicted = method.record.has_keywords or method.record.has_bodies
        return "" if predicted and isinstance(finding.evidence.fact, facts.GapRaised) else None
