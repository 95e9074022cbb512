"""Checks on pools of pods, and on what their host cluster tells."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_network

from talostack.spec import network_checks
from talostack.spec.addresses import covered
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.nodes import declared_nodes
from talostack.spec.pools import PODS, Pool
from talostack.spec.problems import Path, Problem, spell
from talostack.spec.sources.pods import Pods

# A pod's label holds its StatefulSet's name and a hash, in 63 characters.
_LONGEST_NAME = 52
_ENFORCE = "pod-security.kubernetes.io/enforce"
_USUAL_POD_RANGE = ip_network("10.244.0.0/16")
_OTHER_RANGES = "Give podCidrs and serviceCidrs that the host does not use, such as 10.200.0.0/16 and 10.201.0.0/16"
_FOR_CONTROL_PLANES = ("service_type", "service_annotations", "allow")

ALLOW: Path = ("controlPlane", "pods", "allow")
ALLOW_FIX = "List the addresses that Pulumi and kubectl run from, such as 198.51.100.7/32, or 0.0.0.0/0 for anyone"


def pod_pools(spec: ClusterSpec) -> dict[str, Pods]:
    return {name: pool.pods for name, pool in spec.pools_of(PODS).items() if pool.pods}


def pods_path(pool: str, key: str) -> Path:
    return (*pool_path(pool), "pods", key)


def check_pods(spec: ClusterSpec) -> Iterator[Problem]:
    yield from _company(spec)
    if not (pools := pod_pools(spec)):
        return
    first = next(iter(pools))
    for name, pods in pools.items():
        yield from _pool(name, spec.pools[name], pods)
        if pods.namespace != pools[first].namespace:
            other = pods_path(first, "namespace")
            yield Problem(pods_path(name, "namespace"), f"it differs from {spell(other)}", "Use one", (other,))
    names = [node.name for node in declared_nodes(spec) if node.pool_name in pools]
    if unfit := next((name for name in names if len(name) > _LONGEST_NAME or not name[0].isalpha()), None):
        fix = f"Choose names so that it starts with a letter, and has at most {_LONGEST_NAME} characters"
        yield Problem(("name",), f"{unfit} cannot name a Service and a StatefulSet", fix)
    if spec.tailscale:
        yield Problem(("tailscale",), "it needs an extension, and pods take none", "Leave it out")


def _pool(name: str, pool: Pool, pods: Pods) -> Iterator[Problem]:
    if pool.extensions or pool.kernel_args or pool.schematic:
        cause = "a container takes no extensions, kernel arguments or schematic"
        yield Problem(pool_path(name), cause, "Leave them out")
    if ":" in pods.image.rpartition("/")[2]:
        yield Problem(pods_path(name, "image"), "its tag is the Talos version", "Give only the repository")
    if name != CONTROL_PLANE:
        for field in (Pods.model_fields[key] for key in _FOR_CONTROL_PLANES if key in pods.model_fields_set):
            yield Problem(pods_path(name, str(field.alias)), "it is only for control planes", "Leave it out")
    elif pods.allow and not pods.is_balanced:
        yield Problem(pods_path(name, "allow"), "a ClusterIP Service has no allowlist", "Leave it out")


def _company(spec: ClusterSpec) -> Iterator[Problem]:
    """A pod node's address is a Service's, which exists only inside the host cluster."""
    in_pods = spec.invitation.in_pods if spec.invitation else spec.control_plane.source == PODS
    for name in (name for name, pool in spec.pools.items() if (pool.source == PODS) != in_pods):
        if in_pods:
            cause, fix = "its nodes could not reach control planes that are pods", "Make it a pool of pods too"
        else:
            cause, fix = "control planes outside the host cluster could not reach pods", "Use pods for them too"
        yield Problem(pool_path(name), cause, fix)


def address_problems(spec: ClusterSpec, host_services: Iterable[str]) -> Iterator[Problem]:
    """`host_services` are addresses of the host's Services."""
    kubernetes, proxy, found = spec.kubernetes, spec.talos.proxy, list(host_services)
    for path, ranges in (
        (network_checks.PODS, kubernetes.pod_cidrs),
        (network_checks.SERVICES, kubernetes.service_cidrs),
    ):
        if address := next((address for address in found if covered(address, ranges)), None):
            cause = f"it covers {address}, a Service of the host cluster, and Talos uses no node address in it"
            yield Problem(path, cause, _OTHER_RANGES)
    if (proxy.http or proxy.https) and (address := next((a for a in found if not covered(a, proxy.no_proxy)), None)):
        cause = f"nodes would send their calls for {address} to the proxy"
        yield Problem(("talos", "proxy", "noProxy"), cause, "Add the host cluster's service and pod ranges")


def pod_range_doubts(spec: ClusterSpec) -> Iterator[Problem]:
    """The host does not tell its pods' range."""
    if any(ip_network(text).overlaps(_USUAL_POD_RANGE) for text in spec.kubernetes.pod_cidrs if "." in text):
        cause = f"many hosts give their pods {_USUAL_POD_RANGE} too, and there etcd's members would refuse each other"
        yield Problem(network_checks.PODS, cause, _OTHER_RANGES, warning=True)


def opening_problems(spec: ClusterSpec, in_force: Sequence[str]) -> Iterator[Problem]:
    """`in_force` is the allowlist that the load balancers have."""
    if in_force and (pods := spec.control_plane.pods) and not pods.allow:
        cause = f"without it the load balancers, which admit only {', '.join(in_force)}, would be open to all"
        yield Problem(ALLOW, cause, ALLOW_FIX)


def admission_problems(pool: str, namespace: str, labels: Mapping[str, str]) -> Iterator[Problem]:
    if (level := labels.get(_ENFORCE)) != "privileged":
        policy = f"enforces the {level} level" if level else "follows the host's default Pod Security level"
        fix = f"Run `kubectl label --overwrite namespace {namespace} {_ENFORCE}=privileged`"
        cause = f"Talos needs privileged pods, and {namespace} {policy}"
        yield Problem(pods_path(pool, "namespace"), cause, fix, warning=not level)
