from pytest_etdebug.data import facts
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.defects.base import Defect


class ViewUnderReader(Defect):
    id = "view-under-reader"
    summary = "to_edge gives a view of a tensor that was written in place the handle of the operator that reads it."
    remedy = "No option avoids it; that operator's time includes the view's copy."
    still_checked = "That the view has its reader's handle, and its value."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.UnderAnothersHandle):
            return None
        predicted = all(has(node.family, Trait.VIEWS) and not node.in_body for node in fact.operators)
        return f"{fact.operators[0].where()} under {fact.owner.label}" if predicted else None
