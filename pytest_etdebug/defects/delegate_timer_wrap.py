from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class DelegateTimerWrap(Defect):
    id = "delegate-timer-wrap"
    summary = "The Inspector gives an event inside a delegate a huge time if a 32-bit timer wrapped during it."
    remedy = "Use `etdebug show` for those times."
    still_checked = "The times of all other events."

    def predict(self, fact: object) -> str | None:
        """It converts to milliseconds first, and then adds the timer's range in ticks."""
        if not isinstance(fact, facts.WrongTimes) or not fact.logged.timer_wrapped or fact.logged.raw_id is None:
            return None
        return f"id {fact.logged.delegate_id!r}" if max(fact.milliseconds, default=0) > 2**31 else None
