"""One network's router, and what is cabled to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lab.network import balancers, links, plans
from lab.network.balancers import Balancing
from lab.network.host import NamespaceHost
from lab.network.router import Router
from lab.network.topology import Forward, Plug, Subnet, Topology

Kind = Literal["tenant", "rack", "pods"]


@dataclass(frozen=True)
class _Amphora:
    router: Router
    link: str


@dataclass
class Segment:
    network: str
    kind: Kind
    link: str
    """The name of the far end of its cables to the internet and to the rack."""
    shared_exit: str
    router: Router = field(default_factory=Router)
    hosts: list[NamespaceHost] = field(default_factory=list)
    caller: NamespaceHost | None = None
    services: Sequence[Forward] = ()
    balancing: Balancing = field(default_factory=lambda: Balancing([], {}))
    _amphorae: dict[str, _Amphora] = field(default_factory=dict)

    def plugs(self) -> list[Plug]:
        hosts = sorted(self.hosts, key=lambda host: host.last_claimed)
        return [plug for host in hosts if (plug := host.plug(caller=host is self.caller))]

    def follow_tenant_plan(self, topology: Topology, racked: Collection[str]) -> None:
        plugs = self.plugs()
        for subnet, forwards in self.balancing.by_amphora.items():
            amphora = self._amphora(subnet)
            amphora.router.follow(plans.amphora_plan(forwards, balancers.amphora_address(subnet)))
            plugs.append(balancers.amphora_plug(amphora.link, subnet, forwards))
        forwards = self.balancing.by_router
        self.router.follow(plans.tenant_plan(topology, self.network, plugs, self.shared_exit, racked, forwards))

    def close(self) -> None:
        for amphora in self._amphorae.values():
            amphora.router.close()
        self.router.close()

    def _amphora(self, subnet: Subnet) -> _Amphora:
        if subnet.id not in self._amphorae:
            amphora = self._amphorae[subnet.id] = _Amphora(Router(), f"amphora{len(self._amphorae)}")
            links.connect(self.router.namespace, amphora.link, amphora.router.namespace, plans.UPLINK)
        return self._amphorae[subnet.id]
