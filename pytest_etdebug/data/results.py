"""What the checks give back."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

DelegateId = int | str
Severity = Literal["error", "known", "note"]


@dataclass(frozen=True)
class Event:
    """A runtime event, resolved. ``handles`` is empty when it did not resolve."""

    method: str
    name: str
    instruction: int
    delegate_id: DelegateId | None = None
    handles: tuple[int, ...] = ()
    backend: str | None = None
    num_outs: int = 1
    ops: tuple[str, ...] = ()
    stack_traces: tuple[str, ...] = field(default=(), repr=False)
    modules: tuple[tuple[tuple[str, str], ...], ...] = field(default=(), repr=False)
    metadata: str | None = field(default=None, repr=False, compare=False)
    """What the backend's metadata parser returned, as text."""


@dataclass(frozen=True)
class Finding:
    """``origin`` names the pass or stage that caused it, with file and line, and is ``None`` when not known."""

    rule: str
    severity: Severity
    message: str
    origin: str | None = None
    _: KW_ONLY
    method: str | None = None
    instruction: int | None = None
    handle: int | None = None
    detail: str = field(default="", repr=False)
    """A table or a graph excerpt, to show below the message."""
    _node: str | None = field(default=None, repr=False, compare=False)
    _delegate_id: DelegateId | None = field(default=None, repr=False, compare=False)
    _allowable: bool = field(default=True, repr=False, compare=False)


@dataclass(frozen=True)
class Coverage:
    """Shares from 0 to 1, or ``None`` where there is nothing to take a share of."""

    resolved: float | None = None
    """Of the executed operators, those that resolve to a node."""
    reachable: float | None = None
    """Of the model's operators, those that an instruction leads to."""
    values: float | None = None
    """Of the model's operators, those whose value was checked."""
