from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, ResolvedNothing
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.readers import internals


class ObjectKeys(Defect):
    id = "object-keys"
    summary = "The Inspector resolves nothing from an ETRecord object."
    remedy = "Save the record, and give the Inspector its path."
    still_checked = "The object path, on a copy whose maps have string keys."
    link = "https://github.com/pytorch/executorch/pull/23692"

    def predict(self, fact: object) -> str | None:
        """The Inspector looks instructions up as strings, which they are only after a trip through JSON."""
        if not isinstance(fact, ResolvedNothing) or isinstance(fact.attempt.record, str):
            return None
        maps = (internals.raw_maps(fact.attempt.record)["handle map"] or {}).values()
        return "" if any(isinstance(index, int) for entries in maps for index in entries) else None

    def work_around(self, attempt: Attempt) -> Attempt:
        return replace(attempt, record=internals.with_string_keys(attempt.record))
