"""What Neutron and Octavia say, and what the machines add to it, as plain values. IPv4 only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import Literal

from lab.network.addresses import ANYWHERE

Direction = Literal["ingress", "egress"]


@dataclass(frozen=True)
class SecurityRule:
    group: str
    direction: Direction
    protocol: int | None = None
    ports: tuple[int, int] | None = None
    prefix: IPv4Network = ANYWHERE
    remote_group: str | None = None
    """A security group or an address group."""


@dataclass(frozen=True)
class Subnet:
    id: str
    network: str
    cidr: IPv4Network
    nameservers: tuple[str, ...] = ()
    routed: bool = False
    """It is on a router that has a gateway."""


@dataclass(frozen=True)
class Port:
    id: str
    subnet: Subnet
    address: str
    device: str = ""
    """Empty for an unbound port, and for those that the lab makes up for callers, bare metal, pods and amphorae."""
    enabled: bool = True
    secured: bool = True
    groups: tuple[str, ...] = ()
    address_pairs: tuple[IPv4Network, ...] = ()
    floating_ip: str | None = None


@dataclass(frozen=True)
class Backend:
    address: str
    port: int


@dataclass(frozen=True)
class Forward:
    """An address and port whose connections go to the backends in turn."""

    address: str
    port: int
    backends: tuple[Backend, ...]
    sources: tuple[IPv4Network, ...] = (ANYWHERE,)


@dataclass(frozen=True)
class Member:
    backend: Backend
    monitored_at: Backend | None = None
    backup: bool = False


@dataclass(frozen=True)
class Listener:
    port: int
    members: tuple[Member, ...]
    sources: tuple[IPv4Network, ...] = (ANYWHERE,)


@dataclass(frozen=True)
class Balancer:
    vip_port: str
    listeners: tuple[Listener, ...]
    transparent: bool = False
    """As with OVN, members see the client's own address. Else they see an amphora's."""


@dataclass(frozen=True)
class Topology:
    network_names: Mapping[str, str] = field(default_factory=dict)
    subnets: tuple[Subnet, ...] = ()
    ports: Mapping[str, Port] = field(default_factory=dict)
    rules: tuple[SecurityRule, ...] = ()
    address_groups: Mapping[str, tuple[IPv4Network, ...]] = field(default_factory=dict)
    balancers: tuple[Balancer, ...] = ()

    def peers(self, rule: SecurityRule) -> list[IPv4Network]:
        """The other ends that a rule allows. Neutron counts a remote group's address pairs in."""
        if rule.remote_group is None:
            return [rule.prefix]
        members = set(self.address_groups.get(rule.remote_group, ()))
        for port in self.ports.values():
            if rule.remote_group in port.groups:
                members |= {IPv4Network(port.address), *port.address_pairs}
        return sorted(members)


@dataclass(frozen=True)
class Plug:
    """A machine or a caller whose link is up."""

    link: str
    port: Port
    claims: tuple[str, ...] = ()
    caller: bool = False
