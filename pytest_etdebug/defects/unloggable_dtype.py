from pytest_etdebug.data import facts
from pytest_etdebug.defects.base import Defect

_UNLOGGABLE = {
    "HALF": "float16",
    "BFLOAT16": "bfloat16",
    "COMPLEX32": "complex32",
    "COMPLEX64": "complex64",
    "COMPLEX128": "complex128",
    "UINT32": "uint32",
    "UINT64": "uint64",
    "FLOAT8E5M2": "float8_e5m2",
    "FLOAT8E4M3FN": "float8_e4m3fn",
}


class UnloggableDtype(Defect):
    id = "unloggable-dtype"
    summary = "Logging a float16, bfloat16 or complex tensor corrupts the dump."
    remedy = "Run without a debug buffer, or check values in float32."
    still_checked = "Handles, in a run without a debug buffer, and values, which a copy of the program returns."

    def predict(self, fact: object) -> str | None:
        """The runtime ends normally. Its dump then does not decode, or decodes without those tensors."""
        if not isinstance(fact, facts.RanWithValues) or fact.failure not in (None, "damaged dump"):
            return None
        names = (name for scalar_type, name in _UNLOGGABLE.items() if scalar_type in fact.program.logged_dtypes)
        return next((f"{name} tensors" for name in names if f"torch.{name}" not in fact.dtypes), None)
