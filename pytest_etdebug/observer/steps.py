"""Naming a pass, and finding the graphs that it works on."""

import contextlib
import functools
import inspect
import os
import traceback
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any, TypeAlias

import torch
from executorch import exir
from torch.export import ExportedProgram

from pytest_etdebug._util.files import shown
from pytest_etdebug._util.quiet import OWN_FOLDER, is_installed_file, is_library_file
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import EARLIER_EMISSION, Place, Step
from pytest_etdebug.readers import internals

Program: TypeAlias = ExportedProgram | torch.fx.GraphModule
OWN_LOWERING = "pytest_etdebug.lowering.lower"
"""The module in which this package lowers a case itself."""
EXECUTORCH_FOLDER = os.path.dirname(os.path.dirname(exir.__file__)) + os.sep
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_MACHINERY = (OWN_FOLDER, TORCH_FOLDER, EXECUTORCH_FOLDER + "exir" + os.sep)
_EXPORTING = (TORCH_FOLDER + "export" + os.sep, TORCH_FOLDER + "_dynamo" + os.sep, TORCH_FOLDER[:-1] + "ao" + os.sep)


def modules_in(value: object) -> dict[str, torch.fx.GraphModule]:
    return {method: module_of(program) for method, program in programs_in(value).items()}


def module_of(program: Program) -> torch.fx.GraphModule:
    return program.graph_module if isinstance(program, ExportedProgram) else program


def all_modules(value: object) -> list[torch.fx.GraphModule]:
    """All graph modules in the value, including the bodies of control flow."""
    inner = (module for outer in modules_in(value).values() for module in outer.modules())
    return [module for module in inner if isinstance(module, torch.fx.GraphModule)]


def is_whole(value: object) -> bool:
    """A graph that is being built or edited may lack its output, or an attribute that it reads."""
    return all(
        graph.find_nodes(op="output")
        and all(hasattr(graph.owning_module, node.target.split(".")[0]) for node in graph.find_nodes(op="get_attr"))
        for graph in (module.graph for module in all_modules(value))
    )


def differ(before: Mapping[str, Graph], after: Mapping[str, Graph]) -> bool:
    """Compares by identity, since the observer returns the same ``Graph`` object for an unchanged graph."""
    return [*map(id, before.values())] != [*map(id, after.values())]


def are_same(earlier: Mapping[str, Graph], later: Mapping[str, Graph]) -> bool:
    return len(earlier) == len(later) and all(map(Graph.is_same_as, later.values(), earlier.values()))


def has_handles(value: object) -> bool:
    return any("debug_handle" in node.meta for module in modules_in(value).values() for node in module.graph.nodes)


def programs_in(value: Any) -> dict[str, Program]:
    """The programs by method.

    ``value`` is a graph module, a program, a manager, a dict of programs or a pass's result.
    """
    if isinstance(value, tuple) and value:  # a PassResult
        value = value[0]
    elif isinstance(value, exir.backend.partitioner.PartitionResult):
        value = value.tagged_exported_program
    elif isinstance(value, exir.pass_base.ExportedProgramPassResult):
        value = value.exported_program
    if isinstance(value, exir.EdgeProgramManager):
        value = {method: value.exported_program(method) for method in sorted(value.methods)}
    programs = value if type(value) is dict else {"": value}
    if not all(isinstance(program, ExportedProgram | torch.fx.GraphModule) for program in programs.values()):
        return {}
    return programs


def steps_of(
    place: Place,
    kind: Any,
    before: Mapping[str, Graph],
    after: Mapping[str, Graph],
    inner: list[Step],
    called_from: str = "",
) -> list[Step]:
    """Makes one step for each method, and puts each inner step under the step of the same method."""
    if len(before) == len(after) == 1:
        pairs = list(zip(before.values(), after.values(), strict=True))
    else:
        pairs = [(graph, after[method]) for method, graph in before.items() if method in after]
    if not pairs:
        return inner
    children: list[list[Step]] = [[] for _ in pairs]
    for child in inner:
        owner = next((i for i, (graph, _) in enumerate(pairs) if graph.origins & child.before.origins), 0)
        children[owner].append(child)
    return [Step(place, kind, *pair, tuple(own), called_from) for pair, own in zip(pairs, children, strict=True)]


def place_of(subject: Any) -> Place:
    """The name and source line of a function, a class or an instance, looking through decorators and partials."""
    while hasattr(subject, "__wrapped__") or isinstance(subject, functools.partial):
        subject = subject.func if isinstance(subject, functools.partial) else subject.__wrapped__
    if inspect.isroutine(subject):
        code = getattr(subject, "__code__", None)
        return place_of_code(subject.__name__, code) if code else Place(subject.__name__, "no source")
    return _place_of_class(subject if isinstance(subject, type) else type(subject))


def place_of_code(name: str, code: CodeType) -> Place:
    return _place(name, code.co_filename, code.co_firstlineno)


@functools.lru_cache(maxsize=512)
def _place_of_class(owner: type) -> Place:
    with contextlib.suppress(OSError, TypeError):  # a class without source
        return _place(owner.__name__, inspect.getfile(owner), inspect.findsource(owner)[1] + 1)
    code = next((member.__code__ for member in vars(owner).values() if inspect.isfunction(member)), None)
    return place_of_code(owner.__name__, code) if code else Place(owner.__name__, "no source")


def _place(name: str, file: str, line: int) -> Place:
    return Place(name, f"{shown(file)}:{line}", file.startswith(EXECUTORCH_FOLDER) and is_installed_file(file))


def caller_of(frame: FrameType | None) -> str:
    """The innermost line outside the machinery of lowering. Empty if we called it ourselves."""
    while frame and frame.f_code.co_filename.startswith(_MACHINERY) and not is_test_file(frame.f_code.co_filename):
        if frame.f_globals.get("__name__") == OWN_LOWERING:
            return ""
        frame = frame.f_back
    return f"{shown(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def users_line(frame: FrameType) -> str:
    """The innermost line that is a test's or the user's own, and otherwise the first outside the machinery."""
    for outer, line in traceback.walk_stack(frame):
        file = outer.f_code.co_filename
        if outer.f_globals.get("__name__", "").startswith(("_pytest", "runpy")):
            break
        if not is_library_file(file) or is_test_file(file):
            return f"{shown(file)}:{line}"
    return caller_of(frame) or "an unknown line"


def is_test_file(file: str) -> bool:
    """ExecuTorch keeps its tests among its code."""
    return os.path.basename(file).startswith("test_")


def makes_a_graph(code: CodeType) -> bool:
    """Export, quantization and ``to_edge`` run passes of their own, before there are handles to keep."""
    is_to_edge = code.co_name in internals.TO_EDGE_FUNCTIONS and code.co_filename.startswith(_MACHINERY)
    return is_to_edge or code.co_filename.startswith(_EXPORTING)


def between(earlier: str, later: str, location: str) -> Place:
    if earlier == "to_executorch":
        return Place(EARLIER_EMISSION, location)
    return Place(f"the code between {earlier} and {later}", location)


def is_inside_a_maker(frame: FrameType) -> bool:
    return any(makes_a_graph(outer.f_code) for outer, _ in traceback.walk_stack(frame))


def inside_decorators(function: Any) -> Any:
    """Unwraps a function. ExecuTorch's decorators set no ``__wrapped__``, so it is found in their closure."""
    function = inspect.unwrap(function)
    enclosed = [value for value in inspect.getclosurevars(function).nonlocals.values() if inspect.isfunction(value)]
    return inside_decorators(enclosed[0]) if enclosed else function
