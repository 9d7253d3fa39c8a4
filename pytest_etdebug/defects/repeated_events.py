from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class RepeatedEvents(Defect):
    id = "repeated-events"
    summary = "If an event repeats within one call, as in a loop, the Inspector keeps only its last time."
    remedy = "Add the times up from the dump itself."
    still_checked = "That last time."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongTimes) or all(len(call) == 1 for call in fact.logged.ticks):
            return None
        predicted = fact.logged.took(fact.milliseconds, [call[-1] for call in fact.logged.ticks])
        return f"instruction {fact.logged.instruction}" if predicted else None
