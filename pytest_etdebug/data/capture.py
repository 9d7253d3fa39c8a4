"""Everything that was observed about one case. The rules are pure functions of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.results import DelegateId, Event

Handles = tuple[int, ...]
EDGE_GRAPH = "edge"
TRANSFORMED_GRAPH = "edge_after_transform"


@dataclass(frozen=True)
class Delegate:
    backend: str
    ids: Mapping[DelegateId, Handles] = field(default_factory=dict)


@dataclass(frozen=True)
class Maps:
    """One method's three maps, keyed by instruction."""

    handles: Mapping[int, Handles] = field(default_factory=dict)
    delegates: Mapping[int, Delegate] = field(default_factory=dict)
    num_outs: Mapping[int, int] = field(default_factory=dict)
    typed_ids: bool = True
    """False after JSON, where the ids 3 and "3" can't be told apart."""
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """One method's part of an ETRecord."""

    maps: Maps
    graphs: Mapping[str, Graph]
    weights: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Graph name to tensor name to a digest."""

    @property
    def graph(self) -> Graph:
        return self.graphs[EDGE_GRAPH]

    @property
    def latest_graph(self) -> Graph:
        return self.graphs.get(TRANSFORMED_GRAPH, self.graph)


@dataclass(frozen=True)
class Instruction:
    index: int
    kind: Literal["kernel", "delegate", "jump", "move", "free"]
    op: str = ""
    family: str = ""
    node: str | None = None
    """The kernel's node in the program's graph."""
    in_body: bool = False
    bookkeeping: bool = False
    """Inserted by ExecuTorch itself, so that no map entry is due."""
    backend: str | None = None
    partition: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    """The nodes whose values a delegate returns."""
    kept_results: int = 0
    """How many more its partition computes: the new values of the buffers that it took over."""


@dataclass(frozen=True)
class Program:
    """One method as emitted. Emission replaces a kernel's handle in the graph by its instruction number."""

    instructions: tuple[Instruction, ...]
    graph: Graph

    @property
    def operators(self) -> list[Instruction]:
        return [instruction for instruction in self.instructions if not instruction.bookkeeping]


@dataclass(frozen=True)
class Logged:
    """An event of the dump, before anything resolves it."""

    name: str
    instruction: int
    delegate_id: DelegateId | None = None
    raw_id: DelegateId | None = None
    """The id as the runtime logged it, before the backend's function extracted ``delegate_id``."""
    milliseconds: float | None = None

    @property
    def kernel(self) -> str | None:
        """The operator family that a kernel's event names."""
        if self.raw_id is not None or not self.name.startswith("native_call_"):
            return None
        return family_of(self.name.removeprefix("native_call_"))


@dataclass(frozen=True)
class Inspection:
    """What one Inspector gave."""

    events: tuple[Event, ...] = ()
    error: str | None = None
    workarounds: frozenset[str] = frozenset()
    """The known defects that had to be worked around to get this far."""


@dataclass(frozen=True)
class LoggedValue:
    """How a value that the runtime logged compares with the values of the record's graph."""

    instruction: int
    handles: Handles
    delegate_id: DelegateId | None = None
    position: int = 0
    match: str | None = None
    """The node under ``handles`` that has this value."""
    others: tuple[str, ...] = ()
    """Without a match, the nodes elsewhere that have it."""
    rearranged: bool = False
    """A node under ``handles`` has the same elements in another order."""
    difference: str = ""
    unchecked: str | None = None
    """Why no comparison is possible."""


@dataclass(frozen=True)
class Values:
    logged: tuple[LoggedValue, ...] = ()
    skipped: str | None = None
    """Why no value was checked."""
    defect: str | None = None
    """The known defect behind ``skipped``."""
    parsed_difference: str | None = None


@dataclass(frozen=True)
class Method:
    """``None`` marks what could not be had: no program for a loaded record, no events after a crash."""

    name: str
    record: Record
    parsed: Record | None = None
    program: Program | None = None
    logged: tuple[Logged, ...] | None = None
    synthetic: bool = False
    runtime_error: str | None = None
    from_object: Inspection | None = None
    rekeyed: Inspection | None = None
    """The object path again, with the file's key types."""
    from_file: Inspection | None = None
    probed: Inspection | None = None
    """The file path on made-up events for mapped ids that the runtime did not log."""
    values: Values = Values()


@dataclass(frozen=True)
class Capture:
    methods: tuple[Method, ...] = ()
    backend: str = ""
    runner: str = ""
    refusal: str | None = None
    """Why the runner can't do the job."""
    round_trip_error: str | None = None
    live: bool = True
    """False when the record came from a file, so that there is no round trip to check."""
    delegating: bool = False
    """Whether the backend is meant to take over operators."""


def family_of(operator_name: str) -> str:
    """``add`` for ``aten::add_.Tensor``."""
    return operator_name.rpartition("::")[2].partition(".")[0].rstrip("_")
