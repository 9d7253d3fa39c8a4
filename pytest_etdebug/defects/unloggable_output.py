from collections.abc import Collection

from pytest_etdebug.data.capture import Program
from pytest_etdebug.data.case import FailureKind
from pytest_etdebug.defects.base import Defect


class UnloggableOutput(Defect):
    id = "unloggable-output"
    summary = "Logging a None output aborts the runtime."
    remedy = "Run without a debug buffer, or drop that output."
    still_checked = "Handles, in a second run without a debug buffer."

    def prevents_logging(self, program: Program, failure: FailureKind | None, dtypes: Collection[str]) -> str | None:
        return "a None output" if program.returns_none and failure == "crashed" else None
