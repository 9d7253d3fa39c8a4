"""A value of a case file together with its place, and the checks that turn it into a plain type."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug._util.references import is_reference
from pytest_etdebug._util.yaml_files import Items, Table, YAMLError
from pytest_etdebug.sources.case_files.specs import Reference

_T = TypeVar("_T")


@dataclass(frozen=True)
class Field:
    value: Any
    name: str
    path: Path
    line: int

    def fail(self, cause: str) -> NoReturn:
        raise YAMLError(self.path, self.line, cause)

    def expected(self, what: str) -> NoReturn:
        value = self.value
        given = "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(value)[:60]
        self.fail(f"{self.name} must be {what}, not {'empty' if value is None else given}")

    def checked(self, convert: Callable[[Any], _T]) -> _T:
        try:
            return convert(self.value)
        except YAMLError:
            raise
        except ETDebugError as error:
            self.fail(str(error))

    def entries(self) -> dict[Any, "Field"]:
        if not isinstance(self.value, Table):
            self.expected("a mapping")
        return {key: Field(value, str(key), self.path, self.value.lines[key]) for key, value in self.value.items()}

    def table(self, keys: Iterable[str]) -> dict[str, "Field"]:
        """Only these keys may stand in it. One without a value counts as absent."""
        entries, keys = self.entries(), list(keys)
        for key, entry in entries.items():
            if key not in keys:
                entry.fail(unknown("key", key, keys))
        return {key: entry for key, entry in entries.items() if entry.value is not None}

    def items(self) -> list["Field"]:
        """One value may stand where a list does."""
        if not isinstance(self.value, Items):
            return [self]
        return [
            Field(value, f"an item of {self.name}", self.path, self.value.lines[i])
            for i, value in enumerate(self.value)
        ]

    def text(self) -> str:
        if type(self.value) not in (str, int, float) or not str(self.value).strip():
            self.expected("a word")
        return str(self.value).strip()

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            self.expected("true or false")
        return self.value

    def number(self) -> float:
        if type(self.value) not in (int, float) or (isinstance(self.value, int) and abs(self.value) >= 2**63):
            self.expected("a number")
        return self.value  # type: ignore[no-any-return]

    def size(self) -> float:
        if not 0 <= self.number() < math.inf:
            self.expected("zero or more")
        return self.number()

    def count(self) -> int:
        if self.size() != int(self.size()):
            self.expected("a whole number")
        return int(self.value)

    def reference(self) -> Reference:
        text = self.value.strip() if isinstance(self.value, str) else self.value
        if not is_reference(text):
            self.expected("module:attribute, such as models:MLP")
        return Reference(text, self.line)
