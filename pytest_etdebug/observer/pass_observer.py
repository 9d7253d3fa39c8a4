"""Notes each pass as it runs, with the graph before and after."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch
from executorch import exir
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.pass_base import ExportedProgramPassBase
from torch.export import ExportedProgram
from torch.fx.passes.infra import pass_manager
from torch.fx.passes.infra.pass_base import PassBase

from pytest_etdebug._util.quiet import OWN_FOLDER
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import LoweringCall, Preprocess, Step
from pytest_etdebug.observer.patches import RAISED, Leave, Patches
from pytest_etdebug.observer.plain_functions import FunctionSpan, PlainFunctions
from pytest_etdebug.observer.steps import (
    Program,
    all_modules,
    caller_of,
    differ,
    has_handles,
    is_inside_a_maker,
    is_whole,
    module_of,
    modules_in,
    place_of,
    programs_in,
    steps_of,
)
from pytest_etdebug.observer.unemitted_graphs import Applied
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.digests import WeightDigests
from pytest_etdebug.readers.graphs import describe, handle_of, lineage

_PASS_CLASSES = (PassBase, ExportedProgramPassBase, Partitioner)
_REMEMBERED_GRAPHS = 8


@dataclass
class OpenStep:
    """What has been seen inside a pass or a stage that is still running."""

    watches_weights: ClassVar[bool] = True
    subject: Any = None
    """The pass, if the step is a pass. It gets the blame for any function that it calls."""
    functions: PlainFunctions | None = None
    children: list[Step] = field(default_factory=list)
    preprocesses: list[Preprocess] = field(default_factory=list)
    before_emission: Mapping[str, Graph] | None = None


class _Stack(threading.local):
    def __init__(self) -> None:
        self.steps: list[OpenStep] = []
        self.outside = OpenStep()


OnOutermost = Callable[[], Callable[[Applied, OpenStep], None]]
"""Called before a pass that runs outside any stage. What it returns is called afterwards."""


class PassObserver:
    def __init__(self, patches: Patches, on_outermost: OnOutermost) -> None:
        self._patches, self._on_outermost = patches, on_outermost
        self._stack = _Stack()
        self._described: dict[object, Graph] = {}
        self._latest_programs: WeakValueDictionary[int | None, ExportedProgram] = WeakValueDictionary()
        self._digests = WeightDigests()

    @property
    def open_steps(self) -> list[OpenStep]:
        return self._stack.steps

    def open(self, step: OpenStep) -> None:
        self.functions.pause()
        self.open_steps.append(step)

    def close(self) -> None:
        self.functions.pause()
        self.open_steps.pop()

    @property
    def functions(self) -> PlainFunctions:
        """The tracker of the plain functions that run in the innermost step."""
        step = self.open_steps[-1] if self.open_steps else self._stack.outside
        step.functions = step.functions or PlainFunctions(self.graphs_of, self._note_span, self._patches.handle)
        return step.functions

    def install(self) -> None:
        wrap, stages = self._patches.wrap, internals.lowering_module()
        for base in _PASS_CLASSES:
            wrap(base, "__call__", self._enter_pass)
        for base in (PassBase, ExportedProgramPassBase):  # tests call ``call`` directly
            self._patches.for_each_subclass(base, self._wrap_call)
        for name in ("nodes", "find_nodes"):
            wrap(torch.fx.Graph, name, lambda graph, *_, **__: self.functions.notice(graph), self._is_outside_passes)
        for name in ("state_dict", "constants"):  # a function that changes only weights needs no node
            wrap(ExportedProgram, name, lambda program: self.functions.notice(program.graph), self._is_outside_passes)
        for manager in (pass_manager.PassManager, exir.pass_manager.ExportedProgramPassManager):
            wrap(manager, "__call__", self._enter_pass_manager)
        for name, function in list(vars(stages).items()):
            if name.endswith("_pass") and inspect.isfunction(function):
                wrap(stages, name, partial(self._enter_pass, function))
        wrap(stages, "edge_to_executorch_passes", lambda *args, **kwargs: self._notice_functions_in)

    def _wrap_call(self, subclass: type) -> None:
        for name in ("call", "__call__"):
            if inspect.isfunction(vars(subclass).get(name)):
                self._patches.wrap(subclass, name, self._enter_pass)

    def _is_outside_passes(self) -> bool:
        return not (steps := self._stack.steps) or steps[-1].subject is None

    def graphs_of(self, value: object) -> dict[str, Graph]:
        return {method: self._describe(program) for method, program in programs_in(value).items()}

    def _describe(self, program: Program) -> Graph:
        """Returns the same ``Graph`` object for an unchanged graph.

        Most passes change nothing, and describing is slow.
        """
        if not is_whole(module := module_of(program)):
            return Graph()
        nodes = [node for inner in all_modules(module) for node in inner.graph.nodes]
        oldest = next((ancestors[-1].graph_id for n in reversed(nodes) if (ancestors := lineage(n))), None)
        look, weights = (oldest, tuple(map(_look_of, nodes))), self._weights_of(program, oldest)
        graph = self._described.pop(look, None) or describe(module)
        if weights and weights != graph.weights:
            graph = replace(graph, weights=weights)
        self._described[look] = graph
        if len(self._described) > _REMEMBERED_GRAPHS:
            del self._described[next(iter(self._described))]
        return graph

    def _weights_of(self, program: Program, export_id: int | None) -> dict[str, int]:
        """The digests of the weights. For a graph module, they are those of the program that it came from."""
        if not all(step.watches_weights for step in self.open_steps):
            return {}
        if isinstance(program, ExportedProgram):
            self._latest_programs[export_id] = program
        return self._digests.of(owner) if (owner := self._latest_programs.get(export_id)) else {}

    def _enter_pass(self, subject: Any, /, *args: Any, **kwargs: Any) -> Leave | None:
        given, steps = next(iter((*args, *kwargs.values())), None), self.open_steps
        if steps and (steps[-1].subject is subject or not has_handles(given)):
            return None
        if not steps and (not modules_in(given) or is_inside_a_maker(sys._getframe())):
            return None
        is_manager, before = isinstance(subject, pass_manager.PassManager), self.graphs_of(given)
        self.open(opened := OpenStep(subject))
        report = self.reporter(inside=steps[:-1])

        def leave(result: Any) -> None:
            self.close()
            place, line = place_of(subject), caller_of(sys._getframe())
            after = {} if result is RAISED else self.graphs_of(result) or self.graphs_of(given)
            if not is_manager and after and (opened.children or differ(before, after)):
                opened.children = steps_of(place, "pass", before, after, opened.children, line)
            passes = [] if isinstance(subject, Partitioner) else subject.passes if is_manager else [subject]
            call = LoweringCall("transform", {"arguments": (list(passes),), "is_inner_call": False})
            own = (value for value in getattr(subject, "__dict__", {}).values() if isinstance(value, ExportedProgram))
            name = opened.children[-1].name if is_manager and opened.children else place.name
            report(Applied(name, given, result, before, after, opened.children, [call], next(own, None)), opened)
            self.functions.resume(result if modules_in(result) else None)

        return leave

    def _note_span(self, span: FunctionSpan) -> None:
        running, subject, before, after = span.invocation, span.subject, span.before, span.after
        steps = steps_of(running.place, "pass", before, after, [], running.called_from) if differ(before, after) else []
        applied = Applied(running.place.name, subject, subject, before, after, steps, [running.call] if steps else [])
        self.reporter(inside=self.open_steps)(applied, OpenStep(children=steps))

    def reporter(self, inside: list[OpenStep]) -> Callable[[Applied, OpenStep], None]:
        def to_parent(applied: Applied, seen: OpenStep) -> None:
            inside[-1].children += seen.children
            inside[-1].preprocesses += seen.preprocesses

        return to_parent if inside else self._on_outermost()

    def _noticed(self, member: Any) -> Any:
        """Pass objects are noticed through their base classes already, and a function of ours is no pass."""
        inner = inspect.unwrap(member)
        if not inspect.isfunction(member) or type(inner).__call__ is PassBase.__call__:
            return member
        if inspect.isfunction(inner) and inner.__code__.co_filename.startswith(OWN_FOLDER):
            return member
        return self._patches.noticed(member, partial(self._enter_pass, member))

    def _notice_functions_in(self, passes: Any) -> None:
        if passes is not RAISED:
            passes[:] = map(self._noticed, passes)

    def _enter_pass_manager(self, manager: pass_manager.PassManager, /, *args: Any, **kwargs: Any) -> Leave | None:
        leave_step = None if self.open_steps else self._enter_pass(manager, *args, **kwargs)
        own = manager.passes
        if not manager.constraints:  # constraints refer to the original passes, so those can't be wrapped
            manager.passes = list(map(self._noticed, own))

        def leave(result: Any) -> None:
            if not manager.constraints:
                manager.passes = own
            if leave_step:
                leave_step(result)

        return leave


def _look_of(node: torch.fx.Node) -> object:
    target = id(node.target) if callable(node.target) else node.target
    return node.name, target, handle_of(node), repr(node.args), repr(node.kwargs) if node.kwargs else ""
