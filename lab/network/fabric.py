"""Cables everything together, and keeps the routers in step with Neutron and the machines.

main namespace --+            +-- router of a Neutron network -- servers, amphorae, `network:` callers
                 |            |      |
                 +- internet -+-- router of the rack ----------- bare-metal machines
                 |            |
       callers --+            +-- router of a host cluster ----- pods

The tailnet is a router apart, with a link of its own to each machine that joins.
IPv6 uses the same cables, and goes from one network to another only through the internet.
"""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import replace
from ipaddress import AddressValueError, IPv4Address, IPv4Network, IPv6Address
from pathlib import Path

from lab.addresses import PROXY_SOURCE
from lab.network import balancers, cuts, ipv6_plans, links, plans
from lab.network.addresses import (
    ANYWHERE,
    CALLERS,
    FLOATING,
    IPV6_ANYWHERE,
    IPV6_CALLERS,
    IPV6_RACK,
    SERVICE_BALANCERS,
    SERVICES,
    SHARED_EXITS,
    TAILNET,
    Network,
)
from lab.network.host import INTERFACE, NamespaceHost, NetworkContext
from lab.network.namespace import Namespace
from lab.network.router import Router
from lab.network.segment import Kind, Segment
from lab.network.tailnet import Tailnet
from lab.network.topology import FixedIpv6, Forward, Ipv6Subnet, Port, Subnet, Topology

_RACK = Subnet(id="rack", network="rack", cidr=ANYWHERE, routed=True)
_IPV6_RACK = Ipv6Subnet(id="rack", network="rack", cidr=IPV6_RACK, routed=True)
_MAIN_LINK = "to-main"
_DEFAULT_LINK = "to-default"


class Unplaceable(Exception):
    """The network has no such place, or the place is taken."""


class Fabric:
    """Joins the current namespace, which must have no default route, to a new internet."""

    def __init__(self, run_dir: Path) -> None:
        self.cuts: frozenset[str] = frozenset()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._topology = Topology()
        self._carries_ipv6 = False
        self._segments: dict[str, Segment] = {}
        self._internet = Router()
        self._callers = {name: Namespace.create() for name in CALLERS}
        main = Namespace.current()
        self._join_internet(main, _MAIN_LINK, "internet", PROXY_SOURCE)
        main.close()
        for name, namespace in self._callers.items():
            self._join_internet(namespace, f"to-{name}", INTERFACE, CALLERS[name])
        self.tailnet = Tailnet(self._callers["tailnet"], run_dir)
        self._network_context = NetworkContext(lambda: self._topology, self._follow_plans, self.tailnet)
        self._rack = self._segment(_RACK.network, "rack")
        self._follow_plans()

    def update(self, topology: Topology) -> None:
        with self._lock:
            old, self._topology = self._topology, topology
            if topology.ipv6_subnets:
                self._carry_ipv6()
            for segment in self._segments.values():
                for host in segment.hosts:
                    host.port = _refreshed(host.port, topology)
                    host.take_ipv6(new=False)
            self._follow_plans()
            for network in old.network_names.keys() - topology.network_names.keys():
                if (gone := self._segments.get(network)) and gone.caller:
                    self.unplug(gone.caller)

    def cut_off(self, faults: frozenset[str]) -> None:
        """Replaces the faults of the default caller's connection."""
        with self._lock:
            self.cuts = faults
            self._follow_plans()

    def monitor_members(self) -> None:
        """Runs the load balancers' health checks. Call it often."""
        with self._lock:
            if any(self._balancing(segment) != segment.balancing for segment in self._tenants()):
                self._follow_plans()

    def plug(self, port: Port, beside: NamespaceHost | None = None) -> NamespaceHost:
        """Connects a new machine, or a further link of the one given."""
        with self._lock:
            return self._plug(self._segment(port.subnet.network, "tenant"), port, beside)

    def rack(self, address: str, ipv6: str | None = None) -> NamespaceHost:
        """Plugs a bare-metal machine into the flat network."""
        try:
            parsed = IPv4Address(address)
        except AddressValueError:
            raise Unplaceable(f"{address!r} is not an IPv4 address") from None
        with self._lock:
            taken = [FLOATING, SHARED_EXITS, SERVICE_BALANCERS, TAILNET, *self._fixed_routes()]
            taken += [IPv4Network(host.address) for host in self._rack.hosts]
            if parsed.is_loopback or parsed.is_multicast or any(parsed in network for network in taken):
                raise Unplaceable(f"{address} is taken; try one in 192.0.2.0/24")
            fixed = (self._racked_ipv6(ipv6),) if ipv6 else ()
            return self._plug(self._rack, Port(f"rack-{address}", _RACK, address, secured=False, ipv6=fixed))

    def plug_pod(self, network: str, address: str) -> NamespaceHost:
        """Connects a pod. `network` is any name for the host cluster."""
        with self._lock:
            segment = self._pod_segment(network)
            subnet = Subnet(segment.network, segment.network, ANYWHERE, routed=True)
            return self._plug(segment, Port(f"pod-{address}", subnet, address, secured=False))

    def set_services(self, network: str, services: Sequence[Forward]) -> None:
        """Replaces all the Services of a host cluster."""
        with self._lock:
            segment = self._pod_segment(network)
            if tuple(services) != segment.services:
                segment.services = tuple(services)
                self._follow_plans()

    def unplug(self, host: NamespaceHost) -> None:
        with self._lock:
            for other in list(host.others):
                self.unplug(other)
            segment = self._segments[host.port.subnet.network]
            segment.hosts.remove(host)
            deserted = segment.kind == "tenant" and not segment.hosts
            if deserted:
                del self._segments[segment.network]
            self._follow_plans()
            if host.first is host:
                self.tailnet.drop(host.namespace)
                # The kernel removes a namespace's links with it.
                host.namespace.close()
            else:
                host.first.others.remove(host)
                links.disconnect(host.namespace, host.interface)
            if deserted:
                segment.close()

    def caller(self, name: str) -> Namespace:
        if name in self._callers:
            return self._callers[name]
        kind, _, network = name.partition(":")
        if kind != "network":
            raise Unplaceable(f"no caller {name!r}; there are {', '.join(CALLERS)}, network:NAME, node:NAME")
        with self._lock:
            subnet = _subnet_of(self._topology, network)
            segment = self._segment(subnet.network, "tenant")
            if segment.caller is None:
                # Neutron never hands out the last address, and these links have no broadcast.
                address = str(subnet.cidr[-1])
                ipv6 = tuple(FixedIpv6(each, str(each.cidr[-1])) for each in self._ipv6_subnets(segment))
                segment.caller = self.plug(Port(f"caller-{subnet.id}", subnet, address, secured=False, ipv6=ipv6))
                self._follow_plans()
            return segment.caller.namespace

    def _carry_ipv6(self) -> None:
        """Starts on IPv6. A lab that never uses it spends no time on it, and runs on a kernel without it."""
        if not self._carries_ipv6:
            for name, address in IPV6_CALLERS.items():
                links.add_ipv6(self._callers[name], INTERFACE, address, [IPV6_ANYWHERE])
            self._carries_ipv6 = True

    def _racked_ipv6(self, address: str) -> FixedIpv6:
        try:
            parsed = IPv6Address(address)
        except AddressValueError:
            raise Unplaceable(f"{address!r} is not an IPv6 address") from None
        fixed = FixedIpv6(_IPV6_RACK, str(parsed))
        if parsed not in IPV6_RACK or any(fixed in host.port.ipv6 for host in self._rack.hosts):
            raise Unplaceable(f"{address} is not a free address in {IPV6_RACK}")
        self._carry_ipv6()
        return fixed

    def _ipv6_subnets(self, segment: Segment) -> list[Ipv6Subnet]:
        return [each for each in (_IPV6_RACK, *self._topology.ipv6_subnets) if each.network == segment.network]

    def _join_internet(self, namespace: Namespace, link: str, interface: str, address: str) -> None:
        links.connect(self._internet.namespace, link, namespace, interface)
        links.make_endpoint(namespace, interface, address)

    def _plug(self, segment: Segment, port: Port, first: NamespaceHost | None = None) -> NamespaceHost:
        host = NamespaceHost(f"port{next(self._numbers)}", port, self._network_context, first)
        links.connect(segment.router.namespace, host.link, host.namespace, host.interface)
        if first is None:
            links.make_endpoint(host.namespace, host.interface, port.address)
        else:
            # Of two links to one range, the earlier has the route.
            known = any(each.port.subnet.cidr == port.subnet.cidr for each in (first, *first.others))
            links.add_side_link(host.namespace, host.interface, port.address, None if known else port.subnet.cidr)
            first.others.append(host)
        host.take_ipv6(new=True)
        segment.hosts.append(host)
        self._follow_plans()
        return host

    def _segment(self, network: str, kind: Kind) -> Segment:
        if network not in self._segments:
            number = next(self._numbers)
            segment = Segment(network, kind, f"network{number}", str(SHARED_EXITS[number]))
            links.connect(self._internet.namespace, segment.link, segment.router.namespace, plans.UPLINK)
            if kind == "tenant":
                links.connect(self._rack.router.namespace, segment.link, segment.router.namespace, plans.RACK_LINK)
            self._segments[network] = segment
        return self._segments[network]

    def _pod_segment(self, network: str) -> Segment:
        return self._segment(f"pods-{network}", "pods")

    def _tenants(self) -> list[Segment]:
        return [segment for segment in self._segments.values() if segment.kind == "tenant"]

    def _balancing(self, segment: Segment) -> balancers.Balancing:
        return balancers.balancing(self._topology, segment.network, [*segment.hosts, *self._rack.hosts])

    def _fixed_routes(self) -> dict[Network, str]:
        callers: dict[Network, str] = {IPv4Network(address): f"to-{name}" for name, address in CALLERS.items()}
        return {SERVICES: _MAIN_LINK, IPv4Network(PROXY_SOURCE): _MAIN_LINK, **callers}

    def _follow_plans(self) -> None:
        with self._lock:
            self._follow_rack_and_tenant_plans()
            segments = self._segments.values()
            for segment in segments:
                if segment.kind == "pods":
                    segment.router.follow(plans.pod_plan(segment.plugs(), segment.services, segment.shared_exit))
            routes: dict[Network, str] = {
                IPv4Network(address): each.link for each in segments for address in each.router.plan.public
            }
            cut = cuts.rules(self.cuts, _DEFAULT_LINK, 4)
            self._internet.follow(plans.internet_plan(routes | self._fixed_routes(), "to-proxied", "to-tailnet", cut))
            hosts = (host for segment in segments for host in segment.hosts if host.first is host)
            self.tailnet.cut_off({host.namespace for host in hosts if not host.online})
            if self._carries_ipv6:
                self._follow_ipv6_plans()

    def _follow_ipv6_plans(self) -> None:
        """Of networks that have the same address, the newest gets the packets from outside."""
        routes: dict[str, str] = {}
        for segment in (*self._tenants(), self._rack):
            plan = ipv6_plans.segment_plan(self._topology, self._ipv6_subnets(segment), segment.plugs())
            segment.router.follow_ipv6(plan)
            routes |= dict.fromkeys(plan.public, segment.link)
        routes |= {address: f"to-{name}" for name, address in IPV6_CALLERS.items()}
        self._internet.follow_ipv6(ipv6_plans.internet_plan(routes, cuts.rules(self.cuts, _DEFAULT_LINK, 6)))

    def _follow_rack_and_tenant_plans(self) -> None:
        """An address scope holds a range only once. Of networks that overlap, all but the newest go through NAT."""
        plugs = self._rack.plugs()
        racked = {host.address for host in self._rack.hosts} | {claim for plug in plugs for claim in plug.claims}
        scope: list[IPv4Network] = []
        tenant_links: dict[str, str] = {}
        for segment in reversed(self._tenants()):
            ranges = [subnet.cidr for subnet in self._topology.subnets if subnet.network == segment.network]
            scoped = not any(own.overlaps(other) for own in ranges for other in scope)
            segment.balancing = self._balancing(segment)
            segment.follow_tenant_plan(self._topology, racked if scoped else ())
            if scoped:
                scope += ranges
                tenant_links |= dict.fromkeys(segment.router.plan.private, segment.link)
        self._rack.router.follow(plans.rack_plan(plugs, tenant_links))


def _refreshed(port: Port, topology: Topology) -> Port:
    if not port.device:
        return replace(port, subnet=next((s for s in topology.subnets if s.id == port.subnet.id), port.subnet))
    current = topology.ports.get(port.id)
    # A machine keeps the address that it booted with, so a port that moved is as good as gone.
    if current and (current.device, current.address) == (port.device, port.address):
        return current
    return replace(port, enabled=False)


def _subnet_of(topology: Topology, network: str) -> Subnet:
    matches = [key for key, name in topology.network_names.items() if network in (key, name)]
    if len(matches) != 1:
        raise Unplaceable(f"{len(matches)} networks have the name or id {network!r}")
    for subnet in topology.subnets:
        if subnet.network == matches[0]:
            return subnet
    raise Unplaceable(f"network {network!r} has no IPv4 subnet")
