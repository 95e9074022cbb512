"""Reads the network's topology from Neutron's tables."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_network
from sqlite3 import Connection

from lab.network.addresses import ANYWHERE, IPV6_ANYWHERE
from lab.network.topology import FixedIpv6, Ipv6Subnet, Port, SecurityRule, Subnet, Topology

_WITH_PORTS = {socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_SCTP}

_ROUTED_SUBNETS = """
    SELECT subnet_id FROM ipallocations
    JOIN routerports USING (port_id)
    JOIN routers ON routers.id = router_id
    WHERE gw_port_id IS NOT NULL AND admin_state_up
"""
_ADVERTISED_MODES = ("slaac", "dhcpv6-stateless")
_IPV6_SUBNETS = f"""
    SELECT *,
        id IN (SELECT subnet_id FROM ipallocations JOIN routerports USING (port_id)) AS on_router,
        id IN ({_ROUTED_SUBNETS} AND gw_port_id IN (SELECT port_id FROM ipallocations WHERE ip_address LIKE '%:%'))
            AS routed
    FROM subnets WHERE ip_version = 6 ORDER BY standard_attr_id
"""
_PORTS = """
    SELECT ports.id, subnet_id, ip_address, device_id, admin_state_up,
        port_security_enabled, floating_ip_address
    FROM ports
    JOIN ipallocations ON ipallocations.port_id = ports.id
    LEFT JOIN portsecuritybindings ON portsecuritybindings.port_id = ports.id
    LEFT JOIN floatingips ON fixed_port_id = ports.id AND fixed_ip_address = ip_address
    ORDER BY ports.standard_attr_id, ip_address
"""


def read_topology(neutron: Connection) -> Topology:
    subnets = {subnet.id: subnet for subnet in _subnets(neutron)}
    ipv6_subnets = tuple(_ipv6_subnets(neutron))
    address_groups = _grouped(neutron, "SELECT address_group_id, address FROM address_associations")
    return Topology(
        network_names=dict(neutron.execute("SELECT id, name FROM networks")),
        subnets=tuple(subnets.values()),
        ports={port.id: port for port in _ports(neutron, subnets, ipv6_subnets)},
        rules=tuple(_rules(neutron)),
        address_groups={group: (*_networks(each), *_ipv6_networks(each)) for group, each in address_groups.items()},
        ipv6_subnets=ipv6_subnets,
    )


def _subnets(neutron: Connection) -> Iterator[Subnet]:
    nameservers = _grouped(neutron, 'SELECT subnet_id, address FROM dnsnameservers ORDER BY "order"')
    routed = {row["subnet_id"] for row in neutron.execute(_ROUTED_SUBNETS)}
    query = "SELECT id, network_id, cidr FROM subnets WHERE ip_version = 4 ORDER BY standard_attr_id"
    for subnet, network, cidr in neutron.execute(query):
        yield Subnet(subnet, network, IPv4Network(cidr), tuple(nameservers[subnet]), subnet in routed)


def _ipv6_subnets(neutron: Connection) -> Iterator[Ipv6Subnet]:
    for row in neutron.execute(_IPV6_SUBNETS):
        yield Ipv6Subnet(
            id=row["id"],
            network=row["network_id"],
            cidr=IPv6Network(row["cidr"]),
            address_mode=row["ipv6_address_mode"],
            dhcp=bool(row["enable_dhcp"]),
            has_gateway=row["gateway_ip"] is not None,
            advertised=bool(row["on_router"]) and row["ipv6_ra_mode"] in _ADVERTISED_MODES,
            routed=bool(row["routed"]),
        )


def _fixed_ipv6(neutron: Connection, subnets: Iterable[Ipv6Subnet]) -> defaultdict[str, list[FixedIpv6]]:
    """Returns each port's addresses, the oldest subnet's first."""
    fixed = defaultdict(list)
    query = "SELECT port_id, ip_address FROM ipallocations WHERE subnet_id = ? ORDER BY ip_address"
    for subnet in subnets:
        for port, address in neutron.execute(query, [subnet.id]):
            fixed[port].append(FixedIpv6(subnet, str(IPv6Address(address))))
    return fixed


def _ports(neutron: Connection, subnets: dict[str, Subnet], ipv6_subnets: Iterable[Ipv6Subnet]) -> Iterator[Port]:
    ipv6 = _fixed_ipv6(neutron, ipv6_subnets)
    groups = _grouped(neutron, "SELECT port_id, security_group_id FROM securitygroupportbindings")
    pairs = _grouped(neutron, "SELECT port_id, ip_address FROM allowedaddresspairs")
    for row in neutron.execute(_PORTS):
        if row["subnet_id"] in subnets:
            yield Port(
                id=row["id"],
                subnet=subnets[row["subnet_id"]],
                address=row["ip_address"],
                device=row["device_id"],
                enabled=bool(row["admin_state_up"]),
                secured=row["port_security_enabled"] != 0,
                groups=tuple(sorted(groups[row["id"]])),
                address_pairs=_networks(pairs[row["id"]]),
                floating_ip=row["floating_ip_address"],
                ipv6=tuple(ipv6[row["id"]]),
                ipv6_pairs=_ipv6_networks(pairs[row["id"]]),
            )


def _rules(neutron: Connection) -> Iterator[SecurityRule]:
    for row in neutron.execute("SELECT * FROM securitygrouprules ORDER BY id"):
        protocol = _protocol(row["protocol"])
        low, high = row["port_range_min"], row["port_range_max"]
        anywhere = ANYWHERE if row["ethertype"] == "IPv4" else IPV6_ANYWHERE
        yield SecurityRule(
            group=row["security_group_id"],
            direction=row["direction"],
            protocol=protocol,
            ports=(low, high) if protocol in _WITH_PORTS and low and high else None,
            prefix=ip_network(row["remote_ip_prefix"] or anywhere, strict=False),
            remote_group=row["remote_group_id"] or row["remote_address_group_id"],
        )


def _protocol(name: str | None) -> int | None:
    if name is None or name.isdigit():
        return int(name or 0) or None
    # The lab carries only TCP, so any other number will do for a name that Python does not know.
    return int(getattr(socket, f"IPPROTO_{name.upper()}", socket.IPPROTO_RAW))


def _networks(addresses: Iterable[str]) -> tuple[IPv4Network, ...]:
    return tuple(sorted(IPv4Network(address, strict=False) for address in addresses if ":" not in address))


def _ipv6_networks(addresses: Iterable[str]) -> tuple[IPv6Network, ...]:
    return tuple(sorted(IPv6Network(address, strict=False) for address in addresses if ":" in address))


def _grouped(neutron: Connection, query: str) -> defaultdict[str, list[str]]:
    values = defaultdict(list)
    for key, value in neutron.execute(query):
        values[key].append(value)
    return values
