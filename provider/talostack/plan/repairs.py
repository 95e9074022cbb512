"""The record of each node's repair. It is written before each action, so a repair that is cut off can go on."""

from collections.abc import Mapping
from dataclasses import dataclass

from talostack import codec
from talostack.plan.stored import REPAIRS, read_annotation

# The stages of a repair, in their order.
RESTARTED, TOLD_TO_REBOOT = "kubelet-restarted", "told-to-reboot"
REBOOTED, FENCING, TO_REBUILD = "hard-rebooted", "fencing", "rebuild"
# Kubernetes deletes the pods of a Node with this taint, and detaches their volumes. The value marks it as ours.
OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": "talostack", "effect": "NoExecute"}


@dataclass(frozen=True)
class RepairRecord:
    """Its times are seconds since 1970, by Kubernetes's clock. It outlasts the repair, so that the tries add up."""

    server: str
    """The machine that the stage is about. Once the node has another, its rebuild is done."""
    stage: str = ""
    """Empty if nothing was done to the node, or if it has been Ready since."""
    at: int = 0
    """When the stage began."""
    tries: int = 0
    why: str = ""
    """Why the node counts as dead."""
    waits: str = ""
    """Why the repair does not go on at present."""
    failed: str = ""
    """Why Talostack has given up. A rebuild that is recorded stays due."""
    mark: str = ""
    """The last order that the machine had before the stage's own. Only the one that follows it can be ours."""
    sent: bool = False
    """Whether the source has accepted the stage's order."""
    outage: int = 0
    """When the source's API last failed."""
    rounds: int = 0
    """How many updates were started for the rebuild. `at` is then the time of the last."""
    rebuilds: int = 0
    """How often an update has begun to give the node a new server."""
    rebuilt_at: int = 0
    """When the last of those began, by the clock of the machine that ran it."""

    def condemns(self, server: str | None) -> bool:
        """Returns whether that machine is to be replaced."""
        return self.stage == TO_REBUILD and self.server == server


@dataclass(frozen=True)
class _Repairs:
    nodes: dict[str, RepairRecord]


def decode(annotations: Mapping[str, str]) -> dict[str, RepairRecord]:
    """Returns the records by node, from the annotations of kube-system."""
    text = annotations.get(REPAIRS)
    return read_annotation(_Repairs, REPAIRS, text, "namespace kube-system").nodes if text else {}


def encode(records: Mapping[str, RepairRecord]) -> str | None:
    return codec.encode(_Repairs(dict(records))) if records else None


def is_our_taint(taint: Mapping[str, str]) -> bool:
    return OUT_OF_SERVICE.items() <= taint.items()
