"""Compares who may reach a port over IPv6 with who may over IPv4.

Nothing tells which IPv6 range belongs to the owner of an IPv4 range, so only the kinds of caller are compared.
"""

import enum
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses

from talostack.spec.addresses import BEHIND_NAT, is_ipv6

INTERNET, UNIQUE_LOCAL = IPv6Network("2000::/3"), IPv6Network("fc00::/7")
_LINK_LOCAL = IPv6Network("fe80::/10")
# No provider's range is as large as a /16, and no list of IPv4 callers has half of all addresses.
_EVERYONE_IPV6, _EVERYONE_IPV4 = 2 ** (128 - 16), 2**31


class Excess(enum.Enum):
    """How a port is more open over IPv6 than over IPv4."""

    ONLY_IPV6 = "and no IPv4 range may reach it"
    EVERYONE = "which is as good as everyone, and over IPv4 only some may reach it"
    BEHIND_NAT = "straight from the internet, and over IPv4 there is no floating IP to reach it by"


def is_public(cidr: str) -> bool:
    """Returns whether the range has addresses that the internet routes."""
    if is_ipv6(cidr):
        return IPv6Network(cidr, strict=False).overlaps(INTERNET)
    return not any(map(IPv4Network(cidr, strict=False).subnet_of, BEHIND_NAT))


def excess(sources: Iterable[str], *, is_exposed: bool) -> tuple[str, Excess] | None:
    """Returns an IPv6 range among a port's sources that goes beyond the IPv4 ones, and how, if there is one.

    `is_exposed` is whether IPv4 packets from outside the cloud can arrive at the port at all.
    """
    given = list(sources)
    ipv4 = list(collapse_addresses(IPv4Network(each, strict=False) for each in given if not is_ipv6(each)))
    ipv6 = sorted((IPv6Network(each, strict=False) for each in given if is_ipv6(each)), key=lambda net: net.prefixlen)
    # DHCPv6 and the router call from link-local addresses, which no router forwards.
    routed = [each for each in ipv6 if not each.subnet_of(_LINK_LOCAL)]
    public = [each for each in routed if each.overlaps(INTERNET)]
    if routed and not ipv4:
        return str(routed[0]), Excess.ONLY_IPV6
    if public and not is_exposed:
        return str(public[0]), Excess.BEHIND_NAT
    admits_everyone = sum(each.num_addresses for each in collapse_addresses(public)) >= _EVERYONE_IPV6
    if admits_everyone and sum(each.num_addresses for each in ipv4) <= _EVERYONE_IPV4:
        return str(public[0]), Excess.EVERYONE
    return None
