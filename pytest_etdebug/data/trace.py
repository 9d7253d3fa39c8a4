"""What was seen while observing a lowering."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.measured_errors import FloatOriginal
from pytest_etdebug.data.results import DelegateId

EARLIER_EMISSION = "an earlier to_executorch on the same manager"
Reasons = Mapping[tuple[str, str], str]
"""Why partitioners left nodes to kernels, by each node's ``ancestor`` and ``op_name``."""


@dataclass(frozen=True)
class Place:
    """A pass or a stage, and where its code is."""

    name: str
    location: str
    is_executorchs: bool = False
    """Whether it lies in the installed package, which the user can't be asked to edit."""

    def __str__(self) -> str:
        return f"{self.name} ({self.location})"


@dataclass(frozen=True)
class Step:
    """A pass or a stage, with the graph that went in and the one that came out."""

    place: Place
    kind: Literal["pass", "preprocess", "stage"]
    before: Graph
    after: Graph
    children: tuple["Step", ...] = ()
    called_from: str = ""

    @property
    def name(self) -> str:
        return self.place.name

    @property
    def origin(self) -> str:
        return f"{self.place}{', outside any pass' if self.kind == 'stage' else ''}"


@dataclass(frozen=True)
class Preprocess:
    """One call of a backend's ``preprocess``."""

    backend: str
    step: Step
    returned_ids: Mapping[DelegateId, tuple[int, ...]]
    nodes_by_id: Mapping[DelegateId, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of ``step.after`` that it gave to ``DelegateMappingBuilder``."""


@dataclass(frozen=True)
class LoweringCall:
    """A function of ExecuTorch's that the pipeline called, with the user's own arguments."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...] = ()
    edge_graphs: Mapping[str, Graph] = field(default_factory=dict)
    """By method. They tell which method a step's graph belongs to."""
    preprocesses: tuple[Preprocess, ...] = ()
    before_emission: Mapping[str, Graph] = field(default_factory=dict)
    calls: tuple[LoweringCall, ...] = ()
    float_originals: Mapping[str, FloatOriginal] = field(default_factory=dict)
    """For the methods that are quantized."""
    reasons: Reasons = field(default_factory=dict)
    unavailable: str | None = None
    """Why the steps are not known, if they are not."""
