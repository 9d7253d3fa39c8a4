from dataclasses import replace

from pytest_etdebug.defects.base import Attempt, Defect
from pytest_etdebug.readers import internals


class ForwardOnly(Defect):
    id = "forward-only"
    summary = "The Inspector can't read a record with several methods, or without forward."
    remedy = "Narrow a copy of the record to one method, named forward."
    still_checked = "Each method, on a copy narrowed to it."

    def rescue(self, attempt: Attempt, error: Exception) -> Attempt | None:
        name, programs = attempt.method.name, attempt.edge_programs(attempt.as_object)
        if not isinstance(error, AttributeError | KeyError) or list(programs) == ["forward"] or name not in programs:
            return None
        return replace(attempt, record=internals.narrowed(attempt.as_object, name, programs[name]))
