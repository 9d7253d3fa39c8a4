"""The single values of a case file, as people type them."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StringConstraints

from pytest_etdebug._util.import_strings import is_reference
from pytest_etdebug._util.validation import must_be


@dataclass(frozen=True)
class ImportString:
    """A ``module:attribute``."""

    text: str

    def __str__(self) -> str:
        return self.text


def _number(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, int) and abs(value) >= 2**63):
        raise must_be("a number")
    return value


def reference(value: Any) -> ImportString:
    if not is_reference(text := value.strip() if isinstance(value, str) else value):
        raise must_be("module:attribute, such as models:MLP")
    return ImportString(text)


def _identifier(name: str) -> str:
    if not name.isidentifier():
        raise must_be("an identifier")
    return name


Word = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v, json_schema_input_type=str | float),
]
Identifier = Annotated[Word, AfterValidator(_identifier)]
Number = Annotated[float | int, BeforeValidator(_number)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
ReferenceText = Annotated[ImportString, PlainValidator(reference, json_schema_input_type=str)]
