"""How far a method's values are from the float model's. Each figure is a relative L2 distance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_etdebug.data.results import Missing

if TYPE_CHECKING:
    from torch import fx


@dataclass(frozen=True, eq=False)
class FloatModel:
    """A graph module as it went into quantization."""

    graph: "fx.Graph"
    members: Mapping[str, object]
    """The tensors and modules that the graph names."""
    ancestors: Mapping[str, str]
    """By each operator's name, as ``Node.ancestor`` has them."""


@dataclass(frozen=True)
class Errors:
    outputs: tuple[float, ...] | Missing
    so_far: Mapping[int, float]
    """By handle, for the operators whose value the runtime gave."""
    added: Mapping[int, float]
    """The same against the float operator on the inputs that it really had."""


LazyErrors = Callable[[], Errors | Missing]
"""They take two more runs on the host, so they are computed when someone first asks."""


def not_run() -> Missing:
    return Missing("nothing was executed")
