"""A machine's or a caller's end of the network."""

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from lab.network import ipv6_addressing, links, services
from lab.network.ipv6_addressing import LinkAddress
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
        self.ipv6: list[LinkAddress] = []
        self.last_claimed = 0.0
        self._filter: Sequence[Rule] = ()
        self._claims: tuple[str, ...] = ()
        self._dummy_addresses: set[str] = set()
        self._up = True
        self._context = context

    @property
    def address(self) -> str:
        return self.port.address

    @property
    def ipv6_prefixes(self) -> tuple[str, ...]:
        return tuple(str(each.interface) for each in self.ipv6)

    @property
    def nameservers(self) -> Sequence[str]:
        return services.offered_nameservers(self.port, self.faults)

    @property
    def connected(self) -> bool:
        return self.first._up and "partition" not in self.first.faults

    @property
    def online(self) -> bool:
        return self.connected and services.reaches_the_web(self._context.topology(), self.port)

    def socket(self, family: int = socket.AF_INET) -> socket.socket:
        with self.namespace.entered():
            return socket.socket(family)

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

    def take_ipv6(self, *, new: bool) -> None:
        """A machine reads its network data only when it is new, and listens to routers all the time."""
        offered = ipv6_addressing.from_network_data(self.port) if new else []
        for each in (*offered, *ipv6_addressing.from_advertisements(self.port)):
            if each.address not in self._addresses():
                # Of two addresses with one route, the earlier has it.
                known = {route for held in self._machines_ipv6() for route in held.routes}
                self.ipv6.append(each)
                if self.first._filter:
                    self.first.filter(self.first._filter)
                routes = [route for route in each.routes if route not in known]
                links.add_ipv6(self.namespace, self.interface, each.address, routes)

    def claim(self, address: str) -> None:
        holder = self._link_for(address)
        if address not in holder._addresses():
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
        self._filter = rules
        families = {4: socket.AF_INET} | ({6: socket.AF_INET6} if self._machines_ipv6() else {})
        with contextlib.closing(Firewall(self.namespace)) as firewall:
            for version, family in families.items():
                own = [rule for rule in rules if rule.source is None or rule.source.version == version]
                firewall.load({INPUT: own}, family)

    def reaches(self, service: str, server: str) -> bool:
        return services.answers(self._context.topology(), self.port, self.faults, service, server)

    def set_fault(self, kind: str) -> None:
        self.faults = frozenset() if kind == "clear" else self.faults | {kind}
        self._context.changed()

    def plug(self, *, caller: bool) -> Plug | None:
        """Returns the machine's attachment to the network, or None while no packet passes its link."""
        if not self.connected:
            return None
        claims = tuple(address for address in self._claims if ":" not in address)
        return Plug(self.link, self.port, claims, caller, tuple(each for each in self._addresses() if ":" in each))

    def _addresses(self) -> list[str]:
        return [self.address, *(each.address for each in self.ipv6), *self._claims]

    def _machines_ipv6(self) -> list[LinkAddress]:
        return [each for host in (self.first, *self.first.others) for each in host.ipv6]

    def _link_for(self, address: str) -> "NamespaceHost":
        def is_on(port: Port) -> bool:
            return any(ip_address(address) in each.cidr for each in port.subnets)

        return next((host for host in (self, *self.others) if is_on(host.port)), self)
