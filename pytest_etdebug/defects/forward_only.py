from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, InspectorRaised
from pytest_etdebug.defects.base import Defect
from pytest_etdebug.readers import internals


class ForwardOnly(Defect):
    id = "forward-only"
    summary = "The Inspector can't read a record with several methods, or without forward."
    remedy = "Narrow a copy of the record to one method, named forward."
    still_checked = "Each method, on a copy narrowed to it."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, InspectorRaised) or not isinstance(fact.error, AttributeError | KeyError):
            return None
        methods = list(fact.attempt.edge_programs(fact.attempt.as_object))
        return "" if methods != ["forward"] and fact.attempt.method in methods else None

    def work_around(self, attempt: Attempt) -> Attempt:
        record, name = attempt.as_object, attempt.method
        return replace(attempt, record=internals.narrowed(record, name, attempt.edge_programs(record)[name]))
