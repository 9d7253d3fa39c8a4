from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class RepeatedEvents(Defect):
    id = "repeated-events"
    summary = "Of an event that repeats within one call, as in a loop, the Inspector keeps only the last time."
    remedy = "Add the times up from the dump itself."
    still_checked = "That it has exactly the last time of each call."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongTimes) or all(len(call) == 1 for call in fact.logged.ticks):
            return None
        predicted = fact.logged.took(fact.milliseconds, [call[-1] for call in fact.logged.ticks])
        return f"instruction {fact.logged.instruction}" if predicted else None
