"""What an Inspector answered, and what it ought to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_etdebug.data.results import DelegateId, Event, Missing

EventKey = tuple[int, str, DelegateId | None]
"""Instruction, name and delegate id."""


@dataclass(frozen=True)
class Reading:
    """An Inspector's event, apart from what it resolves to."""

    key: EventKey
    block: int = 0
    milliseconds: tuple[float, ...] = ()
    data: Literal["same", "other", "without strides"] = "same"
    """Its ``debug_data`` against the dump's."""
    ops: tuple[str, ...] = ()
    modules: frozenset[str] = frozenset()
    """The keys of its module hierarchy."""


@dataclass(frozen=True)
class TableRow:
    """Of ``to_dataframe``."""

    name: str
    milliseconds: tuple[float, ...]
    average: float | None
    backend: str | None
    ops: tuple[str, ...] | None
    """``None`` where the table abridges them."""
    stack_traces: tuple[str, ...]


@dataclass(frozen=True)
class DueRow:
    """A logged tensor and its operator's value on the host, which ``calculate_numeric_gap`` ought to pair."""

    instruction: int
    delegate_id: DelegateId | None
    handles: tuple[int, ...]
    """The event's, as the map has them."""
    handle: int | None
    """That of the operator whose value it is."""
    place: int = 1
    """Among a delegate call's outputs, counted from the last."""
    results: int = 1
    """How many tensors the operator gives on the host."""
    in_a_list: bool = False
    logged: bool = True
    """False for an event that was timed and logged no value."""
    same_shape: bool = True
    has_double: bool = False
    """The event logged a later tensor of the same shape and dtype."""
    contiguous: bool = True
    gap: float | None = None
    """The mean squared error. ``None`` if the tensors are empty, or share an infinity."""


@dataclass(frozen=True)
class GapRow:
    handles: tuple[int, ...]
    pairs: frozenset[int]
    """The positions of the due rows whose two tensors it has."""
    gap: float
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class GapTable:
    due: tuple[DueRow, ...] = ()
    rows: tuple[GapRow, ...] = ()
    names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The reference graph's nodes under each handle."""
    error: str | None = None
    raised_on: Mapping[int, type[Exception]] = field(default_factory=dict)
    """The due rows whose events had to be left out, after it raised that, to get the rest."""
    workarounds: frozenset[str] = frozenset()


@dataclass(frozen=True)
class WayBack:
    """The handles of the exported program's top-level operators, by position. 0 is none."""

    due: tuple[int, ...]
    found: tuple[int, ...] | None
    """``None`` if the Inspector gave up, and takes the edge graph."""
    untraced: frozenset[int] = frozenset()
    """The handles whose ``from_node`` leads to no node of the exported program."""
    error: str | None = None
    was_tried: bool = True
    """``False`` if the installed Inspector lacks the function."""


@dataclass(frozen=True)
class Inspection:
    """What one Inspector gave. ``None`` marks what was not asked."""

    events: tuple[Event, ...] = ()
    error: str | None = None
    workarounds: frozenset[str] = frozenset()
    """The known defects that had to be worked around to get this far."""
    unaided: tuple[Event, ...] | None = None
    """The events before a workaround, if it gave any."""
    readings: tuple[Reading, ...] | None = None
    table: tuple[TableRow, ...] | None = None
    table_due: tuple[TableRow, ...] = ()
    """The same rows, made from its events."""
    module_totals: Mapping[str, float] = field(default_factory=dict)
    query_error: str | None = None
    way_back: WayBack | None = None
    gap: GapTable | Missing | None = None

    @property
    def as_given(self) -> tuple[Event, ...]:
        return self.events if self.unaided is None else self.unaided
