"""What a cluster's load balancers listen on, and whether the cloud can provide them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from talostack.sources.openstack.rules import firewall
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem, suggest
from talostack.spec.sources.openstack import LoadBalancer

# Amphora's default of 50 s would cut idle watches, `kubectl logs -f` and websockets.
_IDLE_MS = 3_600_000


def unavailable(
    purpose: str, desired: LoadBalancer, providers: Collection[str], flavors: Mapping[str, str]
) -> Iterator[Problem]:
    """Refuses a provider or a flavor that Octavia lacks. `flavors` has each flavor's name by its id."""
    path = ("openstack", purpose, "loadBalancer")
    if desired.provider not in providers:
        cause = f"the cloud's Octavia has no provider '{desired.provider}'"
        yield Problem((*path, "provider"), cause, suggest(desired.provider, providers))
    if desired.flavor and desired.flavor not in (*flavors, *flavors.values()):
        fix = suggest(desired.flavor, flavors.values()) if flavors else "Leave it out"
        yield Problem((*path, "flavor"), f"the cloud's Octavia has no flavor '{desired.flavor}'", fix)


def blocked_switches(spec: ClusterSpec, ports: Mapping[str, str], balancers: Mapping[str, str]) -> Iterator[Problem]:
    """Refuses a switch between a port and a load balancer that cannot work.

    `ports` and `balancers` have the addresses that the cluster holds in each way, by the holder's name.
    """
    api, ingress = spec.shared_addresses.get("api"), spec.shared_addresses.get("ingress")
    if api and api.load_balancer and f"{spec.name}-api" in ports:
        cause = "the cluster was created without one, and a change would break it"
        fix = "Leave it out, or destroy the cluster and create it again"
        yield Problem(("openstack", "api", "loadBalancer"), cause, fix)
    other_way = ports if ingress and ingress.load_balancer else balancers
    if ingress and ingress.fixed_ip and ingress.fixed_ip == other_way.get(f"{spec.name}-ingress"):
        cause = f"what has {ingress.fixed_ip} now is deleted only after its successor is created"
        fix = "Leave it out for this `pulumi up`, and put it back in the next"
        yield Problem(("openstack", "ingress", "fixedIp"), cause, fix, (("openstack", "ingress", "loadBalancer"),))


@dataclass(frozen=True)
class Listener:
    port: int
    allowed: tuple[str, ...] | None
    """The ranges that may connect. None if the members' security groups decide."""
    algorithm: str
    idle_ms: int | None


def balanced(spec: ClusterSpec) -> dict[str, LoadBalancer]:
    """Returns the declared load balancers by purpose."""
    return {name: address.load_balancer for name, address in spec.shared_addresses.items() if address.load_balancer}


def listeners(spec: ClusterSpec, purpose: str, subnet_cidr: str) -> list[Listener]:
    callers = firewall.callers(spec, purpose, subnet_cidr)
    if balanced(spec)[purpose].keeps_source:
        return [Listener(port, None, "SOURCE_IP_PORT", None) for port in callers]
    # The list is never empty, which Octavia would take for "everyone".
    nodes = [subnet_cidr, *firewall.peers(spec)]
    return [Listener(port, _as_listed([*nodes, *cidrs]), "ROUND_ROBIN", _IDLE_MS) for port, cidrs in callers.items()]


def _as_listed(cidrs: list[str]) -> tuple[str, ...]:
    """Returns the IPv4 ranges, sorted. Octavia refuses IPv6 for an IPv4 address, and another order shows as drift."""
    return tuple(sorted({cidr for cidr in cidrs if ":" not in cidr}))


def members(spec: ClusterSpec, purpose: str, nodes: list[Node]) -> list[Node]:
    if purpose == firewall.INGRESS:
        return [node for node in nodes if firewall.takes_ingress(spec, node)]
    return [node for node in nodes if node.is_control_plane]
