"""What a load balancer listens on, and for whom."""

from dataclasses import dataclass

from talostack.sources.openstack.rules import firewall
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.sources.openstack import LoadBalancer

# Amphora's own 50 s would cut quiet watches, `kubectl logs -f` and websockets.
_IDLE_MS = 3_600_000


@dataclass(frozen=True)
class Listener:
    port: int
    allowed: tuple[str, ...] | None
    """None where the members' security groups decide."""
    algorithm: str
    idle_ms: int | None


def balanced(spec: ClusterSpec) -> dict[str, LoadBalancer]:
    """By purpose."""
    return {name: address.load_balancer for name, address in spec.shared_addresses.items() if address.load_balancer}


def listeners(spec: ClusterSpec, purpose: str, subnet_cidr: str) -> list[Listener]:
    callers = firewall.callers(spec, purpose, subnet_cidr)
    if balanced(spec)[purpose].keeps_source:
        return [Listener(port, None, "SOURCE_IP_PORT", None) for port in callers]
    # Never empty, which Octavia would take for "everyone".
    nodes = [subnet_cidr, *firewall.peers(spec)]
    return [Listener(port, _as_listed([*nodes, *cidrs]), "ROUND_ROBIN", _IDLE_MS) for port, cidrs in callers.items()]


def _as_listed(cidrs: list[str]) -> tuple[str, ...]:
    """Octavia refuses IPv6 ranges for an IPv4 address, and any other order would show as drift."""
    return tuple(sorted({cidr for cidr in cidrs if ":" not in cidr}))


def members(spec: ClusterSpec, purpose: str, nodes: list[Node]) -> list[Node]:
    if purpose == firewall.INGRESS:
        return [node for node in nodes if firewall.takes_ingress(spec, node)]
    return [node for node in nodes if node.is_control_plane]
