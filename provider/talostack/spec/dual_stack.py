"""What `openstack.network.ipv6` means for the rest of a declaration: default ranges, and checks that need no cloud."""

from collections.abc import Iterator
from ipaddress import IPv6Network

from talostack.spec import ipv6_access
from talostack.spec.addresses import ipv6_problems, is_ipv6
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import dig
from talostack.spec.ipv6_access import Excess
from talostack.spec.nodes import Node
from talostack.spec.problems import Path, Problem, format_path
from talostack.spec.sources.openstack import ENABLE_IPV6, EXTERNAL, IPV6, NETWORK, OPENSTACK, Ipv6

# They are fixed at a cluster's creation, so they never change. The /48 has a /64 for each of 65,536 nodes.
POD_RANGE, SERVICE_RANGE = "fd00:10:244::/48", "fd00:10:96::/112"
# A host forms its own address only in a range of this length.
SUBNET_PREFIX = 64
TURNS_IPV6_OFF = frozenset({"ipv6.disable=1", "ipv6.disable_ipv6=1"})
CIDR, POOL, SUBNET = ((*IPV6, key) for key in ("cidr", "subnetPool", "subnet"))

_ALLOW: Path = ("openstack", "allow")
_EXISTING = ((*NETWORK, "name"), (*NETWORK, "subnet"))
_FIXES = {
    Excess.ONLY_IPV6: "List the callers' IPv4 ranges too",
    Excess.EVERYONE: "List the callers' own IPv6 ranges, or add 0.0.0.0/0",
    Excess.BEHIND_NAT: "Leave it out, or give the address a floating IP",
}


def with_default_ranges(spec: ClusterSpec) -> ClusterSpec:
    """Adds an IPv6 range for pods and one for Services, unless they are given. An adopted cluster has its own."""
    if not spec.cloud.network.ipv6 or spec.adoption:
        return spec

    def completed(given: list[str], default: str) -> list[str]:
        return given if any(map(is_ipv6, given)) else [*given, default]

    pods, services = spec.kubernetes.pod_cidrs, spec.kubernetes.service_cidrs
    ranges = {"pod_cidrs": completed(pods, POD_RANGE), "service_cidrs": completed(services, SERVICE_RANGE)}
    return spec.model_copy(update={"kubernetes": spec.kubernetes.model_copy(update=ranges)})


def check(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    yield from _worker_pool(spec)
    if not (ipv6 := spec.cloud.network.ipv6):
        yield from _single_stack(spec, nodes)
        return
    yield from _subnet(spec, ipv6)
    yield from _other_sources(spec, nodes)
    yield from _kernel_args(spec)
    for path, ranges in spec.kubernetes.ranges.items():
        if not any(map(is_ipv6, ranges)):
            cause = "the adopted cluster has no IPv6 range here, and cannot get one"
            yield Problem(IPV6, f"{format_path(path)} is IPv4 alone: {cause}", "Leave it out", (path,))
    if spec.pools_of(OPENSTACK):
        yield from check_allowlists(spec, spec.cloud.network.declared_cidr)
        yield from _peers(spec)
        yield from _address_pairs(spec)


def _single_stack(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    given = {(*path, "addressPairs"): pool.address_pairs for path, pool in spec.pools_by_path().items()}
    for node in nodes:
        if node.machine and node.machine.ipv6_address:
            given[(*node.path, "ipv6Address")] = [node.machine.ipv6_address]
    yield from ipv6_problems(given, ENABLE_IPV6, (IPV6,))


def check_first_server(spec: ClusterSpec) -> Iterator[Problem]:
    """Refuses a new network without IPv6 for an adopted dual-stack cluster. An existing one may have it unasked."""
    network = spec.cloud.network
    if spec.adoption and any(map(is_ipv6, spec.kubernetes.pod_cidrs)) and not (network.exists or network.ipv6):
        yield Problem(IPV6, "the adopted cluster is dual-stack, so its servers need IPv6 addresses", "Add it")


def _worker_pool(spec: ClusterSpec) -> Iterator[Problem]:
    if not (token := spec.join_token):
        return
    is_required = bool(dig(token.inherited, "openstack", "network", "ipv6"))
    is_possible = is_required or any(map(is_ipv6, dig(token.inherited, "kubernetes", "podCidrs") or ()))
    if is_required and not spec.cloud.network.ipv6:
        fix = "Name this network's IPv6 subnet, or leave openstack.network out for the cluster's"
        yield Problem(IPV6, "the cluster is dual-stack, so every node needs an IPv6 address", fix)
    elif spec.cloud.network.ipv6 and not is_possible:
        yield Problem(IPV6, "the cluster is not dual-stack", "Leave it out")


def _subnet(spec: ClusterSpec, ipv6: Ipv6) -> Iterator[Problem]:
    exists = spec.cloud.network.exists
    if ipv6.subnet and not exists:
        fix = "Name its network as openstack.network.name, or give cidr or subnetPool for a new subnet"
        yield Problem(SUBNET, "an existing subnet cannot be on a new network", fix, _EXISTING)
    if ipv6.subnet_pool and exists:
        cause = "a new subnet would give every port on the existing network an IPv6 address"
        yield Problem(POOL, cause, f"Create the subnet yourself, and name it as {format_path(SUBNET)}", _EXISTING)
    if not ipv6.cidr:
        return
    network = IPv6Network(ipv6.cidr)
    if not _is_for_hosts(ipv6.cidr):
        yield Problem(CIDR, f"{network} is no range for hosts", "Use one in 2000::/3, or a private one in fd00::/8")
    elif network.prefixlen != SUBNET_PREFIX and not exists:
        cause = f"{network} is not a /{SUBNET_PREFIX}, which a subnet with SLAAC has to be"
        yield Problem(CIDR, cause, f"Give one /{SUBNET_PREFIX}", _EXISTING)
    yield from check_overlap(spec, ipv6.cidr, CIDR)


def _is_for_hosts(cidr: str) -> bool:
    return any(map(IPv6Network(cidr).subnet_of, (ipv6_access.INTERNET, ipv6_access.UNIQUE_LOCAL)))


def _kernel_args(spec: ClusterSpec) -> Iterator[Problem]:
    given = {path: pool.kernel_args for path, pool in spec.pools_by_path().items()}
    for path, arguments in ({("talos",): spec.talos.kernel_args} | given).items():
        for argument in sorted(TURNS_IPV6_OFF.intersection(arguments)):
            yield Problem((*path, "kernelArgs"), f"{argument} turns IPv6 off in a dual-stack cluster", "Remove it")


def check_overlap(spec: ClusterSpec, cidr: str, path: Path) -> Iterator[Problem]:
    """Refuses a range for the nodes that overlaps that of the pods or the Services, because Talos would not use it."""
    for other, ranges in spec.kubernetes.ranges.items():
        for clash in (each for each in ranges if is_ipv6(each) and IPv6Network(each).overlaps(IPv6Network(cidr))):
            cause = f"{clash} overlaps the nodes' range {cidr} ({format_path(path)})"
            yield Problem(other, cause, "Change one of the two", (path,))


def _other_sources(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    for path, pool in spec.pools_by_path().items():
        if pool.traits.in_container:
            cause = "the cluster is dual-stack, and a node in a pod has no IPv6 address"
            yield Problem((*path, "pods"), cause, "Use servers or machines for this pool")
    for node in nodes:
        path = (*node.path, "ipv6Address")
        if node.machine and not node.machine.ipv6_address:
            cause = "the cluster is dual-stack, so the machine needs an IPv6 address and a default route for IPv6"
            yield Problem(path, cause, "Give it those, and put its address here")
        elif node.machine and (address := node.machine.ipv6_address) and not _is_for_hosts(address):
            cause = f"{address} is no address by which other nodes can reach the machine"
            yield Problem(path, cause, "Give its address in 2000::/3 or fd00::/8")


def is_exposed(spec: ClusterSpec, purpose: str, subnet_cidr: str | None) -> bool:
    """Returns whether IPv4 packets from outside arrive at a shared address. An unknown subnet may be public."""
    address = spec.shared_addresses[purpose]
    has_floating_ip = spec.cloud.wants_new_ip(address) or address.supplied_ip
    return bool(has_floating_ip) or subnet_cidr is None or ipv6_access.is_public(subnet_cidr)


def check_allowlists(spec: ClusterSpec, subnet_cidr: str | None) -> Iterator[Problem]:
    """Refuses each IPv6 entry that would open a node's port further than the IPv4 entries do."""
    allow = spec.cloud.allow
    if found := next(filter(is_ipv6, allow.talos), None):
        yield Problem((*_ALLOW, "talos"), f"{found} is IPv6, and the Talos API stays on IPv4", "Give only IPv4 ranges")
    for key, purpose, entries in (("kubernetes", "api", allow.kubernetes), ("ingress", "ingress", allow.ingress)):
        address, path = spec.shared_addresses.get(purpose), (*_ALLOW, key)
        if not (address and (found := next(filter(is_ipv6, entries), None))):
            continue
        if address.load_balancer and not address.load_balancer.keeps_source:
            cause = f"{found} is IPv6, and only the load balancer, which has no IPv6 address, may reach the nodes"
            yield Problem(path, cause, "Give only IPv4 ranges", (("openstack", purpose, "loadBalancer", "provider"),))
        elif more := ipv6_access.excess(entries, is_exposed=is_exposed(spec, purpose, subnet_cidr)):
            related = (EXTERNAL, ("openstack", purpose, "floatingIp"), (*NETWORK, "cidr"))
            yield Problem(path, f"it opens a port to {more[0]}, {more[1].value}", _FIXES[more[1]], related)


def _peers(spec: ClusterSpec) -> Iterator[Problem]:
    """Checks `allow.nodes`. Its IPv4 ranges are routed to the nodes without NAT, so no floating IP matters."""
    path, entries, token = (*_ALLOW, "nodes"), spec.cloud.allow.nodes, spec.join_token
    ipv6 = list(filter(is_ipv6, entries))
    # These are the control planes that are no servers. The token has only their IPv4 addresses.
    has_hosts = bool(token and not token.security_group)
    for entry in filter(_is_more_than_a_subnet, ipv6):
        cause = f"{entry} would reach every port of every node, with no floating IP in front"
        yield Problem(path, cause, f"List each subnet of nodes, as a /{SUBNET_PREFIX} or smaller")
    if ipv6 and ipv6 == entries and not has_hosts:
        cause = f"it opens every port to {ipv6[0]}, {Excess.ONLY_IPV6.value}"
        yield Problem(path, cause, _FIXES[Excess.ONLY_IPV6])
    elif has_hosts and not ipv6:
        cause = "the cluster's nodes are no servers, and could not reach this pool over IPv6"
        yield Problem(path, cause, "List their IPv6 addresses")


def _address_pairs(spec: ClusterSpec) -> Iterator[Problem]:
    """Neutron counts a port's address pairs as members of its groups, and the nodes' group admits its members."""
    pods = [IPv6Network(each) for each in spec.kubernetes.pod_cidrs if is_ipv6(each)]
    for path, pool in spec.pools_by_path(OPENSTACK).items():
        for pair in filter(is_ipv6, pool.address_pairs):
            if _is_more_than_a_subnet(pair) and not any(map(IPv6Network(pair).subnet_of, pods)):
                cause = f"Neutron would let every address in {pair} reach every port of every node"
                fix = f"Give the pods' range, or a /{SUBNET_PREFIX} or smaller"
                yield Problem((*path, "addressPairs"), cause, fix, (("kubernetes", "podCidrs"),))


def _is_more_than_a_subnet(cidr: str) -> bool:
    return ipv6_access.is_public(cidr) and IPv6Network(cidr).prefixlen < SUBNET_PREFIX
