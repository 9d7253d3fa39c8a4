"""All use of ExecuTorch's private fields and modules, so that a rename upstream gives one clear message."""

import copy
import importlib
import json
from importlib.metadata import version
from typing import Any

from pytest_etdebug._util.errors import ETDebugError

MAP_FIELDS = {
    "handle map": "_debug_handle_map",
    "delegate map": "_delegate_map",
    "num outs map": "_instruction_id_to_num_outs_map",
}


class Incompatible(ETDebugError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"ExecuTorch {version('executorch')} has no {what}, which pytest-etdebug reads. "
            "Upgrade pytest-etdebug, or install an ExecuTorch that it supports."
        )


def _read(owner: Any, field: str) -> Any:
    try:
        return getattr(owner, field)
    except AttributeError:
        raise Incompatible(f"{getattr(owner, '__name__', type(owner).__name__)}.{field}") from None


def _member(module: str, name: str) -> Any:
    try:
        return _read(importlib.import_module(module), name)
    except ImportError:
        raise Incompatible(module) from None


def raw_maps(record: Any) -> dict[str, Any]:
    return {name: _read(record, field) for name, field in MAP_FIELDS.items()}


def _with_maps(record: Any, maps: dict[str, Any]) -> Any:
    duplicate = copy.copy(record)
    for name, value in maps.items():
        setattr(duplicate, MAP_FIELDS[name], value)
    return duplicate


def with_string_keys(record: Any) -> Any:
    """A shallow copy whose maps have the key types that they have in a file."""
    return _with_maps(record, json.loads(json.dumps(raw_maps(record), default=int)))


def narrowed(record: Any, method: str, program: Any) -> Any:
    """A shallow copy that has only one method, under the name that the Inspector looks for."""
    maps = {name: {"forward": value[method]} for name, value in raw_maps(record).items() if method in (value or ())}
    duplicate = _with_maps(record, maps)
    duplicate.edge_dialect_program = program
    return duplicate


def representative_inputs(record: Any) -> Any:
    return _read(record, "_representative_inputs")


def record_of(owner: Any) -> Any:
    """The record inside an Inspector or an edge manager."""
    return _read(owner, "_etrecord")


def instruction_id(event: Any) -> int | None:
    found: int | None = _read(event, "_instruction_id")
    return found


def schema_name(target: Any) -> str | None:
    """``aten::add`` for any overload of it, and ``None`` for what is no operator."""
    schema = getattr(target, "_schema", None)
    return None if schema is None else str(schema.name)


def is_random(target: Any) -> bool:
    tags = getattr(getattr(target, "_op", target), "tags", ())
    return any(tag.name == "nondeterministic_seeded" for tag in tags)


def empty_program(method: str) -> bytes:
    """A ``.pte`` whose one method does nothing, made without lowering."""
    schema = importlib.import_module("executorch.exir.schema")
    plan = schema.ExecutionPlan(
        method, schema.ContainerMetadata("", ""), [], [], [], [schema.Chain([], [], [], None)], [], [], [0]
    )
    program = schema.Program(0, [plan], [schema.Buffer(b"")], [], [], schema.SubsegmentOffsets(0, []))
    serializer = "executorch.exir._serialize._program"
    return bytes(_member(serializer, "serialize_pte_binary")(_member(serializer, "PTEFile")(program)))
