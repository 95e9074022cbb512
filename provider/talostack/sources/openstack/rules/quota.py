"""Checks that the project's quota holds what is still to be created."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from talostack.sources.openstack.rules import balancers, firewall
from talostack.sources.openstack.rules.servers import Flavor
from talostack.sources.openstack.rules.volumes import Volume
from talostack.sources.openstack.stored import volume_name
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import DEFAULT_CIDR, OPENSTACK

GROUP_MEMBERS = "servers in a server group"
# Under unified limits, Nova reports 0 for one that is not set, and as a rule does not enforce it.
_MAYBE_UNSET = ("instances", "cores", "MiB of RAM", "server groups")
# Neutron gives each new security group two egress rules.
_RULES_OF_A_NEW_GROUP = 2


@dataclass(frozen=True)
class Quota:
    limit: int
    """Negative for no limit."""
    used: int


def server_needs(node: Node, flavor: Flavor | None) -> Counter[str]:
    needs = Counter({"instances": 1})
    if flavor:
        needs.update({"cores": flavor.cores, "MiB of RAM": flavor.ram_mb})
    disks = (node.pool.boot_volume_on(flavor.disk_gb if flavor else None), node.pool.ephemeral_disk)
    return needs + volume_needs(disk.size_gb for disk in disks if disk and disk.size_gb)


def volume_needs(sizes_gb: Iterable[int]) -> Counter[str]:
    return sum((Counter({"volumes": 1, "GiB of volumes": size}) for size in sizes_gb), Counter())


def volume_usage(nodes: list[Node], existing: Iterable[Volume]) -> Counter[str]:
    sizes = {volume.name: volume.size_gb for volume in sorted(existing, key=lambda volume: volume.attached)}
    desired = {
        volume_name(node.name, key): each.size_gb for node in nodes for key, each in node.pool.data_volumes.items()
    }
    return volume_needs(min(size, sizes[name]) for name, size in desired.items() if name in sizes)


def _balancer_needs(spec: ClusterSpec, nodes: list[Node]) -> Counter[str]:
    needs: Counter[str] = Counter()
    for purpose in balancers.balanced(spec):
        ports, members = len(firewall.callers(spec, purpose, DEFAULT_CIDR)), balancers.members(spec, purpose, nodes)
        needs.update(dict.fromkeys(("listeners", "load balancer pools", "health monitors"), ports))
        needs.update({"load balancers": 1, "load balancer members": ports * len(members)})
    return needs


def group_needs(rules: int) -> Counter[str]:
    return Counter({"security groups": 1, "security group rules": rules + _RULES_OF_A_NEW_GROUP})


def total_needs(spec: ClusterSpec, nodes: list[Node], flavors: Mapping[str, Flavor]) -> Counter[str]:
    cloud, groups = spec.cloud, firewall.groups(spec)
    shared, new_network = spec.shared_addresses, not cloud.network.exists
    families = 2 if cloud.network.ipv6 else 1
    node_ips = {"controlPlane": sum(node.is_control_plane for node in nodes), "first": 1}.get(spec.exposed_nodes, 0)
    rules = len(firewall.rules(spec, DEFAULT_CIDR)) + len(firewall.peers(spec))
    needs = Counter(
        {
            "server groups": sum(pool.anti_affinity != "none" for pool in spec.pools_of(OPENSTACK).values()),
            "networks": int(new_network),
            "subnets": families if new_network else 0,
            "routers": int(new_network and not cloud.network.router),
            "ports": sum(1 + len(node.pool.extra_networks) for node in nodes) + len(shared),
            "floating IPs": node_ips + sum(map(cloud.wants_new_ip, shared.values())),
            "security groups": len(groups),
            "security group rules": rules + families + _RULES_OF_A_NEW_GROUP * len(groups),
        }
    )
    for node in nodes:
        needs += server_needs(node, flavors.get(node.pool_name))
        needs += volume_needs(volume.size_gb for volume in node.pool.data_volumes.values())
    return needs + _balancer_needs(spec, nodes)


def shortages(needs: Counter[str], own_usage: Counter[str], quotas: Mapping[str, Quota]) -> Iterator[Problem]:
    """Reports each quota that is too small. `own_usage` is what this cluster already has and keeps."""
    unsure = []
    for what, missing in (needs - own_usage).items():
        if not (quota := quotas.get(what)):
            continue
        if what in _MAYBE_UNSET and quota.limit == 0:
            # If anything is in use, Nova does not enforce this limit.
            if not quota.used:
                unsure.append(what)
        elif quota.limit >= 0 and missing > (free := max(0, quota.limit - quota.used)):
            cause = f"too little quota: {missing} more {what} are needed, and {free} of {quota.limit} are free"
            yield Problem(("openstack",), cause, "Free some, declare less, or ask for a larger quota")
    if unsure:
        cause = f"Nova reports a limit of 0 for {', '.join(unsure)}, which on many clouds means that none is set"
        yield Problem(("openstack",), cause, "If it then refuses them, ask for a quota", warning=True)


def oversized_groups(spec: ClusterSpec, quotas: Mapping[str, Quota], nodes: Sequence[Node] = ()) -> Iterator[Problem]:
    """Refuses a pool that, with its spares among `nodes`, is larger than a server group may be.

    A limit of 0 is not set: a cloud that wants no groups limits the number of groups instead.
    """
    limit = quotas[GROUP_MEMBERS].limit if GROUP_MEMBERS in quotas else -1
    for name, pool in spec.pools_of(OPENSTACK).items():
        size = pool.count + sum(node.is_spare and node.pool_name == name for node in nodes)
        if pool.anti_affinity != "none" and 0 < limit < size:
            cause = f"the quota holds a server group to {limit} servers, and the pool has {size}"
            yield Problem((*pool_path(name), "antiAffinity"), cause, "Use none, or split the pool")
