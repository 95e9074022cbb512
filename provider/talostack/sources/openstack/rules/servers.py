"""Servers and flavors as Nova lists them, the statuses that need manual repair, and the resizes that Nova refuses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from talostack.plan.node_plan import NodePlan
from talostack.sources.openstack.stored import KEPT_TALOS
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem

RUNNING, STOPPED, UNCONFIRMED = "ACTIVE", "SHUTOFF", "VERIFY_RESIZE"
SOFT_DELETED = "SOFT_DELETED"
# The OpenStack provider cannot read a server in any other status, and then fails the whole refresh.
_READABLE = ("ACTIVE", "SHUTOFF", "ERROR", "BUILD", "MIGRATING", "PAUSED", "SHELVED", "SHELVED_OFFLOADED")
_TRANSIENT = ("REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "REVERT_RESIZE", "PASSWORD", "DELETED")
_FIXES = {
    "ERROR": (
        "`openstack server show {name}` tells why. Try `openstack server reboot --hard {name}`, "
        "or replace it by raising its generation in nodeOverrides"
    ),
    UNCONFIRMED: "Run `openstack server resize confirm {name}`, or `openstack server resize revert {name}`",
    "SUSPENDED": "Run `openstack server resume {name}`",
    "RESCUE": "Run `openstack server unrescue {name}`",
}


@dataclass(frozen=True)
class Flavor:
    name: str
    cores: int
    ram_mb: int
    disk_gb: int = 0
    id: str = ""


@dataclass(frozen=True)
class NovaServer:
    id: str
    name: str
    flavor: Flavor
    """Nova's copy of the flavor, which outlives the flavor itself."""
    status: str = RUNNING
    is_busy: bool = False
    has_started: bool = True
    """Whether it has ever started."""
    zone: str = ""
    volumes: frozenset[str] = frozenset()
    """The ids of the attached volumes."""
    task: str = ""
    """What Nova is busy with."""
    kept_talos: str = ""

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> "NovaServer":
        flavor = data["flavor"]
        # A server that boots from a volume has no image, and does not use its flavor's disk.
        disk = 0 if data.get("image") == "" else flavor.get("disk", 0)
        return cls(
            data["id"],
            data["name"],
            Flavor(flavor.get("original_name", ""), flavor.get("vcpus", 0), flavor.get("ram", 0), disk),
            data["status"],
            is_busy=bool(data.get("OS-EXT-STS:task_state")),
            has_started=data.get("OS-SRV-USG:launched_at", "") is not None,
            zone=data.get("OS-EXT-AZ:availability_zone", ""),
            volumes=frozenset(each["id"] for each in data.get("os-extended-volumes:volumes_attached", ())),
            task=data.get("OS-EXT-STS:task_state") or "",
            kept_talos=(data.get("metadata") or {}).get(KEPT_TALOS, ""),
        )

    @property
    def is_steady(self) -> bool:
        return self.status in (RUNNING, STOPPED) and not self.is_busy

    @property
    def failed_to_build(self) -> bool:
        return self.status == "ERROR" and not self.has_started

    @property
    def needs_manual_repair(self) -> bool:
        return self.status in _FIXES and not self.failed_to_build

    @property
    def is_readable(self) -> bool:
        return self.status in _READABLE

    @property
    def is_transient(self) -> bool:
        return not self.is_readable and (self.status in _TRANSIENT or self.is_busy)

    @property
    def unreadable_warning(self) -> str:
        text = f"The server of {self.name} is left out of the refresh, which cannot read it in {self.status}."
        if self.status == SOFT_DELETED:
            return (
                f"{text} It was deleted, and the cloud still keeps it. Run `openstack server restore {self.id}` to "
                f"have it back, or `openstack server delete --force {self.id}` to have the next update make a new one."
            )
        # The component's own warning has the fix for those.
        return text if self.needs_manual_repair else f"{text} `openstack server event list {self.id}` tells more."

    @property
    def trouble(self) -> str:
        fix = _FIXES.get(self.status, "Try again once it is ACTIVE and idle").format(name=self.name)
        return f"The server of {self.name} is in {self.status}. {fix}."


def resized(nodes: Iterable[Node], plans: Mapping[str, NodePlan]) -> list[Node]:
    """Returns the nodes that get another flavor on the same server, and boot from the flavor's disk."""
    kept = (node for node in nodes if not (plans[node.name].joins or plans[node.name].rebuilds))
    return [node for node in kept if "flavor" in plans[node.name].server_changes and not node.pool.boot_volume]


def shrinking(nodes: Iterable[Node], flavors: Mapping[str, Flavor], disks_gb: Mapping[str, int]) -> list[Problem]:
    """Refuses, once for each pool, a flavor with a smaller disk. Nova would refuse it only after the drain.

    `flavors` goes by pool, and `disks_gb` by server name.
    """
    problems = {}
    for node in nodes:
        if (flavor := flavors.get(node.pool_name)) and flavor.disk_gb < (has := disks_gb.get(node.name, 0)):
            cause = f"{flavor.name} has a disk of {flavor.disk_gb} GiB, and that of {node.name} cannot shrink"
            fix = f"Pick one with at least {has} GiB, or also raise each node's generation to rebuild it"
            problems[node.pool_name] = Problem((*pool_path(node.pool_name), "flavor"), cause, fix)
    return list(problems.values())


def cannot_go_back(node: Node, server: NovaServer, recorded: str, declared: Flavor | None) -> str | None:
    """Reports a manual resize to a larger disk. Refusing the update for it would stop all other work."""
    has = server.flavor
    if not declared or node.pool.boot_volume or recorded != declared.name or has.name == declared.name:
        return None
    if has.disk_gb <= declared.disk_gb:
        return None
    return (
        f"{node.name} was resized by hand to {has.name}, and cannot go back to {declared.name}, as a disk cannot "
        f"shrink. Give its pool a flavor with at least {has.disk_gb} GiB, or rebuild it by raising its generation "
        "in nodeOverrides."
    )
