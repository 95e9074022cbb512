"""What each router forwards over IPv6. Nothing is translated, and every routed address is a public one."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv6Address, IPv6Network

from lab.network import security_groups
from lab.network.addresses import IPV6_ANYWHERE, Network
from lab.network.plans import UPLINK, Plan
from lab.network.ruleset import EGRESS, INGRESS, Rule
from lab.network.topology import Ipv6Subnet, Plug, Topology


def internet_plan(links: Mapping[str, str], cuts: Sequence[Rule]) -> Plan:
    """`links` has the link for each address."""
    routes: dict[Network, str | None] = {IPv6Network(address): link for address, link in links.items()}
    return Plan({IPV6_ANYWHERE: None, **routes}, {EGRESS: [*cuts, Rule("accept")]})


def segment_plan(topology: Topology, subnets: Sequence[Ipv6Subnet], plugs: Sequence[Plug]) -> Plan:
    plugs = [plug for plug in plugs if plug.port.enabled]
    holders = _holders(plugs)
    routed = [subnet.cidr for subnet in subnets if subnet.routed]

    routes: dict[Network, str | None] = {IPV6_ANYWHERE: UPLINK}
    routes |= {subnet.cidr: None for subnet in subnets}
    routes |= {IPv6Network(address): link for address, link in holders.items()}

    ruleset = {
        EGRESS: [
            Rule("accept", from_link=UPLINK),
            *(rule for plug in plugs for rule in security_groups.sending(plug, plug.port.sources(6))),
        ],
        INGRESS: [
            *(Rule("accept", to_link=UPLINK, source=cidr) for cidr in routed),
            *map(security_groups.receiving, plugs),
        ],
        **security_groups.chains(topology, plugs, 6),
    }
    public = (address for address in holders if any(IPv6Address(address) in cidr for cidr in routed))
    return Plan(routes, ruleset, frozenset(public))


def _holders(plugs: Sequence[Plug]) -> dict[str, str]:
    """The link that gets the packets for each address. Of two claimers, the later in `plugs` wins."""
    allowed = {
        address: plug.link
        for plug in plugs
        for address in plug.ipv6
        if not plug.port.secured or any(IPv6Address(address) in source for source in plug.port.sources(6))
    }
    own = {each.address: plug.link for plug in plugs for each in plug.port.ipv6 if each.address in plug.ipv6}
    return allowed | own
