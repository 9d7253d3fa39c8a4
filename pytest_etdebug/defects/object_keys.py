from dataclasses import replace

from pytest_etdebug.data.answers import Inspection
from pytest_etdebug.defects.base import Attempt, Defect
from pytest_etdebug.readers import internals


class ObjectKeys(Defect):
    id = "object-keys"
    summary = "The Inspector resolves nothing from an ETRecord object."
    remedy = "Save the record, and give the Inspector its path."
    still_checked = "The object path, on a copy whose maps have string keys."
    link = "https://github.com/pytorch/executorch/pull/23692"

    def shows_in(self, answer: Inspection) -> bool:
        return answer.error is None and not any(
            e.handles or e.backend or e.num_outs != 1 or e.ops for e in answer.events
        )

    def second_attempt(self, attempt: Attempt, answer: Inspection) -> Attempt | None:
        """The Inspector looks instructions up as strings, which they are only after a trip through JSON."""
        if isinstance(attempt.record, str):
            return None
        maps = (internals.raw_maps(attempt.record)["handle map"] or {}).values()
        if not any(isinstance(index, int) for entries in maps for index in entries):
            return None
        return replace(attempt, record=internals.with_string_keys(attempt.record))
