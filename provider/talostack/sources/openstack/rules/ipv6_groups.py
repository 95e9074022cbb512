"""Finds rules in other people's security groups that open a node's port further over IPv6 than over IPv4."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv6Network, ip_network

from talostack.sources.openstack.rules import firewall
from talostack.sources.openstack.rules.ownership import Data
from talostack.spec import dual_stack, ipv6_access
from talostack.spec.addresses import is_ipv6
from talostack.spec.cluster import ClusterSpec
from talostack.spec.ipv6_access import Excess
from talostack.spec.nodes import Node

# The protocols that have ports. Neutron also takes their numbers.
_PROTOCOLS = {"tcp": "6", "udp": "17", "sctp": "132"}
_PORTS = range(1, 65536)
_ANYWHERE = {"IPv4": "0.0.0.0/0", "IPv6": "::/0"}


@dataclass(frozen=True)
class Opening:
    protocol: str
    ports: range
    is_ipv6: bool
    cidr: str | None = None
    group: str | None = None
    """The security group whose members may call, in place of a range."""


def openings(group: Data, address_groups: Mapping[str, Sequence[str]]) -> list[Opening]:
    """Returns what a security group lets in. `address_groups` has the ranges of those that its rules name."""
    found = []
    for rule in (each for each in group["security_group_rules"] if each["direction"] == "ingress"):
        family, given = rule["ethertype"], str(rule["protocol"] or "").lower()
        ports = range(rule["port_range_min"] or _PORTS.start, (rule["port_range_max"] or _PORTS[-1]) + 1)
        cidrs: Sequence[str | None] = [rule.get("remote_ip_prefix") or _ANYWHERE[family]]
        if members := rule.get("remote_group_id"):
            cidrs = [None]
        elif listed := rule.get("remote_address_group_id"):
            cidrs = [each for each in address_groups[listed] if is_ipv6(each) == (family == "IPv6")]
        # Neutron keeps a range as it was typed, with any host bits.
        cidrs = [cidr and str(ip_network(cidr, strict=False)) for cidr in cidrs]
        protocols = (name for name, number in _PROTOCOLS.items() if given in ("", "any", "0", name, number))
        found += [Opening(name, ports, family == "IPv6", cidr, members) for name in protocols for cidr in cidrs]
    return found


def from_outside(found: Iterable[Opening], subnet_cidr: str) -> list[Opening]:
    """Leaves out what only the nodes' IPv6 subnet may reach, as a Service's load balancer does."""
    subnet = IPv6Network(subnet_cidr)
    return [each for each in found if not (each.is_ipv6 and each.cidr and IPv6Network(each.cidr).subnet_of(subnet))]


def excess(spec: ClusterSpec, node: Node, subnet_cidr: str, found: Collection[Opening]) -> str | None:
    """Describes a port of the node that `found` opens further over IPv6 than those and the cluster's rules do over
    IPv4. `subnet_cidr` is the IPv4 subnet's."""
    ipv4 = [each for each in (*found, *_own_openings(spec, node, subnet_cidr)) if not each.is_ipv6]
    every = [*ipv4, *(each for each in found if each.is_ipv6)]
    edges = {(each.protocol, edge) for each in every for edge in (each.ports.start, each.ports.stop)}
    is_exposed = _is_exposed(spec, node, subnet_cidr)
    for protocol, port in sorted(edges, key=lambda edge: (edge[0] != "tcp", edge)):
        here = [each for each in every if each.protocol == protocol and port in each.ports]
        if more := ipv6_access.excess((each.cidr for each in here if each.cidr), is_exposed=is_exposed):
            return f"{protocol.upper()} port {port} to {more[0]}, {more[1].value}"
        admitted = {each.group or each.cidr for each in here if not each.is_ipv6}
        for group in (each.group for each in here if each.is_ipv6 and each.group):
            if admitted.isdisjoint((group, _ANYWHERE["IPv4"])):
                return f"{protocol.upper()} port {port} to the group {group}, {Excess.ONLY_IPV6.value}"
    return None


def _own_openings(spec: ClusterSpec, node: Node, subnet_cidr: str) -> Iterator[Opening]:
    for rule in firewall.rules(spec, subnet_cidr):
        if rule.group in firewall.groups_of(spec, node):
            yield Opening("tcp", range(rule.port, rule.port + 1), is_ipv6(rule.cidr), rule.cidr)
    yield from (Opening(name, _PORTS, is_ipv6(peer), peer) for peer in firewall.peers(spec) for name in _PROTOCOLS)


def _is_exposed(spec: ClusterSpec, node: Node, subnet_cidr: str) -> bool:
    """Returns whether IPv4 packets from outside the cloud can arrive at any port of the node."""
    holds = {"api": node.is_control_plane, firewall.INGRESS: firewall.takes_ingress(spec, node)}
    held = (
        purpose for purpose, address in spec.shared_addresses.items() if holds[purpose] and not address.load_balancer
    )
    has_own = ipv6_access.is_public(subnet_cidr) or (node.is_control_plane and spec.exposed_nodes == "controlPlane")
    return has_own or any(dual_stack.is_exposed(spec, purpose, subnet_cidr) for purpose in held)
