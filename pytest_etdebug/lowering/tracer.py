"""Follows a lowering with Python's trace hook.

The hook also sees the plain functions that a pipeline calls between its stages, which the observer can't. It doubles
the time of a lowering, so it is used only where the observer left an origin open.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Literal

from executorch import exir
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.emit import emit_program
from executorch.exir.pass_base import ExportedProgramPassBase
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import pass_result_wrapper

from pytest_etdebug._util.quiet import OWN_FOLDER
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import Place, Step
from pytest_etdebug.lowering.steps import (
    TORCH_FOLDER,
    between,
    caller_of,
    inside_decorators,
    modules_in,
    place_of,
    place_of_code,
    steps_of,
)
from pytest_etdebug.readers.graphs import describe

_Role = Literal["wrapped", "object", "function", "preprocess", "stage", "emission"]
_Graphs = dict[str, Graph]
_NOT_PASSES = (TORCH_FOLDER, OWN_FOLDER, "<")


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
    roles: dict[CodeType, _Role] = {inside_decorators(stage).__code__: "stage" for stage in stages}
    for base in (PassBase, ExportedProgramPassBase, Partitioner):
        roles[inspect.unwrap(base.__call__).__code__] = "object"
    roles[pass_result_wrapper(len).__code__] = "wrapped"
    roles[inside_decorators(emit_program).__code__] = "emission"
    return roles


@dataclass
class _Open:
    frame: FrameType
    role: _Role
    place: Place
    parameter: str
    before: _Graphs
    children: list[Step] = field(default_factory=list)
    before_emission: dict[str, Graph] | None = None


class Tracer:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        # By id, since hashing a code object is slow. Holding the object keeps its id from being reused.
        self._roles: dict[int, tuple[CodeType, _Role | None]] = {id(c): (c, role) for c, role in hooks().items()}
        self._open: list[_Open] = []
        self._latest: tuple[_Open, dict[str, Graph]] | None = None
        self._emitted: list[tuple[Any, dict[str, Graph]]] = []
        self.failure: Exception | None = None

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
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
        step = _Open(frame, role, _identify(frame, role), parameter, before)
        if role == "stage":
            self._look_back(step, variables[parameter])
        self._open.append(step)

    def _look_back(self, step: _Open, subject: Any) -> None:
        """Catch what happened to a manager's graphs since the last stage, outside any pass."""
        earlier = next((graphs for manager, graphs in self._emitted if manager is subject), None)
        location = caller_of(step.frame) or step.place.location
        if earlier is not None:
            self._add(between("to_executorch", step.place.name, location), "stage", earlier, step.before, [])
        elif self._latest and not any(other.role == "stage" for other in self._open):
            previous, graphs = self._latest
            self._add(between(previous.place.name, step.place.name, location), "stage", graphs, step.before, [])
        if step.place.name == "to_executorch":
            self._emitted.append((subject, step.before))

    def _leave(self, step: _Open, result: Any) -> None:
        if step.role == "emission":
            return
        # A pass manager drops the graph of a pass that reports no change, but keeps what it did in place.
        discarded = step.role == "wrapped" and getattr(result, "modified", True) is False
        returned = None if discarded else _graphs(result)
        after = step.before_emission or returned or _graphs(step.frame.f_locals.get(step.parameter))
        kind = step.role if step.role in ("stage", "preprocess") else "pass"
        self._add(step.place, kind, step.before, after, step.children)
        if not any(other.role == "stage" for other in self._open):
            self._latest = None if step.before_emission else (step, after)

    def _add(self, place: Place, kind: str, before: _Graphs, after: _Graphs, inner: list[Step]) -> None:
        (self._open[-1].children if self._open else self.steps).extend(steps_of(place, kind, before, after, inner))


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


def _graphs(value: Any) -> _Graphs:
    return {method: describe(module) for method, module in modules_in(value).items()}


def _identify(frame: FrameType, role: _Role) -> Place:
    code, variables = frame.f_code, frame.f_locals
    if role == "wrapped" or code.co_name == "__call__":
        return place_of(variables.get("fn" if role == "wrapped" else "self"))
    if role != "preprocess":
        return place_of_code(code.co_name, code)
    owners = (b for b in BackendDetails.__subclasses__() if inspect.unwrap(b.preprocess).__code__ is code)
    owner = getattr(variables.get("cls") or next(owners, None), "__name__", "the backend")
    return place_of_code(f"{owner}.preprocess", code)
