"""What Octavia's load balancers forward, given their members' health."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from lab.network.host import NamespaceHost
from lab.network.security_groups import may_receive
from lab.network.topology import Backend, Forward, Listener, Plug, Port, Subnet, Topology


@dataclass(frozen=True)
class Balancing:
    """The load balancing of one network."""

    by_router: Sequence[Forward]
    by_amphora: Mapping[Subnet, Sequence[Forward]]
    """One amphora serves all of a subnet's load balancers."""


def balancing(topology: Topology, network: str, hosts: Sequence[NamespaceHost]) -> Balancing:
    by_router: list[Forward] = []
    by_amphora: defaultdict[Subnet, list[Forward]] = defaultdict(list)
    for balancer in topology.balancers:
        vip = topology.ports.get(balancer.vip_port)
        if vip is None or vip.subnet.network != network:
            continue
        # OVN's own probes pass every security group.
        prober = None if balancer.transparent else amphora_address(vip.subnet)
        for listener in balancer.listeners:
            backends = _serving(listener, _probe(topology, hosts, prober))
            forward = Forward(vip.address, listener.port, backends, listener.sources)
            (by_router if balancer.transparent else by_amphora[vip.subnet]).append(forward)
    return Balancing(by_router, dict(by_amphora))


def amphora_address(subnet: Subnet) -> str:
    """Returns an address for the amphora that no port has: Neutron never assigns a subnet's first address."""
    return str(subnet.cidr[0])


def amphora_plug(link: str, subnet: Subnet, forwards: Sequence[Forward]) -> Plug:
    vips = tuple(sorted({forward.address for forward in forwards}))
    pairs = tuple(map(IPv4Network, vips))
    return Plug(link, Port(link, subnet, amphora_address(subnet), secured=False, address_pairs=pairs), vips)


def _serving(listener: Listener, answers: Callable[[Backend], bool]) -> tuple[Backend, ...]:
    healthy = [member for member in listener.members if member.monitored_at is None or answers(member.monitored_at)]
    return tuple(member.backend for member in [member for member in healthy if not member.backup] or healthy)


def _probe(topology: Topology, hosts: Sequence[NamespaceHost], prober: str | None) -> Callable[[Backend], bool]:
    def answers(target: Backend) -> bool:
        return any(
            host.address == target.address
            and host.connected
            and host.port.enabled
            and host.listens(target.port)
            and (prober is None or may_receive(topology, host.port, prober, target.port))
            for host in hosts
        )

    return answers
