"""Notices the passes that are plain functions, which have no base class to wrap.

Such a function must ask the graph for its nodes before it can change one, and at that moment it is on the stack. Its
return is noticed by an object that dies with its frame. No trace hook is set, so nothing else runs slower.
"""

import inspect
import os
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any, Literal

import torch

from pytest_etdebug._util.quiet import OWN_FOLDER
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import LoweringCall, Place
from pytest_etdebug.observer.steps import (
    EXECUTORCH_FOLDER,
    TORCH_FOLDER,
    all_modules,
    caller_of,
    differ,
    has_handles,
    is_inside_a_maker,
    is_test_file,
    is_whole,
    makes_a_graph,
    modules_in,
    place_of,
    place_of_code,
)

_Role = Literal["pass", "helper", "other", "foreign", "boundary", "maker"]
"""What a function on the stack is to us.

A pass takes only a graph, or is named ``*_pass``. A helper takes more arguments. Foreign code is torch's, Python's or
ExecuTorch's machinery. A boundary is our code or pytest's. A maker builds a graph, as export does.
"""
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_MACHINERY = tuple(os.path.join(EXECUTORCH_FOLDER, name, "") for name in ("exir", "devtools"))
_PASSES = os.path.join(EXECUTORCH_FOLDER, "exir", "passes", "")
_roles: dict[int, tuple[CodeType, _Role]] = {}  # by id, since hashing code is slow; holding the code stops id reuse


@dataclass(eq=False)
class Invocation:
    place: Place
    subject: Any
    """The program or the graph module that it works on."""
    called_from: str
    call: LoweringCall


@dataclass(frozen=True)
class FunctionSpan:
    """A span of time in which one function worked on one graph."""

    invocation: Invocation
    subject: Any
    before: Mapping[str, Graph]
    after: Mapping[str, Graph]


class _Tag:
    """Stored in a frame's ``f_trace``, so that it dies with the frame. It forwards a debugger's trace events."""

    def __init__(self, invocation: Invocation, previous: Any) -> None:
        self.invocation, self._previous = invocation, previous

    def __call__(self, *event: Any) -> None:
        self._previous = self._previous and (self._previous(*event) or self._previous)


class PlainFunctions:
    """Tracks the plain functions that run in one stage, or outside any stage."""

    def __init__(
        self,
        graphs_of: Callable[[Any], Mapping[str, Graph]],
        on_span: Callable[[FunctionSpan], None],
        handle: Callable[..., Any],
    ) -> None:
        self._graphs_of, self._on_span, self._handle = graphs_of, on_span, handle
        self._running: list[Invocation] = []
        self._before: Mapping[str, Graph] | None = None
        self._spans: list[FunctionSpan] = []

    def notice(self, graph: torch.fx.Graph) -> None:
        """Called whenever code reads the graph's nodes or its program's weights."""
        frames = list(_frames())
        if any(role == "maker" for _, role in frames):
            return
        running: list[Invocation] = []
        for frame, role in reversed(frames):
            # A helper counts only where no function that it could be helping is running.
            if role == "pass" or (role == "helper" and not running):
                running += filter(None, [getattr(frame.f_trace, "invocation", None) or self._begin(frame)])
        if running != self._running and self._cut():
            self._running = running
        self.resume() if self._running else self.pause()
        module = graph.owning_module
        if running and frames[0][1] != "foreign" and self._before is not None:
            is_another = all(own.graph is not graph for own in all_modules(self._running[-1].subject))
            if is_another and has_handles(module) and is_whole(module) and self._cut():
                self.resume(module)

    def pause(self) -> None:
        """Reports what was done so far, since something else is about to happen."""
        self._cut()
        spans, self._spans = self._spans, []
        for span in spans:
            self._on_span(span)

    def catch_up(self) -> None:
        """Treats all functions as ended, since a traceback may keep a frame alive long after its function returned."""
        self.pause()
        self._running, self._before = [], None

    def _cut(self) -> bool:
        """Ends the current span. Returns ``False``, and does nothing, if the graph is halfway through an edit."""
        if self._before is not None:
            running = self._running[-1]
            if not is_whole(running.subject):
                return False
            now, self._before = (
                FunctionSpan(running, running.subject, self._before, self._graphs_of(running.subject)),
                None,
            )
            last = self._spans[-1] if self._spans else None
            if last and last.invocation is running and last.subject is now.subject:
                self._spans[-1] = replace(last, after=now.after)  # the functions in between changed nothing
            elif differ(now.before, now.after) or running.place.name.endswith("_pass"):
                self._spans.append(now)
        return True

    def resume(self, subject: Any = None) -> None:
        if self._running and self._before is None:
            self._running[-1].subject = subject = self._running[-1].subject if subject is None else subject
            self._before = self._graphs_of(subject) if is_whole(subject) else None

    def _begin(self, frame: FrameType) -> Invocation | None:
        code, variables = frame.f_code, frame.f_locals
        names = [name for name in _parameters(code) if name in variables]
        subject = next((variables[name] for name in names[:1]), None)
        subject = subject.owning_module if isinstance(subject, torch.fx.Graph) else subject
        if not (modules_in(subject) if code.co_name.endswith("_pass") else has_handles(subject)):
            return None
        if is_inside_a_maker(frame):  # _frames stops at our wrappers, so it may have missed this
            return None
        is_object = code.co_name in ("__call__", "call", "run", "apply", "transform") and "self" in variables
        place = place_of(variables["self"]) if is_object else place_of_code(code.co_name, code)
        function = inspect.unwrap(frame.f_globals.get(code.co_name, len))
        how = {
            "function": function if getattr(function, "__code__", None) is code else None,
            "takes": type(variables[names[0]]),
            "keywords": {name: variables[name] for name in names[1:]},
        }
        invocation = Invocation(place, subject, caller_of(frame.f_back), LoweringCall("function", how))
        frame.f_trace = tag = _Tag(invocation, frame.f_trace)
        weakref.finalize(tag, self._handle, self._end, invocation).atexit = False
        return invocation

    def _end(self, invocation: Invocation) -> None:
        if invocation in self._running:
            self._cut()
            self._running, self._before = self._running[: self._running.index(invocation)], None
            self.resume() if self._running else self.pause()


def _frames() -> Iterator[tuple[FrameType, _Role]]:
    """From the caller of our wrapper outwards, up to the stage or the test that it runs in."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(OWN_FOLDER):
        frame = frame.f_back
    while frame and (role := _role_of(frame.f_code)) != "boundary":
        outer = frame.f_back
        if role == "maker" or not (
            outer and outer.f_code.co_name == "wrapper" and _role_of(outer.f_code) == "boundary"
        ):
            yield frame, role  # a function that we wrap is a step already
        if role == "maker":
            return
        frame = outer


def _role_of(code: CodeType) -> _Role:
    return (_roles.get(id(code)) or _roles.setdefault(id(code), (code, _classified(code))))[1]


def _classified(code: CodeType) -> _Role:
    """Guesses a function's role from its name and signature. Each call is then checked for a graph argument."""
    file, name, parameters = code.co_filename, code.co_name, _parameters(code)
    if file.startswith(OWN_FOLDER) or f"{os.sep}_pytest{os.sep}" in file:
        return "boundary"
    if makes_a_graph(code):
        return "maker"
    if file.startswith((TORCH_FOLDER, "<")) or (file.startswith(_STDLIB) and "site-packages" not in file):
        return "foreign"
    if not parameters or name.startswith(("test", "<")) or code.co_flags & inspect.CO_GENERATOR:
        return "other"
    if name.endswith("_pass"):
        return "pass"
    if file.startswith(_MACHINERY) and not file.startswith(_PASSES) and not is_test_file(file):
        return "foreign"
    if name.startswith("_") and name != "__call__":
        return "other"
    return "pass" if len(parameters) == 1 else "helper"


def _parameters(code: CodeType) -> list[str]:
    return [
        name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name not in ("self", "cls")
    ]
