"""An observed lowering as the source of a function, from which passes and options can be left out."""

import copy
import inspect
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from torch.export import ExportedProgram

from pytest_etdebug.data.trace import LoweringCall
from pytest_etdebug.explain.reduction.spelling import EDGE_PROGRAM, Imports, Unspellable
from pytest_etdebug.lowering.pass_forms import as_given

_PASSES_ALONE = """def to_edge(model, inputs):
    exported = {export}
    return exir.to_edge(exported, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False))


def transform(edge):
{statements}
    return edge"""


@dataclass(frozen=True, eq=False)
class Part:
    """A pass, a partitioner or an option."""

    slot: tuple[int, str]
    """The call's position, and the argument."""
    text: str
    imports: Imports
    problem: str | None = None
    """Why the part can't be written as Python source, so that ``text`` only refers to the live object."""
    pass_object: Any = None

    @property
    def statement(self) -> str:
        return self.text if self.slot[1] == "function" else f"edge = edge.transform([{self.text}])"


class _InPlace(ExportedProgramPassBase):
    def __init__(self, function: Any, path: str, keywords: Mapping[str, Any]) -> None:
        self.__wrapped__, self._path, self._keywords = function, path, keywords  # the origin names the wrapped pass
        self.__name__ = function.__name__

    def call(self, program: ExportedProgram) -> ExportedProgramPassResult:
        self.__wrapped__(operator.attrgetter(self._path[1:])(program) if self._path else program, **self._keywords)
        return ExportedProgramPassResult(program, True)


def _for_any_program(made: Any) -> Callable[[ExportedProgram], Any] | None:
    """Turns a pass that holds its edge program into a factory, so that it can be applied to the smaller model."""
    held = [key for key, value in getattr(made, "__dict__", {}).items() if isinstance(value, ExportedProgram)]

    def factory(edge_program: ExportedProgram) -> Any:
        vars(duplicate := copy.copy(made)).update(dict.fromkeys(held, edge_program))
        return duplicate

    factory.__name__ = type(made).__name__
    return factory if held else None


class LoweringText:
    def __init__(self, calls: Sequence[LoweringCall], method: str, *, strict: bool) -> None:
        self._calls, self._method = list({id(call): call for call in calls}.values()), method
        self._export = f"torch.export.export(model, inputs{', strict=True' * strict})"
        self.live: list[Any] = []
        """What the text refers to as ``live[n]``."""
        self.parts = [part for position, call in enumerate(self._calls) for part in self._parts(position, call)]

    def passes(self, chosen: Collection[Part]) -> list[Part]:
        return [part for part in self.parts if part in chosen and part.pass_object is not None]

    def source_of_passes(self, chosen: Collection[Part], imports: Imports) -> str:
        """Defines ``to_edge(model, inputs)`` and ``transform(edge)``, for passes that may leave core ATen."""
        imports.lines.add("from executorch import exir")
        for part in self.passes(chosen):
            imports.update(part.imports)
        statements = "\n".join(f"    {part.statement}" for part in self.passes(chosen))
        return _PASSES_ALONE.format(export=self._export, statements=statements)

    def source(self, chosen: Collection[Part], imports: Imports) -> str:
        """Defines ``lower(model, inputs)``."""

        def texts(position: int, argument: str) -> str:
            parts = [part for part in self.parts if part in chosen and part.slot == (position, argument)]
            for part in parts:
                imports.update(part.imports)
            return ", ".join(part.text for part in parts)

        imports.lines.add("from executorch import exir")
        options = ["generate_etrecord=True"]
        if config := texts(0, "compile_config"):
            options.append(f"compile_config=exir.EdgeCompileConfig({config})")
        if partitioners := texts(0, "partitioner"):
            options.append(f"partitioner=[{partitioners}]")
        stages, emission = [], ""
        for position, call in enumerate(self._calls):
            if call.name == "to_executorch":
                passes = texts(position, "passes")
                emission = ", ".join(filter(None, [passes and f"passes=[{passes}]", texts(position, "config")]))
            elif passes := texts(position, "passes"):
                if partitioners and call.arguments["is_inner_call"]:
                    options.append(f"transform_passes=[{passes}]")
                else:
                    stages.append(f"edge = edge.transform([{passes}])")
            elif function := texts(position, "function"):
                stages.append(function)
            elif position and (partitioner := texts(position, "partitioner")):
                stages.append(f"edge = edge.to_backend({partitioner})")
        first = "to_edge_transform_and_lower" if self._calls[0].name == "to_edge_transform_and_lower" else "to_edge"
        lines = [
            f"exported = {self._export}",
            f"edge = exir.{first}(exported, {', '.join(options)})",
            *stages,
            f"return edge.to_executorch({emission and f'exir.ExecutorchBackendConfig({emission})'})",
        ]
        return "\n".join(["def lower(model, inputs):", *(f"    {line}" for line in lines)])

    def _parts(self, position: int, call: LoweringCall) -> Iterator[Part]:
        given = next(iter(call.arguments.get("arguments", ())), None)
        if position == 0:
            yield from self._options((0, "compile_config"), call.arguments.get("compile_config"))
            for partitioner in (call.arguments.get("partitioner") or {}).get(self._method, ()):
                yield self._part((0, "partitioner"), partitioner)
        elif call.name == "transform":
            passes = given.get(self._method, ()) if isinstance(given, dict) else getattr(given, "passes", given)
            yield from (self._pass((position, "passes"), one) for one in passes or ())
        elif call.name == "function" and call.arguments["function"]:
            yield self._function(position, **call.arguments)
        elif call.name == "to_backend" and not call.arguments["is_inner_call"]:
            partitioner = given if isinstance(given, Partitioner) else (given or {}).get(self._method)
            yield from [self._part((position, "partitioner"), partitioner)] if partitioner else ()
        elif call.name == "to_executorch" and given is not None:
            yield from (self._pass((position, "passes"), one) for one in given.passes)
            yield from self._options((position, "config"), given)

    def _options(self, slot: tuple[int, str], config: Any) -> Iterator[Part]:
        for name in Imports().arguments(config) if config is not None else ():
            if name != "passes":
                yield self._part(slot, getattr(config, name), lambda text, name=name: f"{name}={text}")  # type: ignore[misc]

    def _pass(self, slot: tuple[int, str], fitted: Any) -> Part:
        given = as_given(fitted)
        if not isinstance(given, type):
            return self._part(slot, inspect.unwrap(given), live=_for_any_program(inspect.unwrap(given)) or fitted)
        needs_program = any(
            p.default is p.empty and "VAR_" not in p.kind.name for p in inspect.signature(given).parameters.values()
        )
        return self._part(slot, given, lambda text: f"{text}({EDGE_PROGRAM * needs_program})", live=fitted)

    def _function(self, position: int, function: Any, takes: type, keywords: Mapping[str, Any]) -> Part:
        """A plain function, which changed the graph in place."""
        path = "" if issubclass(takes, ExportedProgram) else ".graph" if takes is torch.fx.Graph else ".graph_module"
        parameters = inspect.signature(function).parameters
        changed = {key: value for key, value in keywords.items() if value is not parameters[key].default}
        imports, live = Imports(), _InPlace(function, path, changed)
        try:
            arguments = [EDGE_PROGRAM + path, *(f"{key}={imports.literal(value)}" for key, value in changed.items())]
            return Part(
                (position, "function"), f"{imports.name(function)}({', '.join(arguments)})", imports, None, live
            )
        except Unspellable as problem:
            self.live.append(live)
            return Part(
                (position, "function"), f"live[{len(self.live) - 1}]({EDGE_PROGRAM})", Imports(), str(problem), live
            )

    def _part(self, slot: tuple[int, str], value: Any, wrap: Callable[[str], str] = str, live: Any = None) -> Part:
        imports = Imports()
        try:
            return Part(slot, wrap(imports.literal(value)), imports, pass_object=live)
        except Unspellable as problem:
            self.live.append(value if live is None else live)
            return Part(slot, f"live[{len(self.live) - 1}]", Imports(), str(problem), live)
