"""Finds what shows, in the cloud, that the state is an old copy.

An update saves a network before it creates a port, a port before its server, and a server before it records that on
the Node. So a killed run's own state lacks only resources on which nothing was built, and none of those count here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from talostack.plan.stored import Record
from talostack.sources.openstack.rules.ownership import Data
from talostack.sources.openstack.rules.servers import NovaServer


@dataclass(frozen=True)
class Known:
    """What a state has."""

    ids: Collection[str]
    servers: Mapping[str, str]
    """The id of each node's server."""
    joined: Mapping[str, str]
    """The id of the server with which each node joined."""


def lacking_in_cloud(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer], network: str) -> list[str]:
    """Names the cluster's used resources that the state lacks. `network` is the name of its own network, if any."""
    doubles = _doubles(known, ports, servers)
    shared = {pair["ip_address"] for port in ports for pair in port.get("allowed_address_pairs") or ()}
    lost = (port for port in ports if port["id"] not in known.ids and port["device_id"] not in doubles)
    used = [port for port in lost if port["device_id"] or any(ip["ip_address"] in shared for ip in port["fixed_ips"])]
    names = {each.id: each.name for each in servers if each.id not in known.ids}
    lacks_network = network and ports and not any(port["network_id"] in known.ids for port in ports)
    return [
        *([f"the network {network}"] if lacks_network else []),
        *sorted({f"the server {names[port['device_id']]}" for port in used if port["device_id"] in names}),
        *sorted(f"the port {port['name']}" for port in used if port["device_id"] not in names),
    ]


def _doubles(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer]) -> set[str]:
    """Returns the second servers of a name whose first is in the state and the cloud. No state can have both."""
    present = {each.id for each in servers} | {port["device_id"] for port in ports}
    named = {(each.id, each.name) for each in servers} | {(port["device_id"], port["name"]) for port in ports}
    return {one for one, name in named if one and one not in known.ids and known.servers.get(name) in present}


def replaced(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer]) -> list[NovaServer]:
    """Returns the servers that stand in for one in the state. Only the state's file shows if its run created them."""
    doubles = _doubles(known, ports, servers)
    others = (each for each in servers if each.id not in known.ids and each.id not in doubles)
    return [each for each in others if each.name in known.servers and not each.failed_to_build]


def removed(known: Known, ports: Sequence[Data], declared: Collection[str]) -> list[str]:
    """Returns the declared nodes that have joined and now have no port. An update forgets a node before its port goes.

    If the cloud has no port of the cluster at all, no other state can know better.
    """
    return sorted((known.joined.keys() & declared) - {port["name"] for port in ports}) if ports else []


def lacking_servers(known: Known, records: Mapping[str, Record], untracked: Collection[str]) -> list[str]:
    """Names the Nodes' servers that the cloud has and the state lacks. A restore brings back records of gone ones."""
    return [f"the server {name}" for name in records if records[name].server in untracked and name not in known.servers]
