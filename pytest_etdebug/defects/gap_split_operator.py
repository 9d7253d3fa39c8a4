from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps
from pytest_etdebug.defects.base import Defect, rows_of_same_events


class GapSplitOperator(Defect):
    id = "gap-split-operator"
    summary = (
        "calculate_numeric_gap takes an operator's last logged tensor for its result, also where a view or another"
        " delegate follows. It then merges rows, compares other shapes, or raises."
    )
    remedy = "Don't trust those operators' rows; compare the events' debug_data yourself."
    still_checked = "The rows of every operator that ends in one kernel or one delegate."

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        events = {(row.instruction, row.delegate_id): set(row.handles) for row in due}
        claims = Counter(handle for handles in events.values() for handle in handles)
        shared = {handle for handle, count in claims.items() if count > 1}
        return rows_of_same_events(due, (row for row in due if not row.same_shape or shared.intersection(row.handles)))
