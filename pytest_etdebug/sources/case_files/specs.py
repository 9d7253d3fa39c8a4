"""A case as a file describes it: checked, but with nothing imported or generated yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Reference:
    """A ``module:attribute``, with the line to blame if it does not import."""

    text: str
    line: int


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str
    line: int
    low: float | None = None
    high: float | None = None
    fill: float | None = None
    values: Any = None
    channels_last: bool = False


@dataclass(frozen=True)
class DimSpec:
    name: str | None = None
    """``None`` lets export decide."""
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True)
class CaseSpec:
    path: Path
    line: int
    name: str
    model: Reference
    args: Any = ()
    inputs: Any = None
    kwargs: Any = None
    dynamic_shapes: Any = None
    backends: tuple[str | Reference, ...] = ("portable",)
    passes: tuple[Reference, ...] = ()
    runner: Any = None
    allow: frozenset[str] = frozenset()
    rtol: float | None = None
    atol: float | None = None
    snapshot: bool = True
    seed: int = 0
    skip: Mapping[str | None, str] = field(default_factory=dict)
    """Reasons by backend; ``None`` stands for all."""
    xfail: Mapping[str | None, str] = field(default_factory=dict)


def label(backend: str | Reference) -> str:
    return backend.text if isinstance(backend, Reference) else backend
