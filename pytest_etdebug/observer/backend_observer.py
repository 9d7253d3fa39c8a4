"""Notes each ``preprocess`` as it runs, with the graph before and after, and the nodes that it makes ids for.

A backend's own ``preprocess_multimethod`` takes all partitions at once. It is noted as one call for each of them.
"""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.utils import DelegateMappingBuilder

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.data.trace import Place, Preprocess, Step
from pytest_etdebug.observer.pass_observer import OpenStep, PassObserver
from pytest_etdebug.observer.patches import RAISED, Enter, Leave, Patches
from pytest_etdebug.observer.steps import modules_in, place_of
from pytest_etdebug.observer.unemitted_graphs import Applied
from pytest_etdebug.readers.graphs import as_handles, describe, handle_of

_Entries = dict[DelegateId, list[tuple[torch.fx.Node, int | None]]]
"""The nodes that were given to ``DelegateMappingBuilder`` for each id, with the handles that they had then."""


@dataclass
class _OpenPreprocess(OpenStep):
    watches_weights = False  # a preprocess may repack its copy of the weights
    entries: dict[torch.fx.Graph, _Entries] = field(default_factory=dict)
    """By the graph of their nodes, the latest last."""


class BackendObserver:
    def __init__(self, patches: Patches, passes: PassObserver) -> None:
        self._patches, self._passes = patches, passes
        self._found: set[type] = set()

    @property
    def _open(self) -> list[_OpenPreprocess]:
        return [step for step in self._passes.open_steps if isinstance(step, _OpenPreprocess)]

    @property
    def in_preprocess(self) -> bool:
        return bool(self._open)

    def install(self) -> None:
        self._patches.wrap(DelegateMappingBuilder, "insert_delegate_mapping_entry", self._enter_map_entry)
        self.find_backends()

    def find_backends(self) -> None:
        """Wraps the backends that are new since the last call. A test may import or define a backend at any time."""
        for backend in set(BackendDetails.__subclasses__()) - self._found:
            self._found.add(backend)
            for name in ("preprocess", "preprocess_multimethod"):
                # It may come from a mixin, as CUDA's and Metal's do.
                stock = inspect.getattr_static(backend, name, None)
                if stock is not inspect.getattr_static(BackendDetails, name, None):
                    place = replace(place_of(getattr(backend, name)), name=f"{backend.__name__}.{name}")
                    enter = partial(self._enter_preprocess, backend.__name__, place)
                    self._patches.put(backend, name, self._noticed(stock, enter))

    def _noticed(self, stock: Any, enter: Enter) -> Any:
        if isinstance(stock, staticmethod | classmethod):
            return type(stock)(self._patches.noticed(stock.__func__, enter))
        return self._patches.noticed(stock, enter)

    def _enter_preprocess(self, backend: str, place: Place, /, *args: Any, **kwargs: Any) -> Leave | None:
        given = next((one for one in (*args, *kwargs.values()) if any(map(modules_in, _parts(one)))), None)
        if given is None:
            return None
        programs = _parts(given)
        graphs = [self._graph_of(program) for program in programs]
        self._passes.open(opened := _OpenPreprocess())
        report = self._passes.reporter(inside=self._passes.open_steps[:-1])

        def leave(result: Any) -> None:
            self._passes.close()
            if result is RAISED:
                return
            results = _parts({method: result[method] for method in given} if isinstance(given, dict) else result)
            mapped = [_as_mapped(graph, entries) for graph, entries in opened.entries.items() if graph.owning_module]
            for program, before, outcome in zip(programs, graphs, results, strict=True):
                is_own = partial(_stems_from, before, graphs)
                returned = {key: as_handles(entry) for key, entry in (outcome.debug_handle_map or {}).items()}
                steps = [step for step in opened.children if is_own(step.before)]
                inner = [call for call in opened.preprocesses if is_own(call.step.before)]
                own = [(call.step.after, call.nodes_by_id) for call in inner if call.backend == backend]
                own += [(graph, names) for graph, names in mapped if is_own(graph)]
                after, names = own[-1] if own else (self._graph_of(program), {})
                call = Preprocess(backend, Step(place, "preprocess", before, after, tuple(steps)), returned, names)
                if inner and _only_passes_on(call, inner[-1]):
                    seen = OpenStep(children=steps, preprocesses=inner)
                else:
                    seen = OpenStep(children=[call.step], preprocesses=[*inner, call])
                report(Applied(place.name, program, None, {"": before}, {}, [], []), seen)

        return leave

    def _graph_of(self, program: Any) -> Graph:
        return self._passes.graphs_of(program)[""]

    def _enter_map_entry(
        self, builder: DelegateMappingBuilder, /, nodes: Any = None, *args: Any, **kwargs: Any
    ) -> Leave | None:
        if not (self._open and nodes):
            return None
        given = [(node, handle_of(node)) for node in (nodes if isinstance(nodes, list) else [nodes])]
        entries, graph = self._open[-1].entries, given[-1][0].graph

        def leave(identifier: Any) -> None:
            if identifier is not RAISED:
                entries[graph] = entries.pop(graph, {})
                entries[graph][identifier] = [(node, handle) for node, handle in given if node.graph is graph]

        return leave


def _parts(value: Any) -> list[Any]:
    """``preprocess_multimethod`` takes and returns a list for each method."""
    by_method = isinstance(value, dict) and all(isinstance(parts, list | tuple) for parts in value.values())
    return [part for parts in value.values() for part in parts] if by_method else [value]


def _as_mapped(graph: torch.fx.Graph, entries: _Entries) -> tuple[Graph, Mapping[DelegateId, tuple[str, ...]]]:
    """The graph with the handles that its nodes had when they were mapped, and the nodes of each id."""
    handles = {node.name: handle for nodes in entries.values() for node, handle in nodes}
    names = {key: tuple(node.name for node, _ in nodes) for key, nodes in entries.items()}
    return describe(graph.owning_module).with_handles(handles), names


def _stems_from(partition: Graph, partitions: Sequence[Graph], graph: Graph) -> bool:
    """Whether none of the partitions is more like the graph. Passes make new graphs, so identity does not tell."""

    def operators(one: Graph) -> Counter[object]:
        return Counter((node.op_name, node.handle) for node in one.operators)

    def distance(other: Graph) -> tuple[int, int, int]:
        own, theirs = operators(graph), operators(other)
        differing = ((own - theirs) + (theirs - own)).total()
        return -len(graph.origins & other.origins), len(other.origins - graph.origins), differing

    return len(partitions) == 1 or distance(partition) == min(map(distance, partitions))


def _only_passes_on(outer: Preprocess, inner: Preprocess) -> bool:
    """Whether a ``preprocess_multimethod`` only calls ``preprocess`` for each partition, which then gets the blame."""
    same_work = outer.step.before.outline == inner.step.before.outline and outer.returned_ids == inner.returned_ids
    return outer.backend == inner.backend and same_work
