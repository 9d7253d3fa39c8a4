"""An exception to the bound on an operator's result. docs/rules.md lists them all."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Approximation:
    operators: Collection[str]
    """By name, such as ``gelu``."""
    source: str
    """How we know."""
    error: Callable[[Any, Sequence[Any], Any], Any] | None = None
    """From a node, its arguments and its result: how far off each element may be."""
    instead: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any] | None = None
    """From a node, its arguments and its keywords: what is computed in its place, or ``None`` if nothing else is."""
