"""Whether the cloud can give a cluster the load balancers that it declares."""

from collections.abc import Collection, Iterator, Mapping

from talostack.spec.cluster import ClusterSpec
from talostack.spec.problems import Problem, suggest
from talostack.spec.sources.openstack import LoadBalancer


def unavailable(
    purpose: str, wanted: LoadBalancer, providers: Collection[str], flavors: Mapping[str, str]
) -> Iterator[Problem]:
    """`flavors` gives each id's name."""
    path = ("openstack", purpose, "loadBalancer")
    if wanted.provider not in providers:
        cause = f"the cloud's Octavia has no provider '{wanted.provider}'"
        yield Problem((*path, "provider"), cause, suggest(wanted.provider, providers))
    if wanted.flavor and wanted.flavor not in (*flavors, *flavors.values()):
        fix = suggest(wanted.flavor, flavors.values()) if flavors else "Leave it out"
        yield Problem((*path, "flavor"), f"the cloud's Octavia has no flavor '{wanted.flavor}'", fix)


def blocked_switches(spec: ClusterSpec, ports: Mapping[str, str], balancers: Mapping[str, str]) -> Iterator[Problem]:
    """`ports` and `balancers` give the addresses that the cluster holds in each way, by purpose."""
    api, ingress = spec.shared_addresses.get("api"), spec.shared_addresses.get("ingress")
    if api and api.load_balancer and "api" in ports:
        cause = "the cluster was created without one, and a change would break it"
        yield Problem(("openstack", "api", "loadBalancer"), cause, "Leave it out, or make the cluster anew")
    if (
        ingress
        and ingress.fixed_ip
        and ingress.fixed_ip == (ports if ingress.load_balancer else balancers).get("ingress")
    ):
        cause = f"what has {ingress.fixed_ip} now is deleted only after its successor is made"
        fix = "Leave it out for this `pulumi up`, and put it back in the next"
        yield Problem(("openstack", "ingress", "fixedIp"), cause, fix, (("openstack", "ingress", "loadBalancer"),))
