from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network
from socket import IPPROTO_UDP

import pytest

from lab.network.addresses import CLOUD_RESOLVER, IPV6_ANYWHERE
from lab.network.services import answers, offered_nameservers
from lab.network.topology import FixedIpv6, Ipv6Subnet, Port, SecurityRule, Subnet, Topology

SUBNET = Subnet("subnet", "network", IPv4Network("10.0.0.0/24"), routed=True)
PORT = Port("port", SUBNET, "10.0.0.1", groups=("nodes",))
OPEN = Topology(rules=(SecurityRule("nodes", "egress"),))


def test_dhcp_offers_the_subnets_resolvers_or_else_the_clouds() -> None:
    own = replace(PORT, subnet=replace(SUBNET, nameservers=("192.0.2.53",)))
    assert offered_nameservers(own, set()) == ("192.0.2.53",)
    assert offered_nameservers(PORT, set()) == (CLOUD_RESOLVER,)
    assert offered_nameservers(own, {"no-dhcp-dns"}) == ()


@pytest.mark.parametrize(
    ("fault", "service", "server", "expected"),
    [
        ("ntp-blocked", "ntp", "time.example.org", False),
        ("ntp-blocked", "ntp", "198.18.0.123", True),
        ("ntp-blocked", "dns", "192.0.2.53", True),
        ("dns-blocked", "dns", "192.0.2.53", False),
        ("dns-blocked", "dns", CLOUD_RESOLVER, True),
        ("metadata-fails", "metadata", "", False),
        ("ntp-blocked", "metadata", "", True),
        ("partition", "dns", CLOUD_RESOLVER, False),
    ],
)
def test_a_fault_silences_only_its_own_service(fault: str, service: str, server: str, expected: bool) -> None:
    assert answers(OPEN, PORT, {fault}, service, server) is expected


def test_time_needs_a_gateway_and_an_egress_rule() -> None:
    only_dns = Topology(rules=(SecurityRule("nodes", "egress", IPPROTO_UDP, (53, 53)),))
    unrouted = replace(PORT, subnet=replace(SUBNET, routed=False))
    assert answers(OPEN, PORT, set(), "ntp", "time.example.org")
    assert not answers(OPEN, unrouted, set(), "ntp", "time.example.org")
    assert not answers(only_dns, PORT, set(), "ntp", "time.example.org")
    assert answers(only_dns, PORT, set(), "dns", "192.0.2.53")


def test_an_ipv6_server_needs_a_routed_ipv6_address_and_a_rule_of_that_family() -> None:
    subnet = Ipv6Subnet("six", "network", IPv6Network("2001:db8:1::/64"), routed=True)
    dual_stack = replace(PORT, ipv6=(FixedIpv6(subnet, "2001:db8:1::1"),))
    only_ipv6 = Topology(rules=(SecurityRule("nodes", "egress", prefix=IPV6_ANYWHERE),))
    assert answers(only_ipv6, dual_stack, set(), "dns", "2001:db8::53")
    assert not answers(only_ipv6, dual_stack, set(), "dns", "192.0.2.53")
    assert not answers(only_ipv6, PORT, set(), "dns", "2001:db8::53")
    assert not answers(OPEN, dual_stack, set(), "dns", "2001:db8::53")
