"""Reads the network's topology from Neutron's tables."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from sqlite3 import Connection

from lab.network.addresses import ANYWHERE
from lab.network.topology import Port, SecurityRule, Subnet, Topology

_WITH_PORTS = {socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_SCTP}

_ROUTED_SUBNETS = """
    SELECT subnet_id FROM ipallocations
    JOIN routerports USING (port_id)
    JOIN routers ON routers.id = router_id
    WHERE gw_port_id IS NOT NULL AND admin_state_up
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
    address_groups = _grouped(neutron, "SELECT address_group_id, address FROM address_associations")
    return Topology(
        network_names=dict(neutron.execute("SELECT id, name FROM networks")),
        subnets=tuple(subnets.values()),
        ports={port.id: port for port in _ports(neutron, subnets)},
        rules=tuple(_rules(neutron)),
        address_groups={group: _networks(addresses) for group, addresses in address_groups.items()},
    )


def _subnets(neutron: Connection) -> Iterator[Subnet]:
    nameservers = _grouped(neutron, 'SELECT subnet_id, address FROM dnsnameservers ORDER BY "order"')
    routed = {row["subnet_id"] for row in neutron.execute(_ROUTED_SUBNETS)}
    query = "SELECT id, network_id, cidr FROM subnets WHERE ip_version = 4 ORDER BY standard_attr_id"
    for subnet, network, cidr in neutron.execute(query):
        yield Subnet(subnet, network, IPv4Network(cidr), tuple(nameservers[subnet]), subnet in routed)


def _ports(neutron: Connection, subnets: dict[str, Subnet]) -> Iterator[Port]:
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
            )


def _rules(neutron: Connection) -> Iterator[SecurityRule]:
    for row in neutron.execute("SELECT * FROM securitygrouprules WHERE ethertype = 'IPv4' ORDER BY id"):
        protocol = _protocol(row["protocol"])
        low, high = row["port_range_min"], row["port_range_max"]
        yield SecurityRule(
            group=row["security_group_id"],
            direction=row["direction"],
            protocol=protocol,
            ports=(low, high) if protocol in _WITH_PORTS and low and high else None,
            prefix=IPv4Network(row["remote_ip_prefix"] or ANYWHERE, strict=False),
            remote_group=row["remote_group_id"] or row["remote_address_group_id"],
        )


def _protocol(name: str | None) -> int | None:
    if name is None or name.isdigit():
        return int(name or 0) or None
    # The lab carries only TCP, so any other number will do for a name that Python does not know.
    return int(getattr(socket, f"IPPROTO_{name.upper()}", socket.IPPROTO_RAW))


def _networks(addresses: Iterable[str]) -> tuple[IPv4Network, ...]:
    return tuple(sorted(IPv4Network(address, strict=False) for address in addresses if ":" not in address))


def _grouped(neutron: Connection, query: str) -> defaultdict[str, list[str]]:
    values = defaultdict(list)
    for key, value in neutron.execute(query):
        values[key].append(value)
    return values
