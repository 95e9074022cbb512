"""Checks a cluster of pods against what its host cluster reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_network

from talostack.spec.addresses import covered
from talostack.spec.cluster import POD_CIDRS, ClusterSpec, pool_path
from talostack.spec.problems import Path, Problem
from talostack.spec.sources.pods import ALLOW, ALLOW_FIX, PODS, Pods

_ENFORCE = "pod-security.kubernetes.io/enforce"
_USUAL_POD_RANGE = ip_network("10.244.0.0/16")
_OTHER_RANGES = "Give podCidrs and serviceCidrs that the host does not use, such as 10.200.0.0/16 and 10.201.0.0/16"


def pod_pools(spec: ClusterSpec) -> dict[str, Pods]:
    return {name: pool.pods for name, pool in spec.pools_of(PODS).items() if pool.pods}


def pods_path(pool: str, key: str) -> Path:
    return (*pool_path(pool), "pods", key)


def address_problems(spec: ClusterSpec, host_services: Iterable[str]) -> Iterator[Problem]:
    """Checks the cluster's ranges and proxy against `host_services`, the addresses of the host's Services."""
    proxy, found = spec.talos.proxy, list(host_services)
    for path, ranges in spec.kubernetes.ranges.items():
        if address := next((address for address in found if covered(address, ranges)), None):
            cause = f"it covers {address}, a Service of the host cluster, and Talos uses no node address in it"
            yield Problem(path, cause, _OTHER_RANGES)
    if (proxy.http or proxy.https) and (address := next((a for a in found if not covered(a, proxy.no_proxy)), None)):
        cause = f"nodes would send their calls for {address} to the proxy"
        yield Problem(("talos", "proxy", "noProxy"), cause, "Add the host cluster's service and pod ranges")


def pod_range_warnings(spec: ClusterSpec) -> Iterator[Problem]:
    """Warns of the usual pod range, because the host does not report its own."""
    if any(ip_network(text).overlaps(_USUAL_POD_RANGE) for text in spec.kubernetes.pod_cidrs if "." in text):
        cause = f"many hosts give their pods {_USUAL_POD_RANGE} too, and there etcd's members would refuse each other"
        yield Problem(POD_CIDRS, cause, _OTHER_RANGES, warning=True)


def opening_problems(spec: ClusterSpec, in_force: Sequence[str]) -> Iterator[Problem]:
    """Refuses to drop `in_force`, the allowlist that the load balancers have now."""
    if in_force and (pods := spec.control_plane.pods) and not pods.allow:
        cause = f"without it the load balancers, which admit only {', '.join(in_force)}, would be open to all"
        yield Problem(ALLOW, cause, ALLOW_FIX)


def admission_problems(pool: str, namespace: str, labels: Mapping[str, str]) -> Iterator[Problem]:
    if (level := labels.get(_ENFORCE)) != "privileged":
        policy = f"enforces the {level} level" if level else "follows the host's default Pod Security level"
        fix = f"Run `kubectl label --overwrite namespace {namespace} {_ENFORCE}=privileged`"
        cause = f"Talos needs privileged pods, and {namespace} {policy}"
        yield Problem(pods_path(pool, "namespace"), cause, fix, warning=not level)
