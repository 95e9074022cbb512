"""Which of its port's IPv6 addresses a Talos machine takes, and with which routes."""

from dataclasses import dataclass
from ipaddress import IPv6Interface, IPv6Network

from lab.network.addresses import IPV6_ANYWHERE
from lab.network.topology import FixedIpv6, Port


@dataclass(frozen=True)
class LinkAddress:
    interface: IPv6Interface
    routes: tuple[IPv6Network, ...]

    @property
    def address(self) -> str:
        return str(self.interface.ip)


def from_network_data(port: Port) -> list[LinkAddress]:
    """Nova describes only the port's first IPv6 subnet, and Talos sets that address statically.

    If the subnet has DHCP and no address mode, Nova leaves the address out. DHCPv6 then gives it without any route.
    """
    if not port.ipv6:
        return []
    first = port.ipv6[0]
    if first.subnet.address_mode is None and first.subnet.dhcp:
        return [LinkAddress(IPv6Interface(first.address), ())]
    return [_on_link(first)]


def from_advertisements(port: Port) -> list[LinkAddress]:
    """The kernel derives the same address from the link's hardware address as Neutron does."""
    return [_on_link(each) for each in port.ipv6 if each.subnet.advertised]


def _on_link(fixed: FixedIpv6) -> LinkAddress:
    cidr = fixed.subnet.cidr
    routes = (cidr, IPV6_ANYWHERE) if fixed.subnet.has_gateway else (cidr,)
    return LinkAddress(IPv6Interface((fixed.address, cidr.prefixlen)), routes)
