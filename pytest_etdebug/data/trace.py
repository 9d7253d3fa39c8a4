"""What was seen while watching a lowering."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_etdebug.data.graph import Graph


@dataclass(frozen=True)
class Step:
    """A pass or a stage, with the graph that went in and the one that came out."""

    name: str
    kind: Literal["pass", "preprocess", "stage"]
    location: str
    before: Graph
    after: Graph
    children: tuple["Step", ...] = ()

    @property
    def origin(self) -> str:
        suffix = ", outside any pass" if self.kind == "stage" else ""
        return f"{self.name} ({self.location}){suffix}"


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...] = ()
    edge_graphs: Mapping[str, Graph] = field(default_factory=dict)
    """By method. They tell which method a step's graph belongs to."""
    unavailable: str | None = None
    """Why nothing can be concluded from it."""
