from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class UnloggableOutput(Defect):
    id = "unloggable-output"
    summary = "Logging a None output aborts the runtime."
    remedy = "Run without a debug buffer, or drop that output."
    still_checked = "Handles, in a run without a debug buffer, and values, which a copy of the program returns."

    def predict(self, fact: object) -> str | None:
        predicted = isinstance(fact, facts.RanWithValues) and fact.program.returns_none and fact.failure == "crashed"
        return "a None output" if predicted else None
