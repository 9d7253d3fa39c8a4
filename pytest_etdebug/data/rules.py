"""The ids of the rules and of the known defects."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_etdebug._util.errors import ETDebugError, unknown

RULES = (
    "round-trip",
    "parity",
    "resolution",
    "missing-handle",
    "dangling-handle",
    "wrong-node",
    "foreign-handle",
    "unmapped-id",
    "silent-id",
    "num-outs",
    "value",
    "runtime",
)


@dataclass(frozen=True)
class Defect:
    summary: str
    remedy: str
    link: str = ""


DEFECTS = {
    "object-keys": Defect(
        "The Inspector resolves nothing from an ETRecord object.",
        "Save the record, and give the Inspector its path.",
        "https://github.com/pytorch/executorch/pull/23692",
    ),
    "substring-match": Defect(
        "The Inspector gives a delegate id the handles of another id whose text it contains.",
        "Use ids of one width, such as 100 to 199 or op_001, and log only mapped ids.",
    ),
    "forward-only": Defect(
        "The Inspector can't read a record with several methods, or without forward.",
        "Narrow a copy of the record to one method, named forward.",
    ),
    "control-flow-unmapped": Defect(
        "Instructions inside cond, map and scan have no entry in the handle map.",
        "Export the body as a method of its own to profile it.",
    ),
    "object-tuple-argument": Defect(
        "The Inspector raises on an ETRecord object whose graph has a tuple argument, as scan does.",
        "Save the record, and give the Inspector its path.",
    ),
    "constant-output": Defect(
        "The Inspector raises on a graph that returns a Python number.",
        "Return a tensor instead, or drop that output.",
    ),
    "unloggable-dtype": Defect(
        "Logging a float16, bfloat16 or complex tensor corrupts the dump.",
        "Run without a debug buffer, or check values in float32.",
    ),
    "unloggable-output": Defect(
        "Logging a None output aborts the runtime.",
        "Run without a debug buffer, or drop that output.",
    ),
    "strides-ignored": Defect(
        "The Inspector decodes a channels-last tensor without its strides, which scrambles it.",
        "Apply the strides from the dump, or export with contiguous inputs.",
    ),
    "state-counted-as-output": Defect(
        "A delegate's num outs counts the buffers that it updates, which the call does not return.",
        "Take that many fewer of the tensors that the call logs.",
    ),
    "several-inputs": Defect(
        "The Inspector raises on a dump that logs values for more than one input.",
        "Write one dump for each input, or leave out the debug buffer.",
    ),
}


def rule_ids(names: Iterable[object]) -> frozenset[str]:
    ids = [*RULES, *DEFECTS]
    spelled = {str(name).strip().lower().replace("_", "-"): name for name in names}
    for rule, name in spelled.items():
        if rule not in ids:
            raise ETDebugError(unknown("rule", name, ids))
    return frozenset(spelled)
