"""The security groups of a cluster, and their rules."""

from dataclasses import dataclass

from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.pools import OPENSTACK

NODES, CONTROL_PLANES, INGRESS = "nodes", "controlplane", "ingress"
TALOS_PORT, TRUSTD_PORT, KUBERNETES_PORT = 50000, 50001, 6443
INGRESS_PORTS = (80, 443)


@dataclass(frozen=True)
class Rule:
    group: str
    port: int
    cidr: str

    @property
    def ethertype(self) -> str:
        return "IPv6" if ":" in self.cidr else "IPv4"


def groups(spec: ClusterSpec) -> list[str]:
    return [
        NODES,
        *[CONTROL_PLANES] * ("api" in spec.shared_addresses),
        *[INGRESS] * (INGRESS in spec.shared_addresses),
    ]


def takes_ingress(spec: ClusterSpec, node: Node) -> bool:
    """Workers do. A cluster without worker pools serves ingress from its control planes."""
    return INGRESS in spec.shared_addresses and not (node.is_control_plane and len(spec.pools_of(OPENSTACK)) > 1)


def groups_of(spec: ClusterSpec, node: Node) -> list[str]:
    return [NODES, *[CONTROL_PLANES] * node.is_control_plane, *[INGRESS] * takes_ingress(spec, node)]


def allowlists(spec: ClusterSpec, subnet_cidr: str) -> dict[str, list[str]]:
    allow = spec.cloud.allow
    talos = allow.talos or [subnet_cidr]
    return {"talos": talos, "kubernetes": allow.kubernetes or talos, "ingress": allow.ingress}


def rules(spec: ClusterSpec, subnet_cidr: str) -> list[Rule]:
    """Those for callers. The group NODES also lets every node reach every other."""
    found = []
    for purpose, address in spec.shared_addresses.items():
        group, balancer = INGRESS if purpose == INGRESS else CONTROL_PLANES, address.load_balancer
        if group == CONTROL_PLANES:
            found += [Rule(group, TALOS_PORT, cidr) for cidr in allowlists(spec, subnet_cidr)["talos"]]
        for port, cidrs in callers(spec, purpose, subnet_cidr).items():
            seen = cidrs if balancer is None or balancer.keeps_source else []
            # A load balancer's proxy, its monitor and OVN's hairpin all call from addresses that no node has.
            found += [Rule(group, port, cidr) for cidr in dict.fromkeys([*seen, *[subnet_cidr] * bool(balancer)])]
    return found


def callers(spec: ClusterSpec, purpose: str, subnet_cidr: str) -> dict[int, list[str]]:
    """The ports of a shared address, and who beside the nodes may use each."""
    allowed = allowlists(spec, subnet_cidr)
    if purpose == INGRESS:
        return dict.fromkeys(INGRESS_PORTS, allowed["ingress"])
    # A worker asks the endpoint's host for its Talos certificate, and may know no other until its kubelet is up.
    return {KUBERNETES_PORT: allowed["kubernetes"], TRUSTD_PORT: []}


def peers(spec: ClusterSpec) -> list[str]:
    """The nodes that have no port in the group NODES, and may reach every port of those that do."""
    machines = [each.address for pool in spec.pools.values() for each in pool.machines.values()]
    hosts = spec.invitation.control_planes if spec.invitation and not spec.invitation.security_group else []
    return list(dict.fromkeys([*spec.cloud.allow.nodes, *(f"{address}/32" for address in (*machines, *hosts))]))
