"""Takes passes in the forms in which people write them, and makes each fit a pass manager."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.readers import internals

_PASS_OBJECTS = (PassBase, ExportedProgramPassBase)


def fitted(given: Any) -> Any:
    if not callable(given):
        raise ETDebugError(f"a pass must be a pass object, its class or a function, not {given!r}")
    if isinstance(given, _PASS_OBJECTS):
        return given
    # A pass manager's errors name a pass by its class.
    return type(getattr(given, "__name__", type(given).__name__), (_Fitted,), {})(given)


def as_given(one: Any) -> Any:
    return one.__wrapped__ if isinstance(one, _Fitted) else one


class InferMissingValues(ExportedProgramPassBase):
    """Many passes leave a new node's ``val`` to the retrace that follows them in their own pipeline."""

    def call(self, program: ExportedProgram) -> ExportedProgramPassResult:
        lacking = [node for node in program.graph.nodes if node.op == "call_function" and "val" not in node.meta]
        for node in lacking:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
            node.meta["val"] = node.target(*args, **kwargs)
        return ExportedProgramPassResult(program, bool(lacking))


class _Unverified(ExportedProgramPassManager):
    def check(self, program: ExportedProgram) -> None:
        """The pass has run already, so the program's signature may be stale. The outer manager verifies it."""


class _Fitted(ExportedProgramPassBase):
    """A class or a factory, which may need the edge program; or a function of that program or of its module."""

    def __init__(self, given: Any) -> None:
        self.__wrapped__ = given  # so that the origin names the user's pass, and not this class

    def call(self, program: ExportedProgram) -> ExportedProgramPassResult:
        __tracebackhide__ = True
        result = self._call(program)
        if isinstance(result, ExportedProgramPassBase):
            result = result(program)
        elif callable(result) and not isinstance(result, torch.nn.Module | ExportedProgram):
            result = result(program.graph_module)
        if isinstance(result, ExportedProgramPassResult):
            return result
        if isinstance(result, ExportedProgram):
            return ExportedProgramPassResult(result, True)
        if isinstance(result, PassResult) and isinstance(result.graph_module, ExportedProgram):
            return ExportedProgramPassResult(result.graph_module, True)
        # A manager knows how to put a changed module back into its program.
        return _Unverified([lambda module: result])(program)

    def _call(self, program: ExportedProgram) -> Any:
        __tracebackhide__ = True
        given = self.__wrapped__
        try:
            parameters = list(inspect.signature(given).parameters.values())
        except ValueError:  # a built-in
            return given(program.graph_module)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [p for p in named if p.default is p.empty]
        if isinstance(given, type):
            wanted = next((p for p in named if _names_a_program(p)), next(iter(required), None))
            if others := [p.name for p in required if p is not wanted]:
                raise ETDebugError(f"{given.__name__} needs arguments ({', '.join(others)}); give an object of it")
            return given(**{wanted.name: program}) if wanted else given()
        if not parameters or (not required and isinstance(getattr(given, "func", None), type)):
            return given()
        if named and _names_a_program(named[0]):
            return given(program)
        return _with_module_or_program(given, program)


def _with_module_or_program(function: Callable[[Any], object], program: ExportedProgram) -> object:
    """Calls a function with the graph module. If that raises, undoes its edits and calls it with the program."""
    __tracebackhide__ = True
    untouched = copy.deepcopy(module := program.graph_module)
    try:
        result = function(module)
    except Exception as error:
        failure = error
    else:
        return function(program) if isinstance(result, _PASS_OBJECTS) else result
    internals.give_graph_module(program, untouched)
    try:
        return function(program)
    except Exception:
        if isinstance(failure, AttributeError) and failure.obj is module and hasattr(program, failure.name or ""):
            raise
    raise failure


def _names_a_program(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is not parameter.empty:
        return "ExportedProgram" in str(parameter.annotation)
    return parameter.name == "ep" or parameter.name.endswith(("_program", "_ep"))
