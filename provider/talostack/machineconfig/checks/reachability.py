"""Checks that a node stays reachable: its firewall admits the callers that it needs, and it gets an IPv4 address."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_network, summarize_address_range
from itertools import pairwise
from typing import Any

from talostack.machineconfig.checks import flannel
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.settings import link_names
from talostack.spec import addresses, ipv6_access
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import dig, is_true
from talostack.spec.nodes import Node, declared_nodes
from talostack.spec.sources.openstack import UNKNOWN_IPV6_RANGE, UNKNOWN_RANGE

_RULE, _DEFAULT = "NetworkRuleConfig", "NetworkDefaultActionConfig"
_ETCD_PORTS, _KUBELET_PORT = (2379, 2380), 10250
_ANYWHERE, _ANYWHERE_IPV6 = "0.0.0.0/0", "::/0"
# Addresses are compared as numbers, with those of IPv6 after those of IPv4.
_FIRST_IPV6, _END = 2**32, 2**32 + 2**128
_RUNNER = "whoever runs Pulumi"
_MOST_NAMED = 4
_CARRIERS = ("LinkConfig", "BondConfig", "BridgeConfig", "VLANConfig")
# With any one of these, Talos runs DHCP only where the config asks for it.
_KINDS = (*_CARRIERS, "DummyLinkConfig", "WireguardConfig", "VRFConfig", "VethConfig", "DHCPv4Config", "DHCPv6Config")
_INTERFACES = ("machine", "network", "interfaces")


@dataclass(frozen=True)
class _Callers:
    who: str
    each: tuple[str, ...] = ()
    """Ranges of which every host must be admitted."""
    some: tuple[str, ...] = ()
    """Ranges that contain a caller whose exact address is not known."""
    is_no_node: bool = False

    def __str__(self) -> str:
        known = [
            cidr.removesuffix("/32") for cidr in (*self.each, *self.some) if cidr not in (_ANYWHERE, _ANYWHERE_IPV6)
        ]
        if not known:
            return self.who
        named = ", ".join(known[:_MOST_NAMED]) + (" and others" if len(known) > _MOST_NAMED else "")
        return f"{self.who} ({named})" if self.each else f"{self.who} (in {named})"


def firewall_flaws(config: MachineConfig, spec: ClusterSpec, own: Sequence[Node]) -> Iterator[Flaw]:
    """Yields each needed port that the config would close. `own` are the nodes that get this config."""
    rules = config.of_kind(_RULE)
    blocks = any(each.get("ingress") == "block" for each in config.of_kind(_DEFAULT))
    if not (rules or blocks):
        return
    needs, inside = _needs(config, spec, own), _spans([*spec.kubernetes.pod_cidrs, *spec.kubernetes.service_cidrs])
    machines = _spans(node.machine.address for node in declared_nodes(spec) if node.machine)
    lists = (f"{', '.join(ports)} to {callers}" for callers, ports in needs.items())
    fix = f"With one NetworkRuleConfig for each port, keep open {'; '.join(lists)}"
    for callers, ports in needs.items():
        never_from = inside + machines if callers.is_no_node else inside
        for port in ports:
            if not _PortFilter.of(port, rules, blocks).lets_in(callers, never_from):
                cause = f"the node's firewall would close {port} to {callers.who}"
                yield Flaw(cause, fix, ((_RULE,), (_DEFAULT,)) if blocks else ((_RULE,),))
    yield from _ipv6_flaws(rules, blocks) if spec.cloud.network.ipv6 else ()


def _ipv6_flaws(rules: list[dict[str, Any]], blocks: bool) -> Iterator[Flaw]:
    """Yields the first port that the firewall leaves more open over IPv6 than over IPv4."""
    bounds = (str(each).split("-") for rule in rules for each in dig(rule, "portSelector", "ports") or ())
    edges = sorted({edge for each in bounds for edge in (int(each[0]), int(each[-1]) + 1)})
    for port in (f"{protocol} {number}" for number in edges for protocol in ("TCP", "UDP")):
        if more := ipv6_access.excess(_PortFilter.of(port, rules, blocks).admitted(), is_exposed=True):
            cause = f"the node's firewall would open {port} to {more[0]}, {more[1].value}"
            yield Flaw(cause, "Give that port's rule the same callers for IPv4 and IPv6", ((_RULE,),))
            return


def _needs(config: MachineConfig, spec: ClusterSpec, own: Sequence[Node]) -> dict[_Callers, list[str]]:
    is_control_plane = own[0].is_control_plane
    others = [node for node in declared_nodes(spec) if [node.name] != [each.name for each in own]]
    hosts = spec.join_token.control_planes if spec.join_token else ()
    nodes = _nodes("the other nodes", spec, others, hosts)
    control_planes = _nodes("the control planes", spec, [node for node in others if node.is_control_plane], hosts)
    talos, kubernetes = (f"TCP {port}" for port in (addresses.TALOS_PORT, addresses.KUBERNETES_PORT))
    found = [(_runner(spec, "talos"), talos), (_runner(spec, "kubernetes"), kubernetes)] if is_control_plane else []
    if own[0].machine and not is_control_plane:
        # A destroy resets all machines at once, so no control plane is left to pass the call on.
        found += [(_Callers(_RUNNER, some=(_ANYWHERE,), is_no_node=True), talos)]
    # Talos trusts whatever arrives over KubeSpan.
    if not (config.is_on("machine.network.kubespan.enabled") or config.is_on("KubeSpanConfig.enabled")):
        ports = (addresses.TALOS_PORT, *(_ETCD_PORTS if is_control_plane else ()), _KUBELET_PORT)
        found += [(control_planes, f"TCP {port}") for port in ports]
        if is_control_plane:
            found += [(nodes, f"TCP {addresses.TRUSTD_PORT}"), (nodes, kubernetes)]
        if tunnel := flannel.tunnel_port(config, spec):
            found += [(nodes, f"UDP {tunnel}"), (_nodes_over_ipv6(spec, others), f"UDP {tunnel}")]
    needs: dict[_Callers, list[str]] = {}
    for callers, port in found:
        if callers.each or callers.some:
            needs.setdefault(callers, []).append(port)
    return needs


def _nodes(who: str, spec: ClusterSpec, nodes: Sequence[Node], hosts: Iterable[str]) -> _Callers:
    ranges = [node.pool.traits.address_range(spec, node) for node in nodes]
    places = dict.fromkeys([*ranges, *(f"{host}/32" for host in hosts)])
    return _Callers(who, tuple(filter(None, places)), (_ANYWHERE,) if None in places else ())


def _nodes_over_ipv6(spec: ClusterSpec, nodes: Sequence[Node]) -> _Callers:
    """Flannel carries the pods' IPv6 traffic in a second tunnel, between the nodes' IPv6 addresses."""
    who, ipv6 = "the other nodes over IPv6", spec.cloud.network.ipv6
    if not ipv6:
        return _Callers(who)
    given = (node.machine.ipv6_address if node.machine else ipv6.cidr for node in nodes)
    places = dict.fromkeys(each and str(ip_network(each)) for each in given)
    known = tuple(each for each in places if each and each != UNKNOWN_IPV6_RANGE)
    return _Callers(who, known, (_ANYWHERE_IPV6,) if len(known) < len(places) else ())


def _runner(spec: ClusterSpec, purpose: str) -> _Callers:
    ranges, subnet = [_ANYWHERE], spec.cloud.network.declared_cidr or _ANYWHERE
    if (api := spec.shared_addresses.get("api")) and not spec.tailnet:
        is_proxied = purpose == "kubernetes" and api.load_balancer and not api.load_balancer.keeps_source
        ranges = [subnet] if is_proxied else [*spec.cloud.allow.ranges(subnet)[purpose], *spec.cloud.allow.nodes]
        ranges = [each for each in ranges if not addresses.is_ipv6(each)]
    return _Callers(_RUNNER, some=(_ANYWHERE,) if UNKNOWN_RANGE in ranges else tuple(ranges), is_no_node=True)


def _spans(cidrs: Iterable[str | None]) -> list[range]:
    networks = (ip_network(cidr, strict=False) for cidr in cidrs if cidr)
    starts = ((int(each.network_address) + (_FIRST_IPV6 if each.version == 6 else 0), each) for each in networks)
    return [range(start, start + each.num_addresses) for start, each in starts]


def _within(address: int, spans: Iterable[range]) -> bool:
    return any(address in span for span in spans)


@dataclass(frozen=True)
class _PortFilter:
    """The firewall at one port."""

    rules: list[tuple[list[range], list[range]]]
    """The subnets and the exceptions of each rule that names the port."""
    blocks: bool

    @classmethod
    def of(cls, port: str, rules: Iterable[dict[str, Any]], blocks: bool) -> "_PortFilter":
        protocol, number = port.lower().split()

        def names_it(rule: dict[str, Any]) -> bool:
            bounds = (str(each).split("-") for each in dig(rule, "portSelector", "ports") or ())
            covers = any(int(each[0]) <= int(number) <= int(each[-1]) for each in bounds)
            return covers and dig(rule, "portSelector", "protocol") == protocol

        def spans(rule: dict[str, Any], key: str) -> list[range]:
            return _spans(dig(each, key) for each in rule.get("ingress") or ())

        return cls([(spans(rule, "subnet"), spans(rule, "except")) for rule in rules if names_it(rule)], blocks)

    def admits(self, address: int) -> bool:
        """Returns whether the address passes. Under `block` a rule admits its callers, and under `accept` it drops all
        others."""
        matches = (_within(address, subnets) and not _within(address, excepted) for subnets, excepted in self.rules)
        return any(matches) if self.blocks else all(matches)

    def admitted(self) -> Iterator[str]:
        """Yields the ranges that pass."""
        spans = (span for rule in self.rules for side in rule for span in side)
        edges = sorted({0, _FIRST_IPV6, _END, *(edge for span in spans for edge in (span.start, span.stop))})
        for start, stop in (pair for pair in pairwise(edges) if self.admits(pair[0])):
            if start < _FIRST_IPV6:
                yield from map(str, summarize_address_range(IPv4Address(start), IPv4Address(stop - 1)))
            else:
                first, last = IPv6Address(start - _FIRST_IPV6), IPv6Address(stop - 1 - _FIRST_IPV6)
                yield from map(str, summarize_address_range(first, last))

    def lets_in(self, callers: _Callers, inside: list[range]) -> bool:
        """Returns whether the callers pass. `inside` are ranges that they never call from, such as those of pods."""
        spans = [*inside, *(span for rule in self.rules for side in rule for span in side)]
        edges = {edge for span in spans for edge in (span.start, span.stop)}

        def samples(within: Iterable[range]) -> Iterator[int]:
            """Yields the start of each range and the edges within it, as the result changes only at an edge."""
            for span in within:
                yield span.start
                yield from (edge for edge in edges if edge in span)

        # No node has a subnet's own two addresses, or the first host's, which is the gateway.
        hosts = (span[2:-1] or span for span in _spans(callers.each))
        outside = (address for address in samples(_spans(callers.some)) if not _within(address, inside))
        return all(map(self.admits, samples(hosts))) and (not callers.some or any(map(self.admits, outside)))


def address_flaws(config: MachineConfig, node: Node, vip_link: str | None) -> Iterator[Flaw]:
    """Yields a flaw if no link would get an address. `vip_link` is the declared interface of the API's address."""
    if node.pool.traits.in_container:
        return
    if set(_addressed(config)) - {"lo", *link_names(node.pool).values(), *_down(config)}:
        return
    if kinds := [each["kind"] for each in config.of_kind(*_KINDS)]:
        link = node.pool.traits.link
        cause = "a document about links turns off Talos's default DHCP, and no link to the cluster gets an address"
        fix = f"Add a DHCPv4Config document that is named after {link}, or give that link a static address"
        yield Flaw(cause, fix, tuple((kind,) for kind in kinds))
    # This applies only to machines. A server gets DHCP from the cloud's network data, whatever this list says.
    elif node.machine and any(_is_main_link(each, vip_link) for each in _interfaces(config)):
        cause = "an entry in machine.network.interfaces turns off DHCP on its links, and none gets an address"
        yield Flaw(cause, "Add `dhcp: true` to it, or give each machine its address in a patch", (_INTERFACES,))


def _interfaces(config: MachineConfig) -> list[dict[str, Any]]:
    return config.get(".".join(_INTERFACES)) or []


def _is_main_link(interface: dict[str, Any], vip_link: str | None) -> bool:
    """Returns whether the entry surely covers the link to the cluster. Any other entry may be for a spare link."""
    selector = interface.get("deviceSelector") or {}
    takes_all = list(selector) == ["physical"] and is_true(selector["physical"])
    return takes_all or interface.get("interface", "") == vip_link


def _addressed(config: MachineConfig) -> Iterator[str]:
    for each in config.documents:
        static = any("." in str(dig(entry, "address")) for entry in each.get("addresses") or ())
        if each.get("kind") == "DHCPv4Config" or (each.get("kind") in _CARRIERS and static):
            yield each["name"]
    for each in _interfaces(config):
        is_real = not (is_true(each.get("ignore")) or is_true(each.get("dummy")) or each.get("wireguard"))
        if is_real and any(map(_has_address, (each, *(each.get("vlans") or ())))):
            yield each.get("interface", "")


def _has_address(link: dict[str, Any]) -> bool:
    dynamic = is_true(link.get("dhcp")) and is_true(dig(link, "dhcpOptions", "ipv4") or True)
    return dynamic or any("." in address for address in (link.get("cidr") or "", *(link.get("addresses") or ())))


def _down(config: MachineConfig) -> list[str]:
    return [each["name"] for each in config.of_kind(*_CARRIERS) if not is_true(each.get("up", True))]
