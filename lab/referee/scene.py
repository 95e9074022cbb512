"""What the referee sees at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from lab.talos.facts import Facts

CONTROL_PLANE = "controlplane"
WORKER = "worker"


class Outage(Enum):
    """Why a node went down."""

    FAULT = "hit by a fault"
    REBOOT = "rebooted"
    SHUTDOWN = "shut down"
    WIPE = "wiped"
    DELETION = "deleted"


class Power(Enum):
    """What Nova was told to do with a server."""

    START = "start"
    STOP = "stop"
    RESTART = "restart"
    HARD_REBOOT = "hard-reboot"


@dataclass(frozen=True)
class NodeObservation:
    identity: str
    name: str
    facts: Facts
    metal: bool = False
    partitioned: bool = False
    outage: Outage | None = None
    """Set from the moment it goes down until it is up again."""
    may_run: bool = True
    """False only if its power is off. One that hangs may wake up."""
    struck: bool = False
    """A fault took it down, and it has not been up since."""

    @property
    def dead(self) -> bool:
        return self.struck or self.partitioned


Snapshot = Sequence[NodeObservation]


@dataclass(frozen=True)
class Violation:
    node: str
    rule: str
    detail: str
