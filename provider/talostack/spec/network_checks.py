"""Checks on the pod and Service ranges."""

import itertools
from collections.abc import Iterator
from ipaddress import ip_network

from talostack.spec.cluster import ClusterSpec
from talostack.spec.kubernetes import POD_CIDRS, SERVICE_CIDRS
from talostack.spec.problems import Path, Problem, format_path

_COUNT: Path = ("controlPlane", "count")

# The controller manager gives each node a pod range of this length, by IP version.
NODE_PREFIX = {4: 24, 6: 64}
MAX_NODE_BITS = 16
MAX_SERVICE_BITS = 20
MIN_SERVICE_BITS = 4


def check_kubernetes_ranges(spec: ClusterSpec, node_count: int) -> Iterator[Problem]:
    pods = [ip_network(text) for text in spec.kubernetes.pod_cidrs]
    services = [ip_network(text) for text in spec.kubernetes.service_cidrs]
    families = [[network.version for network in ranges] for ranges in (pods, services)]
    for path, found in zip((POD_CIDRS, SERVICE_CIDRS), families, strict=True):
        if found not in ([4], [4, 6]):
            fix = "Give one IPv4 range, and after it at most one IPv6 range"
            yield Problem(path, "Kubernetes accepts one range for each IP version, with IPv4 first", fix)
    for pod, service in itertools.product(pods, services):
        if pod.version == service.version and pod.overlaps(service):
            cause = f"{service} overlaps {pod} in {format_path(POD_CIDRS)}"
            yield Problem(SERVICE_CIDRS, cause, "Change one of the two", (POD_CIDRS,))
    for pod in pods:
        per_node = NODE_PREFIX[pod.version]
        widest, narrowest = per_node - MAX_NODE_BITS, per_node - max(node_count - 1, 0).bit_length()
        if not widest <= pod.prefixlen <= narrowest:
            cause = f"{pod} cannot be divided into a /{per_node} for each of {node_count} nodes"
            # A patch can set another length, and a CNI of the user's own may not use these ranges.
            related, warning = (("kubernetes", "cni"), _COUNT), spec.kubernetes.cni == "none"
            yield Problem(POD_CIDRS, cause, f"Use a prefix from /{widest} to /{narrowest}", related, warning)
    for service in services:
        widest, narrowest = (service.max_prefixlen - bits for bits in (MAX_SERVICE_BITS, MIN_SERVICE_BITS))
        if not widest <= service.prefixlen <= narrowest:
            cause = f"{service} is too {'large' if service.prefixlen < widest else 'small'} for Services"
            yield Problem(SERVICE_CIDRS, cause, f"Use a prefix from /{widest} to /{narrowest}")
