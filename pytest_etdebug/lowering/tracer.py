"""Watches a lowering without patching anything.

Python's trace hook sees every pass, including those that ExecuTorch calls directly and those that report no
change. It doubles the time of a lowering, so it is used only once there is something to explain.
"""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Literal, cast

import torch
from executorch import exir
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.emit import emit_program
from executorch.exir.pass_base import ExportedProgramPassBase
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import pass_result_wrapper

from pytest_etdebug._util.files import shown
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import Step
from pytest_etdebug.readers.graphs import describe

_Role = Literal["wrapped", "object", "function", "preprocess", "stage", "emission"]
_NOT_PASSES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")


def hooks() -> dict[CodeType, _Role]:
    """The functions through which passes and stages are entered."""
    manager = exir.EdgeProgramManager
    stages = (
        exir.to_edge,
        exir.to_edge_transform_and_lower,
        manager.transform,
        manager.to_backend,
        manager.to_executorch,
    )
    roles: dict[CodeType, _Role] = {_code_of(stage): "stage" for stage in stages}
    for base in (PassBase, ExportedProgramPassBase, Partitioner):
        roles[base.__call__.__code__] = "object"
    roles[pass_result_wrapper(len).__code__] = "wrapped"
    roles[_code_of(emit_program)] = "emission"
    return roles


def _code_of(function: Any) -> CodeType:
    """Looks through decorators; ExecuTorch's leave the function only in their closure."""
    function = inspect.unwrap(function)
    enclosed = [value for value in inspect.getclosurevars(function).nonlocals.values() if inspect.isfunction(value)]
    return _code_of(enclosed[0]) if enclosed else cast(CodeType, function.__code__)


@dataclass
class _Open:
    frame: FrameType
    role: _Role
    name: str
    location: str
    parameter: str
    before: dict[str, Graph]
    children: list[Step] = field(default_factory=list)
    before_emission: dict[str, Graph] | None = None


class Watcher:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        # By id, since hashing a code object is slow. Holding the object keeps its id from being reused.
        self._roles: dict[int, tuple[CodeType, _Role | None]] = {id(c): (c, role) for c, role in hooks().items()}
        self._open: list[_Open] = []
        self._latest: tuple[_Open, dict[str, Graph]] | None = None
        self._emitted: list[tuple[Any, dict[str, Graph]]] = []
        self.failure: Exception | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # A debugger or a coverage tool has seen the first lowering, and can miss this one.
        previous = sys.gettrace()
        roles = self._roles

        def on_call(frame: FrameType, event: str, value: Any) -> Any:
            known = roles.get(id(frame.f_code))
            return None if known and known[1] is None else self._guarded(self._on_call, frame)

        self.steps.clear()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(previous)

    def _guarded(self, handler: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return handler(*arguments)
        except Exception as error:  # it would surface inside the pass, and change the lowering
            self.failure = error
            sys.settrace(None)
            return None

    def _on_call(self, frame: FrameType) -> Any:
        code = frame.f_code
        _, role = self._roles.get(id(code)) or self._roles.setdefault(id(code), (code, _classify(code)))
        if role:
            self._enter(frame, role)
        if not self._open or self._open[-1].frame is not frame:
            return None
        frame.f_trace_lines = False
        return self._on_step_event

    def _on_step_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return":
            self._guarded(self._leave, self._open.pop(), value)
        return self._on_step_event

    def _enter(self, frame: FrameType, role: _Role) -> None:
        parent = self._open[-1] if self._open else None
        if parent and (parent.role == "emission" or (role == "function" and parent.role in ("wrapped", "object"))):
            return
        code, variables = frame.f_code, frame.f_locals
        for parameter in code.co_varnames[: min(code.co_argcount, 2)]:
            if before := _graphs(variables.get(parameter)):
                break
        else:
            return
        if role != "stage" and not any(graph.by_handle for graph in before.values()):
            return
        if role == "emission" and parent:
            parent.before_emission = before
        name, location = _identify(frame, role)
        step = _Open(frame, role, name, location, parameter, before)
        if role == "stage":
            self._look_back(step, variables[parameter])
        self._open.append(step)

    def _look_back(self, step: _Open, subject: Any) -> None:
        """Catch what happened to a manager's graphs since the last stage, outside any pass."""
        earlier = next((graphs for manager, graphs in self._emitted if manager is subject), None)
        caller = step.frame.f_back
        while caller and caller.f_back and "executorch" + os.sep + "exir" in caller.f_code.co_filename:
            caller = caller.f_back
        location = f"{shown(caller.f_code.co_filename)}:{caller.f_lineno}" if caller else step.location
        if earlier is not None:
            self._add("an earlier to_executorch on the same manager", "stage", location, earlier, step.before, [])
        elif self._latest and not any(other.role == "stage" for other in self._open):
            previous, graphs = self._latest
            self._add(f"the code between {previous.name} and {step.name}", "stage", location, graphs, step.before, [])
        if step.name == "to_executorch":
            self._emitted.append((subject, step.before))

    def _leave(self, step: _Open, result: Any) -> None:
        if step.role == "emission":
            return
        # A pass manager drops the graph of a pass that reports no change, but keeps what it did in place.
        discarded = step.role == "wrapped" and getattr(result, "modified", True) is False
        returned = None if discarded else _graphs(result)
        after = step.before_emission or returned or _graphs(step.frame.f_locals.get(step.parameter))
        kind = step.role if step.role in ("stage", "preprocess") else "pass"
        self._add(step.name, kind, step.location, step.before, after, step.children)
        if not any(other.role == "stage" for other in self._open):
            self._latest = None if step.before_emission else (step, after)

    def _add(
        self, name: str, kind: Any, location: str, before: dict[str, Graph], after: dict[str, Graph], inner: list[Step]
    ) -> None:
        siblings = self._open[-1].children if self._open else self.steps
        if len(before) == len(after) == 1:
            pairs = list(zip(before.values(), after.values(), strict=True))
        else:
            pairs = [(graph, after[method]) for method, graph in before.items() if method in after]
        children: list[list[Step]] = [[] for _ in pairs] or [siblings]
        for child in inner:  # each goes with its own method
            owner = next((i for i, (graph, _) in enumerate(pairs) if graph.origins & child.before.origins), 0)
            children[owner].append(child)
        siblings += [Step(name, kind, location, *pair, tuple(own)) for pair, own in zip(pairs, children, strict=False)]


def _classify(code: CodeType) -> _Role | None:
    """Guess from the signature whether a function may be a pass; its arguments decide in each call."""
    if code.co_filename.startswith(_NOT_PASSES) or code.co_flags & inspect.CO_GENERATOR:
        return None
    if code.co_name == "preprocess":
        return "preprocess"
    parameters = [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]
    if code.co_name == "__call__":
        return "function" if len(parameters) == 1 and "pass_manager" not in code.co_filename else None
    takes_only_a_graph = len(parameters) == code.co_argcount == 1 and not code.co_name.startswith(("_", "get_", "<"))
    return "function" if takes_only_a_graph or (parameters and code.co_name.endswith("_pass")) else None


def _graphs(value: Any) -> dict[str, Graph]:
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
    return {method: describe(program) for method, program in programs.items()}


def _identify(frame: FrameType, role: _Role) -> tuple[str, str]:
    code, variables = frame.f_code, frame.f_locals
    subject = (
        variables.get("fn") if role == "wrapped" else variables.get("self") if code.co_name == "__call__" else None
    )
    while hasattr(subject, "__wrapped__") or hasattr(subject, "func"):
        subject = getattr(subject, "__wrapped__", None) or subject.func  # type: ignore[union-attr]
    name = code.co_name
    if inspect.isroutine(subject):
        name, code = subject.__name__, getattr(subject, "__code__", code)
    elif subject is not None:
        name = type(subject).__name__
        with contextlib.suppress(OSError, TypeError):  # a class without source keeps the caller's place
            return name, _class_location(type(subject))
    elif role == "preprocess":
        owners = (b for b in BackendDetails.__subclasses__() if inspect.unwrap(b.preprocess).__code__ is code)
        name = f"{getattr(variables.get('cls') or next(owners, None), '__name__', 'the backend')}.preprocess"
    return name, f"{shown(code.co_filename)}:{code.co_firstlineno}"


_class_locations: dict[type, str] = {}


def _class_location(owner: type) -> str:
    if owner not in _class_locations:
        _class_locations[owner] = f"{shown(inspect.getfile(owner))}:{inspect.getsourcelines(owner)[1]}"
    return _class_locations[owner]
