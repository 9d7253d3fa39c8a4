from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.results import Finding
from pytest_etdebug.defects.base import Defect


class ControlFlowUnmapped(Defect):
    id = "control-flow-unmapped"
    summary = "Instructions inside cond, map and scan have no entry in the handle map."
    remedy = "Export the body as a method of its own to profile it."
    still_checked = "The handles that the body's nodes have just before emission."

    def excuses(self, method: Method, finding: Finding) -> str | None:
        return f"instruction {finding.instruction}" if finding.evidence.fact == facts.UnmappedInBody() else None
