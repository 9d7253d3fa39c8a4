from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class StateCountedAsOutput(Defect):
    id = "state-counted-as-output"
    summary = "A delegate's num outs counts the buffers that it updates, which the call does not return."
    remedy = "Subtract the number of updated buffers from num outs."
    still_checked = "That num outs is too high by exactly that number."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongNumOuts) or not fact.call.kept_results:
            return None
        real = len(fact.call.results)
        predicted = fact.recorded == real + fact.call.kept_results
        return f"instruction {fact.call.index} returns {real}, not {fact.recorded}" if predicted else None
