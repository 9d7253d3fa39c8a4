"""The typed model of a case file. It validates the files, and ``python -m`` on it prints their JSON Schema."""

import json
import unicodedata
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, model_validator
from pydantic.json_schema import GenerateJsonSchema

from pytest_etdebug._util.import_strings import is_reference
from pytest_etdebug._util.validation import OneOrMore, Section, checked_by, mistake_at, must_be
from pytest_etdebug.case_files.inputs import Input, Inputs, Shapes
from pytest_etdebug.case_files.scalars import Count, ImportString, ReferenceText, Size, Word, reference
from pytest_etdebug.data.case import runner_name
from pytest_etdebug.lowering.presets import PRESETS, preset_name
from pytest_etdebug.rules.registry import rule_ids


def _case_name(typed: str) -> str:
    name = unicodedata.normalize("NFC", typed)
    if "::" in name or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError(f"the case name {name!r} can't be part of a test id; leave out '::' and control characters")
    return name


def _distinct(backends: list[str | ImportString]) -> list[str | ImportString]:
    if not backends:
        raise ValueError("backends is empty, so this case would check nothing")
    for position, backend in enumerate(backends):
        if backend in backends[:position]:
            raise mistake_at(position, f"the backend {backend} is repeated")
    return backends


def _above_zero(number: float) -> float:
    if not number:
        raise must_be("above zero")
    return number


def _plain(value: Any) -> Any:
    """Without the line numbers, since these values reach the user's constructor."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _kind(value: Any) -> str:
    return "<reference>" if is_reference(value) else "<given>"


def _kind_of_choice(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict) else "<flag>" if isinstance(value, bool) else "<word>"


class Command(Section):
    command: Annotated[list[Word], OneOrMore()]
    timeout: Size | None = None
    backends: Annotated[list[Word], OneOrMore()] | None = None
    time_unit: Word = "ns"


def _runner(typed: str) -> str | ImportString:
    """A path that starts at the case file is left as typed, for the reader to complete."""
    if is_reference(typed):
        return ImportString(typed)
    name = runner_name(typed)
    return typed if typed.rpartition("=")[2].strip().startswith(("./", "../")) else name


_Imported = Annotated[ReferenceText, Tag("<reference>")]
_Backend = Annotated[
    Word,
    checked_by(lambda text: reference(text) if ":" in text else preset_name(text)),
    Field(examples=sorted(PRESETS)),
]
_Backends = Annotated[list[_Backend], OneOrMore(), AfterValidator(_distinct)]
_Runner = Annotated[
    Annotated[Command, Tag("<mapping>")] | Annotated[Word, checked_by(_runner), Tag("<word>")],
    Discriminator(lambda value: "<mapping>" if isinstance(value, dict) else "<word>"),
]
_Reasons = Annotated[
    Annotated[dict[_Backend, Word], Tag("<mapping>")] | Annotated[bool, Tag("<flag>")] | Annotated[Word, Tag("<word>")],
    Discriminator(_kind_of_choice),
]


class CallKeys(Section):
    inputs: Inputs = []  # noqa: RUF012
    """The positional inputs."""
    kwargs: dict[Any, Input] | None = None
    """The keyword inputs, if they are not the example's."""
    method: Word | None = None
    """The method to call, if the model has several."""


def _some_calls(calls: list[Any]) -> list[Any]:
    if not calls:
        raise ValueError("calls is empty, so nothing would run; leave it out to run the example")
    return calls


def _kind_of_call(value: Any) -> str:
    return "<mapping>" if isinstance(value, dict) and value.keys() & CallKeys.model_fields.keys() else "<given>"


_Call = Annotated[
    Annotated[CallKeys, Tag("<mapping>")] | Annotated[Inputs, Tag("<given>")], Discriminator(_kind_of_call)
]
_Calls = Annotated[list[_Call], AfterValidator(_some_calls)]


class CaseKeys(Section):
    name: Annotated[Word, AfterValidator(_case_name)] = ""
    """The test is called name[backend]."""
    model: ReferenceText | None = None
    """A module, an ExportedProgram, a dict of them, or a class or function that makes one."""
    args: Annotated[Any, AfterValidator(lambda v: _plain(v if isinstance(v, dict | list) else [v]))] = ()
    """Arguments of the model's class or function: a mapping by name, or a list."""
    inputs: Annotated[_Imported | Annotated[Inputs, Tag("<given>")], Discriminator(_kind)] | None = None
    """The positional inputs, or module:attribute."""
    kwargs: Annotated[_Imported | Annotated[dict[Any, Input], Tag("<given>")], Discriminator(_kind)] | None = None
    """The keyword inputs, or module:attribute."""
    calls: Annotated[_Imported | Annotated[_Calls, Tag("<given>")], Discriminator(_kind)] | None = None
    """What runs, in order, in place of the example. Or module:attribute."""
    dynamic_shapes: Annotated[_Imported | Annotated[Shapes, Tag("<given>")], Discriminator(_kind)] | None = None
    """For each input, dimension to {name, min, max}, a name or auto. Or module:attribute."""
    backends: _Backends | None = None
    """One test for each. A preset, or module:attribute."""
    backend: _Backends | None = None
    """The same as backends."""
    passes: Annotated[list[ReferenceText], OneOrMore()] = []  # noqa: RUF012
    """Passes for the edge graph. A class is instantiated."""
    runner: _Runner | None = None
    """local, none, executor_runner=PATH, example_runner=PATH, module:attribute, or a command."""
    allow: Annotated[list[Annotated[Word, checked_by(lambda rule: min(rule_ids([rule])))]], OneOrMore()] = []  # noqa: RUF012
    """Rule ids to treat as notes."""
    rtol: Size | None = None
    """Relative tolerance for values."""
    atol: Size | None = None
    """Absolute tolerance for values."""
    max_error: Annotated[Size, AfterValidator(_above_zero)] | None = None
    """The largest relative distance of an output from the float model's."""
    reference: ReferenceText | None = None
    """The float model, for one that is quantized already. It is made as model is, with the same args and seed."""
    snapshot: bool = True
    """Whether to compare a snapshot."""
    seed: Annotated[Count, Field(lt=2**32)] = 0
    """Seeds the model's weights and the inputs."""
    skip: _Reasons = False
    """A reason, or reasons by backend."""
    xfail: _Reasons = False
    """A reason, or reasons by backend."""

    @model_validator(mode="after")
    def _has_one_list_of_backends(self) -> Self:
        if self.backend and self.backends:
            raise mistake_at("backend", "backend and backends mean the same; keep one")
        return self


class CaseDocument(Section):
    model_config = ConfigDict(
        title="pytest-etdebug case file",
        json_schema_extra={"patternProperties": {r"^(x-|\.|\$schema$)": {"description": "A home for anchors."}}},
    )

    cases: Annotated[list[CaseKeys], OneOrMore()] = []  # noqa: RUF012
    defaults: CaseKeys = CaseKeys()
    """Merged into each case."""

    @classmethod
    def is_free_key(cls, key: str) -> bool:
        return key.startswith(("x-", ".")) or key == "$schema"


class _Schema(GenerateJsonSchema):
    def tagged_union_schema(self, schema: Any) -> Any:
        """Our alternatives overlap, which oneOf forbids."""
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = CaseDocument.model_json_schema(schema_generator=_Schema)
    return json.dumps({"$schema": _Schema.schema_dialect} | schema, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
