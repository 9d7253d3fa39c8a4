"""What an Inspector answered, and what it ought to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_etdebug.data.results import DelegateId, Event, Missing

EventKey = tuple[int, str, DelegateId | None]
"""Instruction, name and delegate id."""


@dataclass(frozen=True)
class Reading:
    """The times, tensors and names in an Inspector's event: everything except its handles."""

    key: EventKey
    block: int = 0
    milliseconds: tuple[float, ...] = ()
    data: Literal["same", "other", "without strides"] = "same"
    """How the event's ``debug_data`` compares with the tensors in the dump."""
    ops: tuple[str, ...] = ()
    modules: frozenset[str] = frozenset()
    """The keys of its module hierarchy."""


@dataclass(frozen=True)
class TableRow:
    """A row of the Inspector's ``to_dataframe``."""

    name: str
    milliseconds: tuple[float, ...]
    average: float | None
    backend: str | None
    ops: tuple[str, ...] | None
    """``None`` where the table abridges them."""
    stack_traces: tuple[str, ...]


@dataclass(frozen=True)
class ExpectedRow:
    """A row that ``calculate_numeric_gap`` should give: a logged tensor, and its operator's reference value."""

    instruction: int
    delegate_id: DelegateId | None
    handles: tuple[int, ...]
    """The event's handles, as the map has them."""
    handle: int | None
    """The handle of the operator that computed the tensor."""
    place: int = 1
    """The tensor's position among a delegate call's outputs, counted from the last."""
    results: int = 1
    """How many tensors the operator gives in PyTorch."""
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
    """The positions of the expected rows whose two tensors this row holds."""
    gap: float
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class GapTable:
    expected: tuple[ExpectedRow, ...] = ()
    rows: tuple[GapRow, ...] = ()
    names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The reference graph's nodes under each handle."""
    error: str | None = None
    raised_on: Mapping[int, type[Exception]] = field(default_factory=dict)
    """The expected rows on which the Inspector raised, with the exception.

    Their events were left out to get the rest.
    """
    workarounds: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PropagatedHandles:
    """What ``propagate_back_debug_handle`` should give, and gave, each top-level operator of the exported program.

    The handles are in the operators' order, and 0 means none.
    """

    expected: tuple[int, ...]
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
    expected_table: tuple[TableRow, ...] = ()
    """The rows that the table should have, made from the Inspector's events."""
    module_totals: Mapping[str, float] = field(default_factory=dict)
    query_error: str | None = None
    propagation: PropagatedHandles | None = None
    gap: GapTable | Missing | None = None

    @property
    def as_given(self) -> tuple[Event, ...]:
        return self.events if self.unaided is None else self.unaided
