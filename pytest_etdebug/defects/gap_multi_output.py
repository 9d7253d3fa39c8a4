from collections.abc import Iterable, Sequence

from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps
from pytest_etdebug.defects.base import Defect, rows_of_same_events


class GapMultiOutput(Defect):
    id = "gap-multi-output"
    summary = (
        "calculate_numeric_gap leaves out an operator with several results, or takes the wrong one of two that "
        "look alike."
    )
    remedy = "Take the tensors from the event's debug_data."
    still_checked = "The rows of all other operators."

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        return rows_of_same_events(due, (row for row in due if row.results > 1 or row.has_double))
