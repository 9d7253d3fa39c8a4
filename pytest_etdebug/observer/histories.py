"""Which ``to_edge`` call each manager stems from, and the steps that it has been through since."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.trace import LoweringCall, Preprocess, Reasons, Step
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.graphs import lineage

_KEPT_WITHOUT_A_MANAGER = 4
_numbers = itertools.count()


@dataclass(eq=False)
class Lowering:
    """Everything that stems from one ``to_edge`` call. A pipeline may branch, so this may cover several managers."""

    exported: Mapping[str, ExportedProgram]
    edge_graphs: Mapping[str, Graph]
    graph_ids: frozenset[int]
    record_was_asked_for: bool
    record: Any = None
    """The user's ETRecord or, if the user asked for none, one that we made from copies."""
    steps: list[Step] = field(default_factory=list)
    histories: list["History"] = field(default_factory=list)
    preprocesses: list[Preprocess] = field(default_factory=list)
    number: int = field(default_factory=lambda: next(_numbers))
    loose_calls: list[tuple[int, LoweringCall]] = field(default_factory=list)
    """The passes that were called outside any stage, each with the length of ``steps`` just after it."""
    programs: Mapping[str, weakref.ref[ExportedProgram]] = field(default_factory=dict)
    """Weak references to the user's own edge programs."""
    versions: list[tuple[weakref.ref[torch.Tensor], int]] = field(default_factory=list)
    """Weak references to those programs' tensors, each with its write count after the last pass."""

    def live(self, method: str) -> ExportedProgram | None:
        return self.programs[method]() if method in self.programs else None

    def watch(self, programs: Mapping[str, ExportedProgram]) -> None:
        self.programs = {method: weakref.ref(program) for method, program in programs.items()}
        self.count_writes(t for p in programs.values() for t in (*p.state_dict.values(), *p.constants.values()))

    def count_writes(self, tensors: Iterable[object] | None = None) -> None:
        tensors = (tensor() for tensor, _ in self.versions) if tensors is None else tensors
        counted = (tensor for tensor in tensors if isinstance(tensor, torch.Tensor))
        self.versions = [(weakref.ref(tensor), internals.write_count(tensor)) for tensor in counted]

    @property
    def has_its_state(self) -> bool:
        """Whether the weights and buffers are unchanged since the last pass.

        Running or training the model changes them.
        """
        return all((tensor := ref()) is None or internals.write_count(tensor) == count for ref, count in self.versions)

    def has_just(self, graphs: Mapping[str, Graph]) -> bool:
        """Whether ``graphs`` are exactly this lowering's methods, under the same names."""
        return graphs.keys() == self.edge_graphs.keys() and all(
            graph.origins & self.edge_graphs[name].origins or not graph.origins for name, graph in graphs.items()
        )


@dataclass(frozen=True)
class History:
    """The calls and steps that led to one manager."""

    stage: str
    graphs: Mapping[str, Graph]
    calls: tuple[LoweringCall, ...]
    steps: tuple[Step, ...] = ()
    steps_seen: int = 0
    """The length of ``Lowering.steps`` when this manager was made."""
    record_lost_in: str | None = None
    reasons: Reasons = field(default_factory=dict)


def graph_ids(modules: Mapping[str, torch.fx.GraphModule]) -> frozenset[int]:
    nodes = (node for module in modules.values() for node in module.graph.nodes)
    return frozenset(source.graph_id for node in nodes for source in lineage(node))


class Histories:
    """Nothing is stored on the user's objects, and a lowering is forgotten soon after its last manager."""

    def __init__(self) -> None:
        self._by_manager: weakref.WeakKeyDictionary[EdgeProgramManager, tuple[Lowering, History]] = (
            weakref.WeakKeyDictionary()
        )
        self._alive: weakref.WeakSet[Lowering] = weakref.WeakSet()
        self.recent: deque[Lowering] = deque(maxlen=_KEPT_WITHOUT_A_MANAGER)

    def remember(self, manager: EdgeProgramManager, lowering: Lowering, history: History) -> None:
        self._by_manager[manager] = lowering, history
        lowering.histories.append(history)
        if lowering not in self._alive:
            self._alive.add(lowering)
            self.recent.append(lowering)

    def of_manager(
        self, manager: EdgeProgramManager, modules: Mapping[str, torch.fx.GraphModule], graphs: Mapping[str, Graph]
    ) -> tuple[Lowering, History] | None:
        """A copy of a manager, or one made by hand from its programs, is recognised by its nodes' provenance."""
        if manager in self._by_manager:
            return self._by_manager[manager]
        if (lowering := self.of_graphs(modules, graphs)) is None:
            return None
        outlines = [graph.outline for graph in graphs.values()]
        past = [history for history in lowering.histories if history.stage != "to_executorch"]
        same = [history for history in past if [graph.outline for graph in history.graphs.values()] == outlines]
        return lowering, (same or past)[-1]

    def of_graphs(self, modules: Mapping[str, torch.fx.GraphModule], graphs: Mapping[str, Graph]) -> Lowering | None:
        origins = frozenset().union(*(graph.origins for graph in graphs.values()))
        related = [known for known in self._alive if any(origins & g.origins for g in known.edge_graphs.values())]
        # One exported program may be lowered several times, each time through graphs of its own.
        ids = graph_ids(modules) if len(related) > 1 else frozenset()
        return max(related, key=lambda known: (len(ids & known.graph_ids), known.number), default=None)
