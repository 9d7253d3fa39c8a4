"""The typed model of a case's inputs and dynamic shapes."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, WithJsonSchema, model_validator
from typing_extensions import TypeAliasType

from pytest_etdebug._util.errors import unknown
from pytest_etdebug._util.validation import OneOrMore, Section, must_be
from pytest_etdebug.case_files.scalars import Count, Identifier, Number, Word

MAX_RANK = 16
DTYPES = (
    "float32", "float64", "float16", "bfloat16", "complex64", "int64", "int32", "int16", "int8", "uint8", "bool",
)  # fmt: skip
_DTYPE_ALIASES = {
    "float": "float32", "fp32": "float32", "double": "float64", "half": "float16", "fp16": "float16",
    "bf16": "bfloat16", "long": "int64", "int": "int32", "short": "int16", "cfloat": "complex64",
}  # fmt: skip


def _dtype(typed: str) -> str:
    name = typed.lower().removeprefix("torch.")
    if (name := _DTYPE_ALIASES.get(name, name)) not in DTYPES:
        raise ValueError(unknown("dtype", typed, DTYPES))
    return name


def _natural_dtype(values: Any) -> str:
    if isinstance(values, list):
        kinds = {_natural_dtype(value) for value in values}
        return kinds.pop() if len(kinds) == 1 else "float32"
    return "bool" if isinstance(values, bool) else "int64" if isinstance(values, int) else "float32"


def _shape_of(values: Any) -> tuple[int, ...]:
    if not isinstance(values, list):
        if not isinstance(values, int | float):
            raise ValueError(f"an item of values must be a number, not {values!r:.60}")
        return ()
    shapes = set(map(_shape_of, values))
    if len(shapes) > 1:
        raise ValueError("the rows of values differ in length")
    return (len(values), *next(iter(shapes), ()))


def _kind_of_input(value: Any) -> str:
    return "<list>" if isinstance(value, list) else "<mapping>" if isinstance(value, dict) else "<scalar>"


Input = TypeAliasType(  # type: ignore[misc]
    "Input",
    Annotated[
        Annotated[list["Input"], Tag("<list>")]  # type: ignore[misc]
        | Annotated["InputSpec", Tag("<mapping>")]
        | Annotated[Any, WithJsonSchema({"type": ["number", "boolean", "string", "null"]}), Tag("<scalar>")],
        Discriminator(_kind_of_input),
    ],
)
Inputs = Annotated[list[Input], OneOrMore()]  # type: ignore[misc]


class InputSpec(Section):
    """A tensor, or one container of inputs."""

    shape: Annotated[list[Count], OneOrMore()] | None = None
    dtype: Annotated[Word, AfterValidator(_dtype), Field(examples=list(DTYPES))] | None = None
    low: Number | None = None
    high: Number | None = None
    fill: Number | None = None
    values: Any = None
    channels_last: bool = False
    as_tuple: Inputs | None = Field(None, alias="tuple")
    as_list: Inputs | None = Field(None, alias="list")
    as_dict: dict[Any, Input] | None = Field(None, alias="dict")

    @property
    def container(self) -> Any:
        if self.as_tuple is not None:
            return tuple(self.as_tuple)
        return self.as_dict if self.as_list is None else self.as_list

    @property
    def sizes(self) -> tuple[int, ...]:
        return _shape_of(self.values) if self.shape is None else tuple(self.shape)

    @property
    def element_type(self) -> str:
        return self.dtype or _natural_dtype(self.values)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = self.model_fields_set
        if self.container is not None:
            if len(given) > 1:
                raise ValueError(f"{type(self.container).__name__} must stand alone in its mapping")
            return self
        if not given & {"shape", "values"}:
            raise ValueError("a tensor needs a shape or values")
        contents = [key for key in ("fill", "values", "low" if "low" in given else "high") if key in given]
        if len(contents) > 1:
            raise ValueError(f"a tensor can't have both {contents[0]} and {contents[1]}")
        if "values" in given and (count := math.prod(_shape_of(self.values))) != math.prod(self.sizes):
            raise ValueError(f"{count} values don't fill the shape {list(self.sizes)}")
        if len(self.sizes) > MAX_RANK:
            raise ValueError(f"the shape is over the limit of {MAX_RANK} dimensions")
        if self.low is not None and self.high is not None and not self.low < self.high:
            raise ValueError(f"low must be less than high, and {self.low} is not less than {self.high}")
        if self.channels_last and len(self.sizes) != 4:
            raise ValueError("channels_last needs a shape with four dimensions")
        return self


def elements_in(value: Any) -> int:
    if isinstance(value, InputSpec):
        return math.prod(size or 1 for size in value.sizes) if value.container is None else elements_in(value.container)
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(map(elements_in, members))


class Dimension(Section):
    """With no key, export decides."""

    name: Identifier | None = None
    min: Count | None = None
    max: Count | None = None


def _named(value: Any) -> Any:
    if isinstance(value, str):
        return {} if value.strip().lower() == "auto" else {"name": value}
    return value


def _kind_of_shapes(value: Any) -> str:
    if not isinstance(value, dict):
        return "<list>" if isinstance(value, list) else "<static>"
    if list(value) == ["tuple"]:
        return "<tuple>"
    return "<tensor>" if all(str(key).isdecimal() and len(str(key)) < 3 for key in value) else "<named>"


def _static(value: Any) -> None:
    if value is not None:
        raise must_be("a mapping")


_Dimension = Annotated[Dimension, BeforeValidator(_named, json_schema_input_type=Dimension | str)]
Shapes = TypeAliasType(  # type: ignore[misc]
    "Shapes",
    Annotated[
        Annotated[list["Shapes"], Tag("<list>")]  # type: ignore[misc]
        | Annotated[dict[int, _Dimension], Tag("<tensor>")]
        | Annotated[
            dict[str, Annotated[list["Shapes"], OneOrMore()]],  # type: ignore[misc]
            AfterValidator(lambda one: tuple(one["tuple"])),
            Tag("<tuple>"),
        ]
        | Annotated[dict[Any, "Shapes"], Tag("<named>")]  # type: ignore[misc]
        | Annotated[None, BeforeValidator(_static), Tag("<static>")],
        Discriminator(_kind_of_shapes),
    ],
)
