"""What a source can tell of a machine that does not answer, in terms that suit every source."""

import enum
from dataclasses import dataclass


class Power(enum.Enum):
    ON = enum.auto()
    FAILED = enum.auto()
    """The source itself has given up on it."""
    REBOOTING = enum.auto()
    STOPPING = enum.auto()
    OFF = enum.auto()
    SET_ASIDE = enum.auto()
    """Somebody has paused or locked it, or has other work on it under way."""
    DELETED = enum.auto()
    """The source still has it, and may be able to restore it."""
    GONE = enum.auto()
    UNKNOWN = enum.auto()
    """The source has no power control."""


@dataclass(frozen=True)
class Order:
    """A request that changed whether or where the machine runs."""

    id: str
    time: float
    """In seconds since 1970, by the source's clock."""
    stops: bool = False
    is_own_user: bool = False
    """Whether it came from the account that we use, which a person may use too."""


@dataclass(frozen=True)
class MachineState:
    power: Power
    fact: str
    """For messages, such as `its server is in ERROR`."""
    fix: str = ""
    """What a person can do, if Talostack leaves it alone."""
    orders: tuple[Order, ...] | None = None
    """Oldest first. None if the source does not tell."""
    changed: float = 0
    """When it was last started, stopped or moved."""

    @property
    def mark(self) -> str:
        return self.orders[-1].id if self.orders else ""

    def orders_after(self, mark: str) -> tuple[Order, ...]:
        ids = [each.id for each in self.orders or ()]
        return (self.orders or ())[ids.index(mark) + 1 if mark in ids else 0 :]


UNCONTROLLED = MachineState(Power.UNKNOWN, "Talostack has no control of its power", "Restart it yourself")
