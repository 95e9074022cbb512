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


@dataclass(frozen=True)
class NodeObservation:
    identity: str
    name: str
    facts: Facts
    metal: bool = False
    partitioned: bool = False
    outage: Outage | None = None
    """Set from the moment it goes down until it is up again."""


Snapshot = Sequence[NodeObservation]


@dataclass(frozen=True)
class Violation:
    node: str
    rule: str
    detail: str
