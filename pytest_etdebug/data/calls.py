"""The calls that a user asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Call:
    """One item of ``calls=``, where a tuple of inputs does not say enough.

    Without ``kwargs``, the call has those of the example. Without ``method``, it calls ``forward`` or the only method.
    """

    inputs: Any
    kwargs: Mapping[str, Any] | None = None
    method: str | None = None


class SuiteCalls(list[Any]):
    """Calls of the built-in suite. No user asked for them, so those that can't be made are listed as not checked."""


@dataclass(frozen=True)
class SavedCall:
    """Its inputs wait in a file, so that a data set need not fit in memory."""

    number: int
    """Counted from 1, over all methods."""
    method: str
    path: Path
    shapes: Shapes


def shapes_of(inputs: Iterable[Any]) -> Shapes:
    return tuple(tuple(one.shape) for one in inputs if hasattr(one, "shape"))
