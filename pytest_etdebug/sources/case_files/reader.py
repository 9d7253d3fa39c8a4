"""Reads a case file. Every complaint has the file, the line and the cause."""

import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_etdebug._util import yaml_files as _yaml
from pytest_etdebug._util.errors import unknown
from pytest_etdebug._util.references import is_reference
from pytest_etdebug.data.case import CommandRunner, preset_name, runner_name
from pytest_etdebug.data.rules import rule_ids
from pytest_etdebug.sources.case_files import inputs
from pytest_etdebug.sources.case_files.fields import Field
from pytest_etdebug.sources.case_files.specs import CaseSpec, Reference, label

MAX_BYTES = 2**20
MAX_VALUES = 200_000
CASE_KEYS = (
    "name", "model", "args", "inputs", "kwargs", "dynamic_shapes", "backends", "backend", "passes", "runner",
    "allow", "rtol", "atol", "snapshot", "seed", "skip", "xfail",
)  # fmt: skip


def read(path: Path) -> list[CaseSpec]:
    documents = _yaml.parse(_yaml.decode(_yaml.read_bytes(path, MAX_BYTES), path), path, MAX_VALUES)
    cases: dict[str, CaseSpec] = {}
    for document in documents:
        top = Field(document, "the file", path, getattr(document, "line", 1))
        if not isinstance(document, dict):
            top.expected("a mapping with the key cases")
        # As in other YAML formats, keys that start with x- or a dot are only a home for anchors.
        table = top.table(
            ["cases", "defaults", "$schema", *(key for key in document if str(key).startswith(("x-", ".")))]
        )
        defaults = _case_table(table["defaults"]) if "defaults" in table else {}
        for field in table["cases"].items() if "cases" in table else ():
            case = _case(field, defaults | _case_table(field))
            if case.name in cases:
                field.fail(f"the case name {case.name!r} is repeated; it first stands on line {cases[case.name].line}")
            cases[case.name] = case
    if not cases:
        raise _yaml.YAMLError(path, 1, "the file has no cases, so it would check nothing")
    return list(cases.values())


def _case_table(field: Field) -> dict[str, Field]:
    table = field.table(CASE_KEYS)
    if "backend" in table:
        if "backends" in table:
            table["backend"].fail("backend and backends mean the same; keep one")
        table["backends"] = table.pop("backend")
    return table


def _case(field: Field, table: dict[str, Field]) -> CaseSpec:
    for key in ("name", "model"):
        if key not in table:
            field.fail(f"this case has no {key}")
    name = unicodedata.normalize("NFC", table.pop("name").text())
    if "::" in name or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        field.fail(f"the case name {name!r} can't be part of a test id; leave out '::' and control characters")
    backends = _backends(table["backends"]) if "backends" in table else CaseSpec.backends
    reader = inputs.InputReader()

    def or_reference(read: Callable[[Field], Any]) -> Callable[[Field], Any]:
        return lambda field: field.reference() if is_reference(field.value) else read(field)

    readers: dict[str, Callable[[Field], Any]] = {
        "model": Field.reference,
        "args": lambda field: _plain(field.value if isinstance(field.value, dict | list) else [field.value]),
        "inputs": or_reference(lambda field: tuple(reader.value(item) for item in field.items())),
        "kwargs": or_reference(reader.named),
        "dynamic_shapes": or_reference(inputs.dynamic_shapes),
        "backends": lambda field: backends,
        "passes": lambda field: tuple(item.reference() for item in field.items()),
        "runner": or_reference(_runner),
        "allow": lambda field: frozenset().union(*(item.checked(lambda v: rule_ids([v])) for item in field.items())),
        "rtol": Field.size,
        "atol": Field.size,
        "snapshot": Field.flag,
        "seed": _seed,
        "skip": lambda field: _reasons(field, backends if "backends" in table else None),
        "xfail": lambda field: _reasons(field, backends if "backends" in table else None),
    }
    return CaseSpec(field.path, field.line, name, **{key: readers[key](value) for key, value in table.items()})


def _plain(value: Any) -> Any:
    """Without the line numbers, since these values reach the user's constructor."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _seed(field: Field) -> int:
    if field.count() >= 2**32:
        field.expected(f"less than {2**32}")
    return field.count()


def _backend(field: Field) -> str | Reference:
    return field.reference() if ":" in field.text() else field.checked(lambda _: preset_name(field.text()))


def _backends(field: Field) -> tuple[str | Reference, ...]:
    found: dict[str, str | Reference] = {}
    for item in field.items():
        backend = _backend(item)
        if label(backend) in found:
            item.fail(f"the backend {label(backend)} is repeated")
        found[label(backend)] = backend
    if not found:
        field.fail("backends is empty, so this case would check nothing")
    return tuple(found.values())


def _runner(field: Field) -> str | CommandRunner:
    if not isinstance(field.value, dict):
        return field.checked(lambda _: runner_name(field.text()))
    table = field.table(("command", "timeout", "backends"))
    if "command" not in table:
        field.fail("the runner has no command")
    argv = [item.text() for item in table["command"].items()]
    argv = [str(field.path.parent / word) if word.startswith(("./", "../")) else word for word in argv]
    timeout = table["timeout"].size() if "timeout" in table else None
    backends = [item.text() for item in table["backends"].items()] if "backends" in table else None
    return field.checked(lambda _: CommandRunner(argv, timeout=timeout, backends=backends))


def _reasons(field: Field, backends: tuple[str | Reference, ...] | None) -> dict[str | None, str]:
    if isinstance(field.value, bool):
        return {None: f"{field.name} in the case file"} if field.value else {}
    if not isinstance(field.value, dict):
        return {None: field.text()}
    reasons: dict[str | None, str] = {}
    for key, entry in field.entries().items():
        backend = label(_backend(Field(key, "a backend", field.path, entry.line)))
        if backends is not None and backend not in map(label, backends):
            entry.fail(unknown("backend of this case", key, map(label, backends)))
        reasons[backend] = entry.text()
    return reasons
