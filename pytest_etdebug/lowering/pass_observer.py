"""Notes each pass and each ``preprocess`` as it runs, with the graph before and after."""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from executorch import exir
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.backend.utils import DelegateMappingBuilder
from executorch.exir.pass_base import ExportedProgramPassBase
from torch.fx.passes.infra import pass_manager
from torch.fx.passes.infra.pass_base import PassBase

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.data.trace import Place, Preprocess, Step
from pytest_etdebug.lowering.patches import RAISED, Leave, Patches
from pytest_etdebug.lowering.steps import caller_of, modules_in, place_of, steps_of
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.graphs import as_handles, describe, handle_of, lineage

_PASS_CLASSES = (PassBase, ExportedProgramPassBase, Partitioner)
_REMEMBERED_GRAPHS = 8


@dataclass
class OpenStep:
    """What has been seen inside a pass or a stage that is still running."""

    children: list[Step] = field(default_factory=list)
    preprocesses: list[Preprocess] = field(default_factory=list)
    mapped_nodes: dict[DelegateId, list[tuple[Any, int | None]]] | None = None
    before_emission: Mapping[str, Graph] | None = None


class _Stack(threading.local):
    def __init__(self) -> None:
        self.steps: list[OpenStep] = []


class PassObserver:
    def __init__(self, patches: Patches, outside_any_stage: Callable[[Any, OpenStep], None]) -> None:
        self._patches, self._outside_any_stage = patches, outside_any_stage
        self._stack = _Stack()
        self._described: dict[object, Graph] = {}

    @property
    def open_steps(self) -> list[OpenStep]:
        return self._stack.steps

    @property
    def in_preprocess(self) -> bool:
        return any(step.mapped_nodes is not None for step in self.open_steps)

    def install(self) -> None:
        wrap, stages = self._patches.wrap, internals.lowering_module()
        for base in _PASS_CLASSES:
            wrap(base, "__call__", self._enter_pass)
        for manager in (pass_manager.PassManager, exir.pass_manager.ExportedProgramPassManager):
            wrap(manager, "__call__", self._enter_pass_manager)
        for name, function in list(vars(stages).items()):
            if name.endswith("_pass") and inspect.isfunction(function):
                wrap(stages, name, partial(self._enter_pass, function))
        wrap(stages, "edge_to_executorch_passes", lambda *args, **kwargs: self._notice_functions_in)
        wrap(DelegateMappingBuilder, "insert_delegate_mapping_entry", self._enter_map_entry)
        self.find_backends()

    def find_backends(self) -> None:
        """A test may import or define one at any time."""
        for backend in BackendDetails.__subclasses__():
            if "preprocess" in vars(backend):
                self._patches.wrap(backend, "preprocess", partial(self._enter_preprocess, backend))

    def graphs_of(self, value: Any) -> dict[str, Graph]:
        return {method: self._describe(module) for method, module in modules_in(value).items()}

    def _describe(self, module: Any) -> Graph:
        """Most passes change nothing, and telling so is much cheaper than describing."""
        nodes = [n for inner in module.modules() if isinstance(inner, torch.fx.GraphModule) for n in inner.graph.nodes]
        oldest = next((ancestors[-1].graph_id for n in reversed(nodes) if (ancestors := lineage(n))), None)
        look = (
            oldest,
            tuple(
                (n.name, id(n.target) if callable(n.target) else n.target, handle_of(n), repr(n.args)) for n in nodes
            ),
        )
        graph = self._described.pop(look, None) or describe(module)
        self._described[look] = graph
        if len(self._described) > _REMEMBERED_GRAPHS:
            del self._described[next(iter(self._described))]
        return graph

    def _enter_pass(self, subject: Any, /, *args: Any, **kwargs: Any) -> Leave | None:
        given = next(iter((*args, *kwargs.values())), None)
        if not any("debug_handle" in n.meta for module in modules_in(given).values() for n in module.graph.nodes):
            return None
        before, opened = self.graphs_of(given), OpenStep()
        self.open_steps.append(opened)

        def leave(result: Any) -> None:
            self.open_steps.pop()
            if result is RAISED:
                return
            after = self.graphs_of(result) or self.graphs_of(given)
            if opened.children or [*map(id, before.values())] != [*map(id, after.values())]:
                steps = steps_of(place_of(subject), "pass", before, after, opened.children, caller_of(sys._getframe()))
                self._report(given, replace(opened, children=steps))

        return leave

    def _report(self, program: Any, seen: OpenStep) -> None:
        if self.open_steps:
            self.open_steps[-1].children += seen.children
            self.open_steps[-1].preprocesses += seen.preprocesses
        else:
            self._outside_any_stage(program, seen)

    def _noticed(self, member: Any) -> Any:
        """Pass objects are noticed through their base classes already."""
        inner = inspect.unwrap(member)
        if isinstance(member, ExportedProgramPassBase) or type(inner).__call__ is PassBase.__call__:
            return member
        return (
            self._patches.noticed(member, partial(self._enter_pass, member)) if inspect.isfunction(member) else member
        )

    def _notice_functions_in(self, passes: Any) -> None:
        if passes is not RAISED:
            passes[:] = map(self._noticed, passes)

    def _enter_pass_manager(self, manager: Any, /, *args: Any, **kwargs: Any) -> Leave | None:
        if manager.constraints:  # they would be solved on our stand-ins
            return None
        own, manager.passes = manager.passes, list(map(self._noticed, manager.passes))
        return lambda result: setattr(manager, "passes", own)

    def _enter_preprocess(self, backend: type, /, *args: Any, **kwargs: Any) -> Leave | None:
        program = next((given for given in (*args, *kwargs.values()) if modules_in(given)), None)
        if program is None:
            return None
        [before], mapped = self.graphs_of(program).values(), dict[DelegateId, list[tuple[Any, int | None]]]()
        self.open_steps.append(opened := OpenStep(mapped_nodes=mapped))

        def leave(result: Any) -> None:
            self.open_steps.pop()
            if result is RAISED:
                return
            # The graph that counts is the one whose nodes were mapped, with the handles that they had then.
            last = next((node.graph for nodes in reversed(mapped.values()) for node, _ in nodes), None)
            module = last.owning_module if last is not None else None
            names = {
                key: tuple(n.name for n, _ in nodes if module and n.graph is last) for key, nodes in mapped.items()
            }
            handles = {n.name: handle for nodes in mapped.values() for n, handle in nodes if n.graph is last}
            after = describe(module).with_handles(handles) if module else self._describe(program.graph_module)
            place: Place = replace(place_of(backend.preprocess), name=f"{backend.__name__}.preprocess")  # type: ignore[attr-defined]
            step = Step(place, "preprocess", before, after, tuple(opened.children))
            returned = {key: as_handles(entry) for key, entry in (result.debug_handle_map or {}).items()}
            call = Preprocess(backend.__name__, step, returned, names)
            self._report(program, OpenStep([step], [*opened.preprocesses, call]))

        return leave

    def _enter_map_entry(self, builder: Any, /, nodes: Any = None, *args: Any, **kwargs: Any) -> Leave | None:
        mapped = next((step.mapped_nodes for step in reversed(self.open_steps) if step.mapped_nodes is not None), None)
        if mapped is None or nodes is None:
            return None
        given = [(node, handle_of(node)) for node in (nodes if isinstance(nodes, list) else [nodes])]
        return lambda identifier: None if identifier is RAISED else mapped.update({identifier: given})
