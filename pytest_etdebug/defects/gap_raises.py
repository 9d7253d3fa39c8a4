from collections.abc import Iterable, Sequence

from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps
from pytest_etdebug.defects.base import Defect


class GapRaises(Defect):
    id = "gap-raises"
    summary = "calculate_numeric_gap can raise on a delegate id or a custom kernel that is timed and logs no tensor."
    remedy = "Log a tensor under each mapped id, and in each kernel."
    still_checked = "All other rows, with those events left out."

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        return (row for row in due if not row.logged)
