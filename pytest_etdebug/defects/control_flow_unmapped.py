from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class ControlFlowUnmapped(Defect):
    id = "control-flow-unmapped"
    summary = "Instructions inside cond, map and scan have no entry in the handle map."
    remedy = "Export the body as a method of its own to profile it."
    still_checked = "The handles that the body's nodes have just before emission."

    def predict(self, fact: object) -> str | None:
        return f"instruction {fact.instruction}" if isinstance(fact, facts.UnmappedInBody) else None
