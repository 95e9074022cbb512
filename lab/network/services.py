"""DHCP, DNS, NTP and metadata. The lab computes their answers from the topology, and sends no packets."""

from collections.abc import Set
from ipaddress import IPv4Address, IPv6Address, ip_address
from socket import IPPROTO_TCP, IPPROTO_UDP

from lab.network.addresses import CLOUD_RESOLVER, SERVICES, SOME_PUBLIC_HOST
from lab.network.security_groups import may_send
from lab.network.topology import Port, Topology

FAULTS = frozenset({"dns-blocked", "metadata-fails", "no-dhcp-dns", "ntp-blocked", "nts-blocked", "partition"})

_PORTS = {"dns": (IPPROTO_UDP, 53), "ntp": (IPPROTO_UDP, 123), "nts": (IPPROTO_TCP, 4460)}


def offered_nameservers(port: Port, faults: Set[str]) -> tuple[str, ...]:
    return () if "no-dhcp-dns" in faults else port.subnet.nameservers or (CLOUD_RESOLVER,)


def answers(topology: Topology, port: Port, faults: Set[str], service: str, server: str) -> bool:
    if "partition" in faults or not port.enabled:
        return False
    if service == "metadata":
        return "metadata-fails" not in faults
    address = _address_of(server)
    if f"{service}-blocked" in faults and address not in SERVICES:
        return False
    routed = any(subnet.routed for subnet in port.subnets if subnet.cidr.version == address.version)
    protocol, number = _PORTS[service]
    return routed and may_send(topology, port, protocol, str(address), number)


def reaches_the_web(topology: Topology, port: Port) -> bool:
    return port.enabled and port.subnet.routed and may_send(topology, port, IPPROTO_TCP, SOME_PUBLIC_HOST, 443)


def _address_of(server: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(server)
    except ValueError:
        return IPv4Address(SOME_PUBLIC_HOST)
