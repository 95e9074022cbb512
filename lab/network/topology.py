"""What Neutron and Octavia say, and what the machines add to it, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import Literal

from lab.network.addresses import ANYWHERE, Network

Direction = Literal["ingress", "egress"]


@dataclass(frozen=True)
class SecurityRule:
    group: str
    direction: Direction
    protocol: int | None = None
    ports: tuple[int, int] | None = None
    prefix: Network = ANYWHERE
    """Its family is the rule's ethertype, also where the rule has a remote group."""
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
class Ipv6Subnet:
    id: str
    network: str
    cidr: IPv6Network
    address_mode: str | None = None
    dhcp: bool = False
    has_gateway: bool = True
    advertised: bool = False
    """A router announces its prefix for SLAAC."""
    routed: bool = False
    """It is on a router whose gateway has an IPv6 address."""


@dataclass(frozen=True)
class FixedIpv6:
    subnet: Ipv6Subnet
    address: str


@dataclass(frozen=True)
class Port:
    """The lab leaves out a port that has no IPv4 address."""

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
    ipv6: tuple[FixedIpv6, ...] = ()
    ipv6_pairs: tuple[IPv6Network, ...] = ()

    @property
    def subnets(self) -> tuple[Subnet | Ipv6Subnet, ...]:
        return self.subnet, *(each.subnet for each in self.ipv6)

    def sources(self, ip_version: int) -> tuple[Network, ...]:
        """Its addresses and address pairs of one family."""
        if ip_version == 4:
            return IPv4Network(self.address), *self.address_pairs
        return *(IPv6Network(each.address) for each in self.ipv6), *self.ipv6_pairs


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
    address_groups: Mapping[str, tuple[Network, ...]] = field(default_factory=dict)
    balancers: tuple[Balancer, ...] = ()
    ipv6_subnets: tuple[Ipv6Subnet, ...] = ()

    def peers(self, rule: SecurityRule) -> list[Network]:
        """The other ends that a rule allows. Neutron counts a remote group's address pairs in."""
        if rule.remote_group is None:
            return [rule.prefix]
        version = rule.prefix.version
        members = {each for each in self.address_groups.get(rule.remote_group, ()) if each.version == version}
        for port in self.ports.values():
            if rule.remote_group in port.groups:
                members.update(port.sources(version))
        return sorted(members)


@dataclass(frozen=True)
class Plug:
    """A machine or a caller whose link is up."""

    link: str
    port: Port
    claims: tuple[str, ...] = ()
    caller: bool = False
    ipv6: tuple[str, ...] = ()
    """The IPv6 addresses on its link, the shared ones included."""
