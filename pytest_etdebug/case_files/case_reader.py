"""Reads a case file. Every complaint has the file, the line and the cause."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytest_etdebug._util import yaml_files
from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug._util.validation import locate, validated
from pytest_etdebug._util.yaml_files import Table, YAMLError
from pytest_etdebug.case_files.case_schema import CaseDocument, CaseKeys, Command
from pytest_etdebug.case_files.inputs import elements_in
from pytest_etdebug.case_files.scalars import ImportString
from pytest_etdebug.data.case import CommandRunner, runner_name

MAX_BYTES = 2**20
MAX_VALUES = 200_000
MAX_ELEMENTS = 2**28


@dataclass(frozen=True)
class CaseSpec:
    """A case with its defaults: checked, but with nothing imported or generated yet."""

    path: Path
    keys: CaseKeys
    typed: Table = field(repr=False)
    """The same keys as they stand in the file, for their lines."""

    @property
    def backends(self) -> list[Any]:
        return self.keys.backends or ["portable"]

    def line_of(self, *keys: object) -> int:
        return locate(self.typed, keys)[0]

    def mistake(self, cause: str, *keys: object) -> YAMLError:
        return YAMLError(self.path, self.line_of(*keys), cause)

    def reason_to(self, action: Literal["skip", "xfail"], backend: str | ImportString) -> str | None:
        reasons = getattr(self.keys, action)
        if isinstance(reasons, dict):
            return next((reason for key, reason in reasons.items() if str(key) == str(backend)), None)
        return f"{action} in the case file" if reasons is True else reasons or None

    def runner(self) -> Any:
        given = self.keys.runner
        if isinstance(given, str):
            name, equals, path = given.rpartition("=")
            return runner_name(name + equals + self._from_here(path.strip()))
        if not isinstance(given, Command):
            return given
        argv = list(map(self._from_here, given.command))
        try:
            return CommandRunner(argv, timeout=given.timeout, backends=given.backends, time_unit=given.time_unit)
        except ETDebugError as error:
            raise self.mistake(str(error), "runner") from None

    def _from_here(self, word: str) -> str:
        return str(self.path.parent / word) if word.startswith(("./", "../")) else word


def read(path: Path) -> list[CaseSpec]:
    cases: dict[str, CaseSpec] = {}
    for document in yaml_files.read(path, MAX_BYTES, MAX_VALUES):
        file = validated(CaseDocument, document, path)
        listed = document.get("cases") or []
        for own, typed in zip(file.cases, listed if isinstance(listed, list) else [listed], strict=False):
            case = CaseSpec(path, _merged(file.defaults, own), _merged_lines(document.get("defaults"), typed))
            _check(case, own)
            if (first := cases.setdefault(case.keys.name, case)) is not case:
                cause = f"the case name {case.keys.name!r} is repeated; it first stands on line {first.line_of()}"
                raise case.mistake(cause)
    if not cases:
        raise YAMLError(path, 1, "the file has no cases, so it would check nothing")
    return list(cases.values())


def _merged(defaults: CaseKeys, own: CaseKeys) -> CaseKeys:
    backends = own.backends or own.backend or defaults.backends or defaults.backend
    given = {key: getattr(own, key) for key in own.model_fields_set}
    return defaults.model_copy(update=given | {"backends": backends, "backend": None})


def _merged_lines(defaults: Table | None, own: Table) -> Table:
    merged = Table()
    merged.line, merged.lines = own.line, {}
    for table in filter(None, (defaults, own)):
        for key, value in table.items():
            if value is not None:
                name = "backends" if key == "backend" else key
                merged[name], merged.lines[name] = value, table.lines[key]
    return merged


def _check(case: CaseSpec, own: CaseKeys) -> None:
    """What only the case and its defaults together can get wrong."""
    for key in ("name", "model"):
        if not getattr(case.keys, key):
            raise case.mistake(f"this case has no {key}")
    if elements_in([case.keys.inputs, case.keys.kwargs]) > MAX_ELEMENTS:
        raise case.mistake(f"this case's tensors are over the limit of {MAX_ELEMENTS:,} elements", "inputs", 0)
    case.runner()
    # A reason among the defaults is for the cases that have its backend.
    for action, reasons in (("skip", own.skip), ("xfail", own.xfail)):
        for backend in reasons if isinstance(reasons, dict) and case.keys.backends else ():
            if backend not in case.backends:
                cause = unknown("backend of this case", str(backend), map(str, case.backends))
                raise case.mistake(cause, action, str(backend))
