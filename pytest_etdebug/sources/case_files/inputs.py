"""Reads the inputs and the dynamic shapes of a case."""

import math
from typing import Any

from pytest_etdebug._util.errors import unknown
from pytest_etdebug.sources.case_files.fields import Field
from pytest_etdebug.sources.case_files.specs import DimSpec, TensorSpec

MAX_ELEMENTS = 2**28
MAX_RANK = 16
DTYPES = (
    "float32", "float64", "float16", "bfloat16", "complex64", "int64", "int32", "int16", "int8", "uint8", "bool",
)  # fmt: skip
TENSOR_KEYS = ("shape", "dtype", "low", "high", "fill", "values", "channels_last")
CONTAINERS = ("tuple", "list", "dict")
_DTYPE_ALIASES = {
    "float": "float32", "fp32": "float32", "double": "float64", "half": "float16", "fp16": "float16",
    "bf16": "bfloat16", "long": "int64", "int": "int32", "short": "int16", "cfloat": "complex64",
}  # fmt: skip


class InputReader:
    """One for each case, since the limit is on all its tensors together."""

    def __init__(self) -> None:
        self._elements = 0

    def value(self, field: Field) -> Any:
        if isinstance(field.value, list):
            return [self.value(item) for item in field.items()]
        if not isinstance(field.value, dict):
            return field.value
        table = field.table(TENSOR_KEYS + CONTAINERS)
        container = next((key for key in CONTAINERS if key in table), None)
        if container is None:
            return self._tensor(field, table)
        if len(table) > 1:
            field.fail(f"{container} must stand alone in its mapping")
        if container == "dict":
            return self.named(table["dict"])
        return (tuple if container == "tuple" else list)(self.value(item) for item in table[container].items())

    def named(self, field: Field) -> dict[Any, Any]:
        return {key: self.value(entry) for key, entry in field.entries().items()}

    def _tensor(self, field: Field, table: dict[str, Field]) -> TensorSpec:
        if "shape" not in table and "values" not in table:
            field.fail("a tensor needs a shape or values")
        contents = [key for key in ("fill", "values", "low" if "low" in table else "high") if key in table]
        if len(contents) > 1:
            field.fail(f"a tensor can't have both {contents[0]} and {contents[1]}")
        values, shape = (table["values"].value, _shape_of(table["values"])) if "values" in table else (None, ())
        if "shape" in table:
            given, shape = shape, tuple(item.count() for item in table["shape"].items())
            if values is not None and math.prod(given) != math.prod(shape):
                field.fail(f"{math.prod(given)} values don't fill the shape {list(shape)}")
        if len(shape) > MAX_RANK:
            field.fail(f"the shape is over the limit of {MAX_RANK} dimensions")
        self._elements += math.prod(size or 1 for size in shape)
        if self._elements > MAX_ELEMENTS:
            field.fail(f"this case's tensors are over the limit of {MAX_ELEMENTS:,} elements")
        low, high, fill = (table[key].number() if key in table else None for key in ("low", "high", "fill"))
        if low is not None and high is not None and not low < high:
            field.fail(f"low must be less than high, and {low} is not less than {high}")
        channels_last = "channels_last" in table and table["channels_last"].flag()
        if channels_last and len(shape) != 4:
            field.fail("channels_last needs a shape with four dimensions")
        dtype = _dtype(table["dtype"]) if "dtype" in table else _natural_dtype(values)
        return TensorSpec(shape, dtype, field.line, low, high, fill, values, channels_last)


def _dtype(field: Field) -> str:
    name = field.text().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        field.fail(unknown("dtype", field.text(), DTYPES))
    return name


def _natural_dtype(values: Any) -> str:
    if isinstance(values, list):
        kinds = {_natural_dtype(value) for value in values}
        return kinds.pop() if len(kinds) == 1 else "float32"
    return "bool" if isinstance(values, bool) else "int64" if isinstance(values, int) else "float32"


def _shape_of(field: Field) -> tuple[int, ...]:
    if not isinstance(field.value, list):
        if not isinstance(field.value, bool):
            field.number()
        return ()
    shapes = {_shape_of(item) for item in field.items()}
    if len(shapes) > 1:
        field.fail("the rows of values differ in length")
    return (len(field.value), *next(iter(shapes), ()))


def dynamic_shapes(field: Field) -> Any:
    """As ``torch.export.export`` takes them: a list by position, or a mapping by argument name."""
    shapes = _shapes(field)
    one_tensor = isinstance(shapes, dict) and all(isinstance(key, int) for key in shapes)
    return (shapes,) if one_tensor else tuple(shapes) if isinstance(shapes, list) else shapes


def _shapes(field: Field) -> Any:
    if field.value is None:
        return None
    if isinstance(field.value, list):
        return [_shapes(item) for item in field.items()]
    entries = field.entries()
    if list(entries) == ["tuple"]:
        return tuple(_shapes(item) for item in entries["tuple"].items())
    if all(str(key).isdecimal() and len(str(key)) < 3 for key in entries):
        return {int(key): _dimension(entry) for key, entry in entries.items()}
    return {key: _shapes(entry) for key, entry in entries.items()}


def _dimension(field: Field) -> DimSpec:
    if isinstance(field.value, str) and field.value.strip().lower() == "auto":
        return DimSpec()
    table = {"name": field} if isinstance(field.value, str) else field.table(("name", "min", "max"))
    name = table["name"].text() if "name" in table else None
    if name is not None and not name.isidentifier():
        table["name"].expected("an identifier")
    return DimSpec(name, *(table[key].count() if key in table else None for key in ("min", "max")))
