"""What only a cluster that has no machine yet is refused. One that runs with these must still update."""

from collections.abc import Iterator

from talostack.spec import network_checks, step_names
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import Declaration
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Path, Problem
from talostack.spec.sources.pod_checks import ALLOW, ALLOW_FIX, pods_path

_IPV4_ONLY = "Give only IPv4 ranges"


def problems_of_a_new_cluster(declaration: Declaration) -> list[Problem]:
    """None for an adopted cluster or a WorkerPool, whose cluster runs already."""
    spec = declaration.spec
    if spec.adoption or spec.invitation:
        return []
    return [*_ipv6(spec), *_open_pods(spec), *step_names.clashes(declaration, declared_nodes(spec), later=True)]


def _ipv6(spec: ClusterSpec) -> Iterator[Problem]:
    ranges: dict[Path, list[str]] = {
        network_checks.PODS: spec.kubernetes.pod_cidrs,
        network_checks.SERVICES: spec.kubernetes.service_cidrs,
        ALLOW: spec.control_plane.pods.allow if spec.control_plane.pods else [],
    }
    # On a network of the user's own, the servers may get IPv6 addresses, and the rules then count.
    if spec.pools_of(OPENSTACK) and not spec.cloud.network.exists:
        ranges |= {
            ("openstack", "allow", key): given for key, given in spec.cloud.allow.model_dump(by_alias=True).items()
        }
    for path, given in ranges.items():
        if found := next((text for text in given if ":" in text), None):
            yield Problem(path, f"{found} is IPv6, and Talostack gives nodes no IPv6 address", _IPV4_ONLY)


def _open_pods(spec: ClusterSpec) -> Iterator[Problem]:
    if (pods := spec.control_plane.pods) and pods.is_balanced and not pods.allow:
        cause = "it must say who may reach the load balancers of the Talos and Kubernetes APIs"
        yield Problem(ALLOW, cause, ALLOW_FIX, (pods_path(CONTROL_PLANE, "serviceType"),))
