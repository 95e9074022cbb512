"""A cluster's security groups and their rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from talostack.spec.addresses import BEHIND_NAT, KUBERNETES_PORT, TALOS_PORT, TRUSTD_PORT, host_range
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.sources.openstack import OPENSTACK

NODES, CONTROL_PLANES, INGRESS = "nodes", "controlplane", "ingress"
INGRESS_PORTS = (80, 443)
# The prefix length of an office's or a proxy's range. A wider range includes other people's hosts.
_WIDEST = 24


@dataclass(frozen=True)
class Rule:
    group: str
    port: int
    cidr: str


def groups(spec: ClusterSpec) -> list[str]:
    """Returns the purposes of the cluster's security groups."""
    return [NODES, *(INGRESS if purpose == INGRESS else CONTROL_PLANES for purpose in spec.shared_addresses)]


def takes_ingress(spec: ClusterSpec, node: Node) -> bool:
    """Returns whether the node serves ingress. Workers do, or else the control planes."""
    return INGRESS in spec.shared_addresses and not (node.is_control_plane and len(spec.pools_of(OPENSTACK)) > 1)


def groups_of(spec: ClusterSpec, node: Node) -> list[str]:
    belongs = {NODES: True, CONTROL_PLANES: node.is_control_plane, INGRESS: takes_ingress(spec, node)}
    return [group for group in belongs if belongs[group]]


def rules(spec: ClusterSpec, subnet_cidr: str) -> list[Rule]:
    """Returns the rules for callers from outside. The group NODES also lets every node reach every other."""
    found = []
    for purpose, address in spec.shared_addresses.items():
        group, balancer = INGRESS if purpose == INGRESS else CONTROL_PLANES, address.load_balancer
        if group == CONTROL_PLANES:
            found += [Rule(group, TALOS_PORT, cidr) for cidr in spec.cloud.allow.ranges(subnet_cidr)["talos"]]
        for port, cidrs in callers(spec, purpose, subnet_cidr).items():
            seen = cidrs if balancer is None or balancer.keeps_source else []
            # A load balancer's proxy, its monitor and OVN's hairpin all call from addresses that no node has.
            found += [Rule(group, port, cidr) for cidr in dict.fromkeys([*seen, subnet_cidr] if balancer else seen)]
    return found


def callers(spec: ClusterSpec, purpose: str, subnet_cidr: str) -> dict[int, list[str]]:
    """Returns the ports of a shared address, and the ranges that may use each beside the nodes."""
    allowed = spec.cloud.allow.ranges(subnet_cidr)
    if purpose == INGRESS:
        return dict.fromkeys(INGRESS_PORTS, allowed["ingress"])
    # A worker asks the endpoint's host for its Talos certificate, and may know no other until its kubelet is up.
    return {KUBERNETES_PORT: allowed["kubernetes"], TRUSTD_PORT: []}


def peers(spec: ClusterSpec) -> list[str]:
    """Returns the nodes that are not in the group NODES, and may reach every port of those that are."""
    listed = (each for pool in spec.pools.values() for each in pool.machines.values())
    machines = [address for each in listed for address in (each.address, each.ipv6_address) if address]
    hosts = spec.join_token.control_planes if spec.join_token and not spec.join_token.security_group else []
    return list(dict.fromkeys([*spec.cloud.allow.nodes, *map(host_range, (*machines, *hosts))]))


def runner_ranges(allowlist: Sequence[str], own_address: str | None, nodes_subnet: str) -> list[str]:
    """Returns the part of the allowlist that stands for this machine, or nothing if that cannot be determined.

    Only this part may reach a control plane that has no config yet, because it accepts one from anybody. `own_address`
    is the source address of this machine's packets, or None if they go through a proxy.
    """
    entries = [IPv4Network(entry) for entry in allowlist if ":" not in entry]
    own, nodes = IPv4Address(own_address) if own_address else None, IPv4Network(nodes_subnet)
    holding = [entry for entry in entries if own and own in entry]
    if holding and not any(own in private for private in BEHIND_NAT):
        return [f"{own}/32"]
    is_listed = any(entry.subnet_of(private) for entry in holding for private in BEHIND_NAT)
    narrow = (entry for entry in entries if entry not in holding and entry.prefixlen >= _WIDEST)
    others = (entry for entry in narrow if entry.num_addresses == 1 or not entry.overlaps(nodes))
    return [f"{own}/32", *map(str, others)] if is_listed else list(map(str, others))
