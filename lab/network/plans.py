"""What each router forwards over IPv4, worked out from Neutron's state and from who is plugged in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network
from socket import IPPROTO_TCP

from lab.addresses import PROXY, PROXY_PORT
from lab.network import forwarding, security_groups
from lab.network.addresses import ANYWHERE, SERVICE_BALANCERS, SERVICES, Network
from lab.network.ruleset import ARRIVING, EGRESS, INGRESS, LEAVING, Rule, Ruleset
from lab.network.topology import Forward, Plug, Port, Subnet, Topology

UPLINK = "uplink"
RACK_LINK = "to-rack"
_WAYS_OUT = (UPLINK, RACK_LINK)


@dataclass(frozen=True)
class Plan:
    routes: Mapping[Network, str | None]
    ruleset: Ruleset
    public: frozenset[str] = frozenset()
    """The addresses that the internet sends here."""
    private: frozenset[str] = frozenset()
    """Those that the rack sends here."""


def internet_plan(routes: Mapping[Network, str], proxied_link: str, tailnet_link: str, cuts: Sequence[Rule]) -> Plan:
    rules = [
        *cuts,
        Rule("accept", destination=IPv4Network(PROXY), protocol=IPPROTO_TCP, ports=(PROXY_PORT, PROXY_PORT)),
        Rule("drop", from_link=proxied_link),
        Rule("accept", destination=SERVICES),
        Rule("drop", from_link=tailnet_link),
        Rule("accept"),
    ]
    return Plan({ANYWHERE: None, **routes}, {EGRESS: rules})


def rack_plan(plugs: Sequence[Plug], tenant_links: Mapping[str, str]) -> Plan:
    """Bare metal: no filter and no translation. `tenant_links` has the link for each private address."""
    holders = _holders(plugs)
    senders = (UPLINK, *sorted(set(tenant_links.values())), *(plug.link for plug in plugs))
    routes: dict[Network, str] = {IPv4Network(address): link for address, link in tenant_links.items()}
    routes |= _routes_to(holders)
    ruleset = {EGRESS: [Rule("accept", from_link=link) for link in senders]}
    return Plan({ANYWHERE: UPLINK, **routes}, ruleset, frozenset(holders))


def pod_plan(plugs: Sequence[Plug], services: Sequence[Forward], shared_exit: str) -> Plan:
    """A host cluster's pod network, with what kube-proxy makes of its Services."""
    ruleset = {
        ARRIVING: forwarding.translations(services),
        EGRESS: [
            *forwarding.refusals(services),
            *(Rule("accept", from_link=plug.link) for plug in plugs),
            *(Rule("accept", from_link=UPLINK, to_link=plug.link) for plug in plugs),
        ],
        LEAVING: [*forwarding.hairpins(services, shared_exit), Rule("snat", shared_exit, to_link=UPLINK)],
    }
    balanced = {service.address for service in services if IPv4Address(service.address) in SERVICE_BALANCERS}
    routes = _routes_to({plug.port.address: plug for plug in plugs})
    return Plan({ANYWHERE: UPLINK, **routes}, ruleset, frozenset({shared_exit, *balanced}))


def amphora_plan(forwards: Sequence[Forward], address: str) -> Plan:
    """Returns the plan of an amphora, which masquerades the client and drops packets to ports without a listener."""
    vips = sorted({IPv4Network(forward.address) for forward in forwards})
    ruleset = {
        ARRIVING: forwarding.translations(forwards),
        EGRESS: [
            *forwarding.refusals(forwards),
            *(Rule("drop", destination=own) for own in (IPv4Network(address), *vips)),
            Rule("accept"),
        ],
        LEAVING: [Rule("snat", address)],
    }
    return Plan({ANYWHERE: UPLINK}, ruleset)


def tenant_plan(
    topology: Topology,
    network: str,
    plugs: Sequence[Plug],
    shared_exit: str,
    racked: Collection[str],
    forwards: Sequence[Forward],
) -> Plan:
    """`racked` are the addresses behind RACK_LINK, and `forwards` those of the load balancers that OVN runs."""
    plugs = [plug for plug in plugs if plug.port.enabled]
    ports = [port for port in topology.ports.values() if port.subnet.network == network]
    subnets = [subnet for subnet in topology.subnets if subnet.network == network]
    holders = _holders(plugs)
    floating = {port.address: port.floating_ip for port in ports if port.floating_ip and _floats(port, holders)}
    floating_forwards = [
        replace(forward, address=port.floating_ip)
        for port in ports
        for forward in forwards
        if forward.address == port.address and port.floating_ip and port.subnet.routed
    ]

    routes: dict[Network, str | None] = {ANYWHERE: UPLINK}
    routes |= {IPv4Network(address): RACK_LINK for address in racked if not _within(address, subnets)}
    routes |= {subnet.cidr: None for subnet in subnets}
    # No hairpin. From outside, the address is translated before it is routed.
    routes |= {IPv4Network(port.floating_ip): None for port in ports if port.floating_ip}
    routes |= _routes_to(holders)

    ruleset = {
        ARRIVING: [
            *(Rule("dnat", to, from_link=UPLINK, destination=IPv4Network(public)) for to, public in floating.items()),
            *(replace(rule, from_link=UPLINK) for rule in forwarding.translations(floating_forwards)),
            *forwarding.translations(forwards),
        ],
        LEAVING: [
            *(rule for forward in forwards for rule in forwarding.hairpins([forward], forward.address)),
            *(Rule("snat", public, to_link=UPLINK, source=IPv4Network(fixed)) for fixed, public in floating.items()),
            Rule("snat", shared_exit, to_link=UPLINK),
        ],
        EGRESS: [
            *(Rule("accept", from_link=link) for link in _WAYS_OUT),
            *(rule for plug in plugs for rule in _sending(plug)),
        ],
        INGRESS: [rule for plug in plugs for rule in _receiving(plug)],
        **security_groups.chains(topology, plugs, 4),
    }
    public = {shared_exit, *floating.values(), *(forward.address for forward in floating_forwards)}
    private = {*holders, *(forward.address for forward in forwards)}
    routed = [subnet for subnet in subnets if subnet.routed]
    return Plan(routes, ruleset, frozenset(public), frozenset(each for each in private if _within(each, routed)))


def _within(address: str, subnets: Sequence[Subnet]) -> bool:
    return any(IPv4Address(address) in subnet.cidr for subnet in subnets)


def _routes_to(holders: Mapping[str, Plug]) -> dict[Network, str]:
    return {IPv4Network(address): plug.link for address, plug in holders.items()}


def _holders(plugs: Sequence[Plug]) -> dict[str, Plug]:
    """Who gets the packets for each address. Of two claimers, the later in `plugs` wins."""
    shared = {
        address: plug
        for plug in plugs
        for address in plug.claims
        if not plug.port.secured or any(IPv4Address(address) in pair for pair in plug.port.address_pairs)
    }
    return shared | {plug.port.address: plug for plug in plugs}


def _floats(port: Port, holders: Mapping[str, Plug]) -> bool:
    """As on OVN, an unbound port's floating IP follows only a holder that lists the exact address."""
    holder = holders.get(port.address)
    if holder is None or not port.subnet.routed:
        return False
    return holder.port.id == port.id or IPv4Network(port.address) in holder.port.address_pairs


def _sending(plug: Plug) -> Iterator[Rule]:
    port, link = plug.port, plug.link
    if plug.caller:
        yield Rule("accept", from_link=link, destination=SERVICES)
    if not port.subnet.routed:
        yield from (Rule("drop", from_link=link, to_link=out) for out in _WAYS_OUT)
    yield from security_groups.sending(plug, port.sources(4))


def _receiving(plug: Plug) -> Iterator[Rule]:
    yield from (Rule("accept", from_link=plug.link, to_link=out) for out in _WAYS_OUT)
    yield security_groups.receiving(plug)
