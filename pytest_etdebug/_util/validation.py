"""Validates YAML against a pydantic model, and words the first complaint with its line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import PydanticCustomError, core_schema

from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug._util.yaml_files import Items, Table, YAMLError

_T = TypeVar("_T")
_WANTED_BY_ERROR_TYPE = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "greater": "zero or more",
    "bool": "true or false",
    "string": "a word",
    "model": "a mapping",
    "dict": "a mapping",
}


def must_be(what: str) -> PydanticCustomError:
    return PydanticCustomError("must_be", what)


def mistake_at(key: object, cause: str) -> PydanticCustomError:
    """For a validator of a whole mapping, to point at one key's line."""
    return PydanticCustomError("mistake", "{cause}", {"cause": cause, "key": key})


def checked_by(convert: Callable[[Any], Any]) -> AfterValidator:
    def validate(value: Any) -> Any:
        try:
            return convert(value)
        except ETDebugError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate)


class OneOrMore:
    """Marks a list for which one value may stand."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_before_validator_function(
            lambda value: value if isinstance(value, list) else [value], handler(source)
        )

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        array = handler(schema)
        return {"anyOf": [array["items"], array]}


class Section(BaseModel):
    """A mapping with fixed keys. A key without a value counts as absent."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in keys and not cls.is_free_key(str(key)):
                raise mistake_at(key, unknown("key", key, keys))
        return {key: value for key, value in given.items() if key in keys and value is not None}

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return False


def validated(kind: type[_T], document: Any, path: Path) -> _T:
    try:
        return TypeAdapter(kind).validate_python(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    context = error.get("ctx", {})
    line, name = locate(document, [*error["loc"], *([context["key"]] if "key" in context else [])])
    wanted = error["msg"] if error["type"] == "must_be" else _WANTED_BY_ERROR_TYPE.get(error["type"].partition("_")[0])
    if wanted:
        raise YAMLError(path, line, f"{name} must be {wanted}, not {_described(error['input'])}")
    if error["type"] == "missing" and name == error["loc"][-1]:
        raise YAMLError(path, line, f"{name} has no value")
    if error["type"] == "missing":
        raise YAMLError(path, line, f"{name} has no {error['loc'][-1]}")
    raise YAMLError(path, line, str(context.get("error") or context.get("cause") or f"{name}: {error['msg']}"))


def locate(document: Any, keys: Sequence[object]) -> tuple[int, str]:
    """The line and the name of a value. Keys that the file lacks, such as pydantic's union tags, are passed over."""
    line, name = getattr(document, "line", 1), "the file"
    for key in keys:
        if isinstance(document, Table | Items) and key in document.lines:
            name = f"an item of {name}" if isinstance(document, Items) else str(key)
            line, document = document.lines[key], document[key]  # type: ignore[call-overload]
    return line, name


def _described(value: Any) -> str:
    if value is None:
        return "empty"
    return "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(value)[:60]
