from pytest_etdebug.data import facts
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.defects.base import Defect


class ViewUnderReader(Defect):
    id = "view-under-reader"
    summary = (
        "After a tensor is written in place, to_edge gives its view the handle of the operator that reads the view."
    )
    remedy = "No option avoids it; that operator's time includes the view's copy."
    still_checked = "The view's value, and that it has that handle."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.UnderAnothersHandle):
            return None
        predicted = all(has(node.op_name, Trait.VIEWS) and not node.in_body for node in fact.operators)
        return f"{fact.operators[0].where()} under {fact.owner.label}" if predicted else None
