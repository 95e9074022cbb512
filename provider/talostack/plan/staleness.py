"""What shows that another copy of the state has changed the cluster, or that this one has forgotten a part of it.

An update saves a network before it makes a port, a port before its server, and a server before it notes that on the
Node. So a killed run's own state lacks only things on which nothing was built, and none of those count here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from talostack.messages import first_few
from talostack.plan.observed import ObservedCluster
from talostack.sources.openstack.rules.ownership import Data
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.spec.pools import OPENSTACK

_MOST_NAMED = 8


@dataclass(frozen=True)
class Known:
    """What a state has."""

    ids: Collection[str]
    servers: Mapping[str, str] = field(default_factory=dict)
    """The ids of its OpenStack servers, by node."""
    stepped: Mapping[str, str] = field(default_factory=dict)
    """The OpenStack nodes that have joined, and the server with which each did."""
    generations: Mapping[str, str] = field(default_factory=dict)
    """Of its machines and pods. Empty where only the node's step is left."""


def lacking_in_cloud(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer], network: str) -> list[str]:
    """Of the cluster's own ports and servers. `network` is the name of the one that it makes, if it does."""
    doubles = _doubles(known, ports, servers)
    shared = {pair["ip_address"] for port in ports for pair in port.get("allowed_address_pairs") or ()}
    lost = (port for port in ports if port["id"] not in known.ids and port["device_id"] not in doubles)
    used = [port for port in lost if port["device_id"] or any(ip["ip_address"] in shared for ip in port["fixed_ips"])]
    names = {each.id: each.name for each in servers if each.id not in known.ids}
    lacks_network = network and ports and not any(port["network_id"] in known.ids for port in ports)
    return [
        *[f"the network {network}"] * bool(lacks_network),
        *sorted({f"the server {names[port['device_id']]}" for port in used if port["device_id"] in names}),
        *sorted(f"the port {port['name']}" for port in used if port["device_id"] not in names),
    ]


def _doubles(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer]) -> set[str]:
    """Second servers of a name whose first the state has, and the cloud too. No state can have both."""
    present = {each.id for each in servers} | {port["device_id"] for port in ports}
    named = {(each.id, each.name) for each in servers} | {(port["device_id"], port["name"]) for port in ports}
    return {one for one, name in named if one and one not in known.ids and known.servers.get(name) in present}


def replaced(known: Known, ports: Sequence[Data], servers: Sequence[NovaServer]) -> list[NovaServer]:
    """Each stands in the place of one that the state has. Only the state's own file tells if its run made them."""
    doubles = _doubles(known, ports, servers)
    others = (each for each in servers if each.id not in known.ids and each.id not in doubles)
    return [each for each in others if each.name in known.servers and not each.failed_to_build]


def removed(known: Known, ports: Sequence[Data], declared: Collection[str]) -> list[str]:
    """The declared nodes that have joined, and have no port now. An update forgets a node before its port goes.

    If the cloud has no port of the cluster at all, there is nothing that another state could know better.
    """
    return sorted((known.stepped.keys() & declared) - {port["name"] for port in ports}) if ports else []


def lacking_in_cluster(known: Known, live: ObservedCluster, servers: Collection[str]) -> list[str]:
    """`servers` has the ids of those that the cloud has, and the state does not.

    A restore brings back the records of machines that have gone since, so a record alone shows nothing.
    """
    found = []
    for name, node in sorted(live.nodes.items()):
        if not (node.ours and (record := node.record)) or name in live.newcomers:
            continue
        if record.shape.source == OPENSTACK:
            found += [f"the server {name}"] * (record.server in servers and name not in known.servers)
        elif name in live.machines and name not in known.generations:
            found.append(f"the node {name}")
        elif name in live.machines and _is_later(record.shape.generation, known.generations[name]):
            found.append(f"generation {record.shape.generation} of {name}")
    return found


def _is_later(noted: str, saved: str) -> bool:
    return noted.isdigit() and saved.isdigit() and int(noted) > int(saved)


def refusal(lacking: Sequence[str], gone: Sequence[str], unsure: Sequence[str] = ()) -> str | None:
    """`gone` are nodes that were removed, and `unsure` those that have another server than the state's."""
    found = [f"it lacks {_some(lacking)}"] * bool(lacking)
    found += [f"it has another server for {_some(unsure)} than the cloud"] * bool(unsure)
    found += [f"it has {_some(gone)}, whose server and port are gone"] * bool(gone)
    if not found:
        return None
    after_kill = " If a run was killed in a rebuild, `talostack sweep` is enough." * (not (lacking or gone))
    return (
        f"The state does not match the cluster, so it may be an old copy: {'; '.join(found)}. Nothing was changed. "
        "Use the latest state, or bring this one up to date with `talostack recover`, which touches no node."
        + after_kill
    )


def _some(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMED)
