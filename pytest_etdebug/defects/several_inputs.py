from dataclasses import replace

from pytest_etdebug.defects.attempts import Attempt, InspectorRaised
from pytest_etdebug.defects.base import Defect


class SeveralInputs(Defect):
    id = "several-inputs"
    summary = "The Inspector raises on a dump that logs values for more than one input."
    remedy = "Write one dump for each input, or log no tensors."
    still_checked = "Handles, and the values of each call whose inputs are known."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, InspectorRaised) or not isinstance(fact.error, AssertionError | RuntimeError):
            return None
        return "" if fact.has_several_inputs() else None

    def work_around(self, attempt: Attempt) -> Attempt:
        return replace(attempt, debug_buffer=None, with_one_calls_values=True)
