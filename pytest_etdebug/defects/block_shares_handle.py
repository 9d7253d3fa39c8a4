from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.defects.base import Defect


class BlockSharesHandle(Defect):
    id = "block-shares-handle"
    summary = "to_edge gives all the operators of a no_grad or autocast block one handle, and drops their modules."
    remedy = "Take the block out of forward, and export under torch.no_grad()."
    still_checked = "Their values, and that each event has the block's handle."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.UnderAnothersHandle) or not has(fact.owner.op_name, Trait.HOLDS_A_BLOCK):
            return None
        return some((node.where() for node in fact.operators), 3)
