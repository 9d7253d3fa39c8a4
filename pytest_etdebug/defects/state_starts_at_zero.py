from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect


class StateStartsAtZero(Defect):
    id = "state-starts-at-zero"
    summary = "The program starts a mutable buffer at zero, though the model has other values in it."
    remedy = "Give `ExecutorchBackendConfig` the pass `InitializedMutableBufferPass([NAME])`."
    still_checked = "Values, from a buffer of zeros. `max_error` counts the difference."

    def predict(self, fact: object) -> str | None:
        return f"buffer {fact.name}" if isinstance(fact, facts.ForgottenBuffer) else None
