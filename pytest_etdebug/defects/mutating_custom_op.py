from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class MutatingCustomOp(Defect):
    id = "mutating-custom-op"
    summary = "to_executorch drops the handle of a custom operator that writes to a buffer, such as llama.update_cache."
    remedy = "No option avoids it; find that kernel in the profile by its name."
    still_checked = "That the operator still had its handle when to_executorch began."

    def predict(self, fact: object) -> str | None:
        """Taking the operator out of its ``auto_functionalized`` wrapper makes a node with no meta."""
        if not isinstance(fact, facts.UnwrappedKernel):
            return None
        return fact.source.where() if fact.source else ""
