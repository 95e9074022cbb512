"""Checks on address ranges, and on how the cluster is reached."""

import itertools
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, ip_network

from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Path, Problem, spell
from talostack.spec.sources.openstack import DEFAULT_CIDR

PODS: Path = ("kubernetes", "podCidrs")
SERVICES: Path = ("kubernetes", "serviceCidrs")
NETWORK: Path = ("openstack", "network")
EXTERNAL: Path = ("openstack", "externalNetwork")
_COUNT: Path = ("controlPlane", "count")
_NETWORK_FIELDS = tuple((*NETWORK, field) for field in ("cidr", "name", "subnet", "router"))

# The network, broadcast and gateway addresses, and one for Neutron's DHCP or metadata port.
RESERVED_ADDRESSES = 4
# The controller manager gives each node a pod range of this length, by IP version.
NODE_PREFIX = {4: 24, 6: 64}
MAX_NODE_BITS = 16
MAX_SERVICE_BITS = 20
MIN_SERVICE_BITS = 4


def check_networks(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    yield from _kubernetes_ranges(spec, len(nodes))
    if spec.openstack is None or not spec.pools_of(OPENSTACK):
        return
    nodes = [node for node in nodes if node.pool.source == OPENSTACK]
    if not spec.invitation:
        yield from _access(spec)
    network = spec.cloud.network
    if network.cidr or not network.exists:
        yield from check_subnet(spec, nodes, network.cidr or DEFAULT_CIDR, (*NETWORK, "cidr"))
    if not network.exists:
        gateway = next(iter(IPv4Network(network.cidr or DEFAULT_CIDR).hosts()))
        yield from check_gateway(spec, str(gateway))


def check_subnet(spec: ClusterSpec, nodes: list[Node], cidr: str, path: Path) -> Iterator[Problem]:
    subnet, shared = IPv4Network(cidr), spec.shared_addresses
    for other, ranges in {PODS: spec.kubernetes.pod_cidrs, SERVICES: spec.kubernetes.service_cidrs}.items():
        for clash in (text for text in ranges if ":" not in text and subnet.overlaps(IPv4Network(text))):
            cause = f"{clash} overlaps the nodes' subnet {cidr} ({spell(path)})"
            yield Problem(other, cause, "Change one of the two", _NETWORK_FIELDS)
    needed = len(nodes) + len(shared) + RESERVED_ADDRESSES
    if subnet.num_addresses < needed:
        cause = f"{cidr} is too small: it has {subnet.num_addresses} addresses, and the cluster needs {needed}"
        yield Problem(path, cause, f"Use a /{32 - (needed - 1).bit_length()} or larger", (_COUNT, *_NETWORK_FIELDS))
    for name, address in shared.items():
        fixed = IPv4Address(address.fixed_ip) if address.fixed_ip else None
        if fixed and not subnet.network_address < fixed < subnet.broadcast_address:
            cause = f"{fixed} is not a host address of the nodes' subnet {cidr}"
            yield Problem(("openstack", name, "fixedIp"), cause, "Pick one inside it", _NETWORK_FIELDS)


def check_gateway(spec: ClusterSpec, gateway: str) -> Iterator[Problem]:
    for name, address in spec.shared_addresses.items():
        if address.fixed_ip == gateway:
            cause = f"{gateway} is the subnet's gateway"
            yield Problem(("openstack", name, "fixedIp"), cause, "Pick another", _NETWORK_FIELDS)


def _kubernetes_ranges(spec: ClusterSpec, node_count: int) -> Iterator[Problem]:
    pods = [ip_network(text) for text in spec.kubernetes.pod_cidrs]
    services = [ip_network(text) for text in spec.kubernetes.service_cidrs]
    families = [[network.version for network in ranges] for ranges in (pods, services)]
    for path, found in zip((PODS, SERVICES), families, strict=True):
        if found not in ([4], [4, 6]):
            fix = "Give one IPv4 range, and after it at most one IPv6 range"
            yield Problem(path, "Kubernetes takes one range for each IP version, the nodes' own first", fix)
    for pod, service in itertools.product(pods, services):
        if pod.version == service.version and pod.overlaps(service):
            cause = f"{service} overlaps {pod} in {spell(PODS)}"
            yield Problem(SERVICES, cause, "Change one of the two", (PODS,))
    for pod in pods:
        per_node = NODE_PREFIX[pod.version]
        widest, narrowest = per_node - MAX_NODE_BITS, per_node - max(node_count - 1, 0).bit_length()
        if not widest <= pod.prefixlen <= narrowest:
            cause = f"{pod} cannot be cut into a /{per_node} for each of {node_count} nodes"
            # A patch can set another length, and a CNI of the user's own may not use these ranges.
            related, warning = (("kubernetes", "cni"), _COUNT), spec.kubernetes.cni == "none"
            yield Problem(PODS, cause, f"Use a prefix from /{widest} to /{narrowest}", related, warning)
    for service in services:
        widest, narrowest = (service.max_prefixlen - bits for bits in (MAX_SERVICE_BITS, MIN_SERVICE_BITS))
        if not widest <= service.prefixlen <= narrowest:
            cause = f"{service} is too {'large' if service.prefixlen < widest else 'small'} for Services"
            yield Problem(SERVICES, cause, f"Use a prefix from /{widest} to /{narrowest}")


def _access(spec: ClusterSpec) -> Iterator[Problem]:
    cloud, shared = spec.cloud, spec.shared_addresses
    exposed, mode = spec.exposed_nodes != "none", ("openstack", "nodeFloatingIps")
    if not cloud.external_network:
        if not (cloud.network.exists or cloud.network.router):
            fix = "Name one from `openstack network list --external`, or an existing openstack.network"
            yield Problem(EXTERNAL, "a new network needs it for its router", fix, _NETWORK_FIELDS)
        elif exposed or any(map(cloud.wants_new_ip, shared.values())):
            fix = "Name one from `openstack network list --external`"
            yield Problem(EXTERNAL, "new floating IPs need it", fix, _NETWORK_FIELDS)
    if exposed and not cloud.allow.talos:
        fix = "List the address that Pulumi runs from, such as 198.51.100.7/32"
        yield Problem(("openstack", "allow", "talos"), "nobody could reach the Talos API", fix, (mode,))
    if exposed and cloud.api.floating_ip == "none" and not spec.tailnet:
        cause = "the control planes are reached by floating IP, so the Kubernetes API needs one too"
        fix = "Leave it out, or set openstack.nodeFloatingIps to none and run Pulumi on the nodes' network"
        yield Problem(("openstack", "api", "floatingIp"), cause, fix, (mode,))
    if ingress := shared.get("ingress"):
        same = {"fixedIp": (ingress.fixed_ip, cloud.api.fixed_ip)}
        same["floatingIp"] = ingress.supplied_ip, cloud.api.supplied_ip
        for field in (field for field, (ours, theirs) in same.items() if ours and ours == theirs):
            related = (("openstack", "api", field),)
            yield Problem(("openstack", "ingress", field), "the API has this address", "Pick another", related)
