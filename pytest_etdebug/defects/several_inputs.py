from dataclasses import replace

from pytest_etdebug.defects.base import Attempt, Defect


class SeveralInputs(Defect):
    id = "several-inputs"
    summary = "The Inspector raises on a dump that logs values for more than one input."
    remedy = "Write one dump for each input, or leave out the debug buffer."
    still_checked = "Handles, and the first input's values."

    def rescue(self, attempt: Attempt, error: Exception) -> Attempt | None:
        predicted = attempt.debug_buffer is not None and attempt.has_several_inputs()
        return replace(attempt, debug_buffer=None) if predicted and isinstance(error, AssertionError) else None
