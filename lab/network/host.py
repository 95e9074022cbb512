"""A machine's or a caller's end of the network."""

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from lab.network import links, services
from lab.network.namespace import Namespace
from lab.network.nftables import Firewall
from lab.network.ruleset import INPUT, Rule
from lab.network.tailnet import Tailnet
from lab.network.topology import Plug, Port, Topology

INTERFACE = "eth0"
_LOOPBACK = "lo"


@dataclass(frozen=True)
class NetworkContext:
    topology: Callable[[], Topology]
    changed: Callable[[], None]
    tailnet: Tailnet


class NamespaceHost:
    """Implements `lab.hardware.Host`. Its link starts up."""

    def __init__(self, link: str, port: Port, context: NetworkContext, first: "NamespaceHost | None" = None) -> None:
        self.first: NamespaceHost = first or self
        """A machine's further links are hosts too, which share the namespace and the fate of its first."""
        self.others: list[NamespaceHost] = []
        self.namespace: Namespace = first.namespace if first else Namespace.create()
        self.interface = link if first else INTERFACE
        self.link = link
        """The name of the far end of its cable."""
        self.port = port
        self.faults: frozenset[str] = frozenset()
        self.last_claimed = 0.0
        self._claims: tuple[str, ...] = ()
        self._dummy_addresses: set[str] = set()
        self._up = True
        self._context = context

    @property
    def address(self) -> str:
        return self.port.address

    @property
    def nameservers(self) -> Sequence[str]:
        return services.offered_nameservers(self.port, self.faults)

    @property
    def connected(self) -> bool:
        return self.first._up and "partition" not in self.first.faults

    @property
    def online(self) -> bool:
        return self.connected and services.reaches_the_web(self._context.topology(), self.port)

    def socket(self) -> socket.socket:
        with self.namespace.entered():
            return socket.socket()

    def command(self, argv: Sequence[str]) -> list[str]:
        return ["nsenter", f"--net={self.namespace.path}", "--", *argv]

    def listens(self, port: int) -> bool:
        """Returns whether a port has a listener. It tries to bind the port, and sends no packet."""
        with self.socket() as rival:
            rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                rival.bind((self.address, port))
            except OSError:
                return True
        return False

    def claim(self, address: str) -> None:
        holder = self._link_for(address)
        if address != holder.address and address not in holder._claims:
            links.add_address(self.namespace, holder.interface, address)
            holder._claims += (address,)
            holder.last_claimed = time.monotonic()
            self._context.changed()

    def release(self, address: str) -> None:
        for holder in (self, *self.others):
            if address in holder._claims:
                holder._claims = tuple(claim for claim in holder._claims if claim != address)
                self._context.changed()
                links.remove_address(self.namespace, holder.interface, address)

    def add_address(self, address: str) -> None:
        if address not in self._dummy_addresses:
            links.add_address(self.namespace, _LOOPBACK, address)
            self._dummy_addresses.add(address)

    def remove_address(self, address: str) -> None:
        if address in self._dummy_addresses:
            self._dummy_addresses.remove(address)
            links.remove_address(self.namespace, _LOOPBACK, address)

    def join_tailnet(self, node_key: str, auth_key: str | None, hostname: str) -> str | None:
        return self._context.tailnet.join(self.namespace, node_key, auth_key, hostname) if self.online else None

    def leave_tailnet(self) -> None:
        self._context.tailnet.leave(self.namespace)

    def set_link(self, up: bool) -> None:
        self._up = up
        self._context.changed()

    def filter(self, rules: Sequence[Rule]) -> None:
        with contextlib.closing(Firewall(self.namespace)) as firewall:
            firewall.load({INPUT: rules})

    def reaches(self, service: str, server: str) -> bool:
        return services.answers(self._context.topology(), self.port, self.faults, service, server)

    def set_fault(self, kind: str) -> None:
        self.faults = frozenset() if kind == "clear" else self.faults | {kind}
        self._context.changed()

    def plug(self, *, caller: bool) -> Plug | None:
        """Returns the machine's attachment to the network, or None while no packet passes its link."""
        return Plug(self.link, self.port, self._claims, caller) if self.connected else None

    def _link_for(self, address: str) -> "NamespaceHost":
        return next((host for host in (self, *self.others) if IPv4Address(address) in host.port.subnet.cidr), self)
