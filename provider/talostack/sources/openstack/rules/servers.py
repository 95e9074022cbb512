"""A server as Nova lists it, and the statuses that only a person can end."""

from dataclasses import dataclass

from talostack.sources.openstack.rules.quota import Flavor

RUNNING, STOPPED, UNCONFIRMED = "ACTIVE", "SHUTOFF", "VERIFY_RESIZE"
SOFT_DELETED = "SOFT_DELETED"
_CURES = {
    "ERROR": (
        "`openstack server show {name}` tells why. Try `openstack server reboot --hard {name}`, "
        "or replace it by raising its generation in nodeOverrides"
    ),
    UNCONFIRMED: "Run `openstack server resize confirm {name}`, or `openstack server resize revert {name}`",
    "SUSPENDED": "Run `openstack server resume {name}`",
    "RESCUE": "Run `openstack server unrescue {name}`",
}


@dataclass(frozen=True)
class NovaServer:
    id: str
    name: str
    flavor: Flavor
    """Nova's own copy, which outlives the flavor."""
    status: str = RUNNING
    is_busy: bool = False
    has_started: bool = True
    """At any time."""
    zone: str = ""
    volumes: frozenset[str] = frozenset()
    """The ids of those that are attached."""

    @property
    def is_steady(self) -> bool:
        return self.status in (RUNNING, STOPPED) and not self.is_busy

    @property
    def failed_to_build(self) -> bool:
        return self.status == "ERROR" and not self.has_started

    @property
    def needs_a_person(self) -> bool:
        return self.status in _CURES and not self.failed_to_build

    @property
    def trouble(self) -> str:
        cure = _CURES.get(self.status, "Try again once it is ACTIVE and idle").format(name=self.name)
        return f"The server of {self.name} is in {self.status}. {cure}."
