"""Tracks the graphs that passes have changed and that were never emitted, so that the audit can check them.

When such a graph goes into another pass or stage, the result replaces it. Only the last graph of each chain remains, so
damage that a later pass mended is never reported.
"""

import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from executorch import exir
from torch.export import ExportedProgram

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import LoweringCall, Step
from pytest_etdebug.observer.histories import Histories, Lowering
from pytest_etdebug.observer.steps import Program, between, module_of, programs_in, users_line

_KEPT = 16


@dataclass(frozen=True)
class Applied:
    """A stage, a pass or a pass manager that the user's code called."""

    name: str
    given: object
    result: object
    before: Mapping[str, Graph]
    after: Mapping[str, Graph]
    steps: Sequence[Step]
    calls: Sequence[LoweringCall]
    program: ExportedProgram | None = None
    """The program that was given to the pass's constructor, if the pass itself takes only a graph module."""


@dataclass(eq=False)
class UnemittedGraph:
    method: str
    reference: Graph
    lowering: Lowering | None
    """``None`` unless the reference is this lowering's edge graph."""
    graph: Graph
    module: torch.fx.GraphModule | None = None
    """The user's graph module, which later code may still change. ``None`` if a pass raised while editing it."""
    made_from: torch.fx.GraphModule | None = None
    program: ExportedProgram | None = None
    steps: tuple[Step, ...] = ()
    calls: tuple[LoweringCall, ...] = ()
    last: str = "to_edge"
    line: str = ""
    owner: Hashable = None
    manager: Callable[[], object] = lambda: True

    @property
    def is_changed(self) -> bool:
        return not self.graph.is_same_as(self.reference)

    def is_of(self, program: Program) -> bool:
        return _holds(program, self.module)

    def is_copy_of(self, program: Program, graph: Graph) -> bool:
        """A pass may edit a graph in place and return it retraced, under new names. Its caller may use either."""
        is_retraced = _holds(program, self.made_from) and _wiring(graph) == _wiring(self.graph)
        return self.is_changed and (is_retraced or _alike(graph, self.graph))


class UnemittedGraphs:
    def __init__(self, owner_now: Callable[[], Hashable], on_passed_over: Callable[[str, str], None]) -> None:
        self._owner_now, self._on_passed_over = owner_now, on_passed_over
        self._left: list[UnemittedGraph] = []
        self._succeeded: list[UnemittedGraph] = []
        """The last few graphs that were replaced, since a pipeline may start a second branch from one of them."""

    def add(self, applied: Applied, histories: Histories) -> None:
        results, line = programs_in(applied.result) or programs_in(applied.given), users_line(sys._getframe())
        for method, given in programs_in(applied.given).items():
            key, before = method if method in results else next(iter(results)), applied.before[method]
            if (parent := self._take(given, before) or self._first(given, before, histories)) is None:
                continue
            steps = [step for step in applied.steps if len(results) == 1 or step.before.origins & before.origins]
            if parent.graph.outline != before.outline:
                steps.insert(0, Step(between(parent.last, applied.name, line), "stage", parent.graph, before))
            programs = (results[key], given, applied.program, parent.program)
            is_manager = isinstance(applied.result, exir.EdgeProgramManager)
            unemitted = replace(
                parent,
                graph=applied.after[key],
                module=module_of(results[key]),
                made_from=module_of(given),
                program=next((one for one in programs if isinstance(one, ExportedProgram)), None),
                steps=(*parent.steps, *steps),
                calls=(*parent.calls, *applied.calls),
                last=applied.name,
                line=line,
                owner=self._owner_now(),
                manager=weakref.ref(applied.result) if is_manager else parent.manager,
            )
            self._left.append(unemitted)

    def emitted(self, given: object, before: Mapping[str, Graph]) -> None:
        for method, program in programs_in(given).items():
            if taken := self._take(program, before[method]):
                self._succeeded = [
                    unemitted for unemitted in self._succeeded if unemitted.reference is not taken.reference
                ]

    def abandoned(self, given: object, name: str) -> None:
        """A pass or a stage raised, and may have left its work half done."""
        self._on_passed_over("could not be checked", f"{name} raised an exception")
        for unemitted in [*self._left, *self._succeeded]:
            if any(unemitted.is_of(program) for program in programs_in(given).values()):
                unemitted.module = None

    def left_by(self, owner: Hashable) -> list[UnemittedGraph]:
        self._succeeded = [unemitted for unemitted in self._succeeded if unemitted.owner is not owner]
        return self._handed_over([unemitted for unemitted in self._left if unemitted.owner is owner])

    def stale(self) -> list[UnemittedGraph]:
        """Hands over old graphs whose managers are gone, since a script may lower more models than fit in memory."""
        return self._handed_over([unemitted for unemitted in self._left[:-_KEPT] if unemitted.manager() is None])

    def _handed_over(self, unemitted_graphs: list[UnemittedGraph]) -> list[UnemittedGraph]:
        self._left = [unemitted for unemitted in self._left if unemitted not in unemitted_graphs]
        return unemitted_graphs

    def _take(self, program: Program, graph: Graph) -> UnemittedGraph | None:
        """Finds the tracked graph that is this program, or that it is a copy of, and marks that graph as replaced."""
        known = [*reversed(self._left), *reversed(self._succeeded)]
        found = [d for d in known if d.is_of(program)] or [d for d in known if d.is_copy_of(program, graph)]
        if not found or (graph.emitted and not found[0].graph.emitted):
            return None
        if found[0] in self._left:
            self._left.remove(found[0])
            self._succeeded = [*self._succeeded[-_KEPT:], found[0]]
        return found[0]

    def _first(self, program: Program, graph: Graph, histories: Histories) -> UnemittedGraph | None:
        """Starts to track a graph. Edits before its first pass are the test's setup, and are not checked."""
        if graph.emitted or not graph.operators or not all(node.handle and node.origins for node in graph.operators):
            why = "was built, edited by hand or emitted" if graph.by_handle else "had no handles"
            if {node.in_body for node in graph.operators if not node.handle} == {True}:  # as to_edge leaves while_loop
                why = "had no handles in a control-flow body"
            self._on_passed_over("not applicable", f"its graph {why} before the pass")
            return None
        if lowering := histories.of_graphs({"": module_of(program)}, {"": graph}):
            for method, edge in lowering.edge_graphs.items():
                if _alike(graph, edge) and graph.nodes[-1].inputs == edge.nodes[-1].inputs:
                    calls = lowering.histories[0].calls
                    return UnemittedGraph(method, edge, lowering, graph, program=lowering.live(method), calls=calls)
        return UnemittedGraph("forward", graph, None, graph)


def _holds(program: Program, module: torch.fx.GraphModule | None) -> bool:
    """Compares the graphs, since ``transform`` wraps the same graph in a new module."""
    return module is not None and module.graph is module_of(program).graph


def _alike(one: Graph, other: Graph) -> bool:
    return one.origins == other.origins and one.outline == other.outline


def _wiring(graph: Graph) -> list[object]:
    places = {node.name: at for at, node in enumerate(graph.nodes)}
    return [(node.op_name, node.params, node.handle, [*map(places.get, node.inputs)]) for node in graph.nodes]
