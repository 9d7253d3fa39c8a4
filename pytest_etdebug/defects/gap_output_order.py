from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_etdebug.data.answers import DueRow
from pytest_etdebug.data.capture import Maps
from pytest_etdebug.defects.base import Defect, rows_of_same_events


class GapOutputOrder(Defect):
    id = "gap-output-order"
    summary = "calculate_numeric_gap pairs a delegate's outputs with its last handles, whichever operators gave them."
    remedy = "Don't trust that delegate's rows; compare its outputs with the model's yourself."
    still_checked = "The rows of every delegate whose last handles are those of its outputs."

    def spoiled_rows(self, due: Sequence[DueRow], maps: Maps) -> Iterable[DueRow]:
        outputs = Counter((row.instruction, row.delegate_id) for row in due)
        return rows_of_same_events(
            due,
            (
                row
                for row in due
                if row.handles[-row.place :][:1] != (row.handle,)
                or len(row.handles) < row.place
                or outputs[row.instruction, row.delegate_id] != maps.num_outs.get(row.instruction, 1)
            ),
        )
