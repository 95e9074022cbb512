"""Stands for Talos's public discovery service: the only way that nodes meet outside the network."""

import functools
import math
import time
from dataclasses import dataclass
from pathlib import Path

# A node that vanishes stays listed this long.
_LIFETIME = 30 * 60


@dataclass(frozen=True)
class Member:
    node_id: str
    hostname: str
    addresses: tuple[str, ...]
    role: str
    talos_version: str
    api_server_port: int

    @property
    def address(self) -> str:
        return self.addresses[0]

    @functools.cached_property
    def resource(self) -> dict[str, object]:
        """As `talosctl get members` shows it. All nodes share the one copy."""
        return {
            "nodeId": self.node_id,
            "addresses": list(self.addresses),
            "hostname": self.hostname,
            "machineType": self.role,
            "operatingSystem": f"Talos ({self.talos_version})",
            **({"controlPlane": {"port": self.api_server_port}} if self.role == "controlplane" else {}),
        }


class Registry:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[Member, float]] = {}
        self._listing: list[Member] = []
        self._listing_expires = 0.0

    def announce(self, member: Member) -> None:
        now = time.monotonic()
        known, expiry = self._entries.get(member.node_id, (member, 0))
        if known != member or expiry < now:
            known, self._listing_expires = member, 0
        self._entries[member.node_id] = known, now + _LIFETIME

    def withdraw(self, node_id: str) -> None:
        self._entries.pop(node_id, None)
        self._listing_expires = 0

    def members(self) -> list[Member]:
        """Returns the members, as one cached list. A new node hides a vanished node of the same name."""
        if (now := time.monotonic()) > self._listing_expires:
            listed = [(member, expiry) for member, expiry in self._entries.values() if expiry > now]
            self._listing = list({member.hostname: member for member, _ in listed}.values())
            self._listing_expires = min((expiry for _, expiry in listed), default=math.inf)
        return self._listing


@functools.cache
def registry(lab: Path, cluster_id: str, cluster_secret: str) -> Registry:
    return Registry()
