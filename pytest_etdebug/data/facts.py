"""What exactly a rule saw. Known defects and the blame decide on these, never on a message."""

from dataclasses import dataclass

from pytest_etdebug.data.answers import DueRow, Reading, WayBack
from pytest_etdebug.data.capture import DumpEvent, Instruction


@dataclass(frozen=True)
class UnmappedInBody:
    """An instruction of a control-flow body has no entry in the handle map."""


@dataclass(frozen=True)
class UnwrappedKernel:
    """A kernel has no handle, and its operator had one while it stood inside ``auto_functionalized``."""


@dataclass(frozen=True)
class WrongNumOuts:
    call: Instruction
    recorded: int | None


@dataclass(frozen=True)
class WrongTimes:
    logged: DumpEvent
    milliseconds: tuple[float, ...]


@dataclass(frozen=True)
class WrongData:
    reading: Reading


@dataclass(frozen=True)
class WrongGapRow:
    """The row is missing or wrong, or making it raised."""

    due: DueRow


@dataclass(frozen=True)
class WrongGap:
    """The row has the right tensors, and another number."""

    due: DueRow


@dataclass(frozen=True)
class WayBackFailed:
    way_back: WayBack
    path: str


@dataclass(frozen=True)
class WrongValue:
    misattributed: bool
    """Whether it is another operator's value, and not merely another number."""


@dataclass(frozen=True)
class WrongInBlob:
    """A delegate's serialized graph holds the handle."""
