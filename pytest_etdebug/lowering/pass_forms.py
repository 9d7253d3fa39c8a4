"""Takes passes in the forms in which people write them, and makes each fit a pass manager."""

import dis
import inspect
import itertools
from typing import Any

import torch
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from pytest_etdebug._util.errors import ETDebugError

_PASS_OBJECTS = (PassBase, ExportedProgramPassBase)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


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

    def call(self, program: Any) -> Any:
        lacking = [node for node in program.graph.nodes if node.op == "call_function" and "val" not in node.meta]
        for node in lacking:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
            node.meta["val"] = node.target(*args, **kwargs)
        return ExportedProgramPassResult(program, bool(lacking))


class _Unverified(ExportedProgramPassManager):
    def check(self, program: Any) -> None:
        """The pass has run already, so the program's signature may be stale. The outer manager verifies it."""


class _Fitted(ExportedProgramPassBase):
    """A class or a factory, which may need the edge program; or a function of that program or of its module."""

    def __init__(self, given: Any) -> None:
        self.__wrapped__ = given  # so that the blame names it, and not this class

    def call(self, program: Any) -> Any:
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

    def _call(self, program: Any) -> Any:
        __tracebackhide__ = True
        given, module = self.__wrapped__, program.graph_module
        try:
            parameters = list(inspect.signature(given).parameters.values())
        except ValueError:  # a built-in
            return given(module)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [p for p in named if p.default is p.empty]
        if isinstance(given, type):
            wanted = next((p for p in named if _names_a_program(p)), next(iter(required), None))
            if others := [p.name for p in required if p is not wanted]:
                raise ETDebugError(f"{given.__name__} needs arguments ({', '.join(others)}); give an object of it")
            return given(**{wanted.name: program}) if wanted else given()
        if not parameters or (not required and isinstance(getattr(given, "func", None), type)):
            return given()
        if named and (_names_a_program(named[0]) or _is_used_as_a_program(given, named[0].name, program)):
            return given(program)
        before = _contents(module)
        try:
            result = given(module)
        except AttributeError as error:
            if hasattr(module, error.name or "") or not hasattr(program, error.name or ""):
                raise
            if list(map(id, _contents(module))) != list(map(id, before)):  # a second call would edit it twice
                raise ETDebugError(
                    f"{type(self).__name__} was given the graph module, changed it, and then asked for {error.name}, "
                    "which only a program has; annotate its parameter as ExportedProgram"
                ) from None
            return given(program)
        return given(program) if isinstance(result, _PASS_OBJECTS) else result


def _contents(module: Any) -> list[Any]:
    """The objects that an edit of a node or of its meta would replace."""
    graphs = (inner.graph for inner in module.modules() if isinstance(inner, torch.fx.GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes)
    return [part for node in nodes for part in (node, node.target, node.args, node.kwargs, *node.meta.values())]


def _names_a_program(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is not parameter.empty:
        return "ExportedProgram" in str(parameter.annotation)
    return parameter.name == "ep" or parameter.name.endswith(("_program", "_ep"))


def _is_used_as_a_program(function: Any, parameter: str, program: Any) -> bool:
    """Whether its code reads an attribute of the parameter that a graph module lacks, such as ``graph_module``."""
    steps = itertools.pairwise(dis.get_instructions(function) if hasattr(function, "__code__") else ())
    read = (then.argval for step, then in steps if step.argval == parameter and then.opname in _ATTRIBUTE_LOADS)
    return any(hasattr(type(program), name) and not hasattr(program.graph_module, name) for name in read)
