"""No port of a node is open over IPv6 that is closed over IPv4, in any declaration that the preview accepts.

The test has its own model of Neutron, and sends it packets from single addresses.
"""

import functools
import itertools
from collections import Counter
from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded
from talostack.sources.openstack.rules import firewall, ipv6_groups
from talostack.spec import checks
from talostack.spec.documents import dig
from talostack.spec.nodes import declared_nodes
from unit.declarations import declare, merged

SUBNET = "10.0.0.0/24"
STRANGER = "203.0.113.99", "2600:bad::1"
IPV4_CALLERS = STRANGER[0], "198.51.100.7", "10.7.0.5"
PUBLIC_IPV6_CALLERS = STRANGER[1], "2001:db8:ca11::7"
IPV4 = ["0.0.0.0/0", "198.51.100.0/24", "10.7.0.0/16"]
IPV6 = ["::/0", "2000::/3", "2400::/6", "2001:db8:ca11::/48", "2001:db8:ca11::/64", "fd07::/16"]
PORTS = 22, 80, 443, 2379, 6443, 10250, 30000, 30080, 50000, 50001


def entries():
    """Returns allowlists of up to one range of each family."""
    pairs = itertools.product([*IPV4, None], [*IPV6, None])
    return st.sampled_from([list(filter(None, pair)) for pair in pairs])


def rarely(strategy):
    return st.integers(0, 3).flatmap(lambda roll: strategy if roll == 3 else st.just([]))


@st.composite
def rules(draw):
    cidr, (first, last) = draw(st.sampled_from(IPV4 + IPV6)), draw(st.sampled_from(RANGES))
    return {
        "direction": "ingress",
        "ethertype": "IPv6" if ":" in cidr else "IPv4",
        "protocol": draw(st.sampled_from(["tcp", "6"] if first else ["tcp", None])),
        "remote_ip_prefix": None if cidr.endswith("/0") and draw(st.booleans()) else cidr,
        "port_range_min": first,
        "port_range_max": last,
    }


RANGES = [(None, None), (443, 443), (30000, 32767), (30080, 30080)]
ADDRESSES = st.fixed_dictionaries(
    {
        "floatingIp": st.sampled_from([None, None, "none"]),
        "loadBalancer": st.sampled_from([None, None, {"provider": "ovn"}, {"provider": "amphora"}]),
    }
)
DECLARATIONS = st.fixed_dictionaries(
    {
        "openstack": st.fixed_dictionaries(
            {
                "network": st.just({"ipv6": {"cidr": "2001:db8:1::/64"}}),
                "nodeFloatingIps": st.sampled_from(["controlPlane", "none"]),
                "api": ADDRESSES,
                "ingress": ADDRESSES,
                "allow": st.fixed_dictionaries(
                    {
                        "talos": entries().map(lambda drawn: [IPV4[1], *drawn]),
                        "kubernetes": entries(),
                        "ingress": entries(),
                        "nodes": rarely(entries()),
                    }
                ),
            }
        ),
        "workers": st.fixed_dictionaries(
            {
                "general": st.fixed_dictionaries(
                    {"flavor": st.just("large"), "addressPairs": rarely(st.lists(st.sampled_from(IPV6), max_size=1))}
                )
            }
        ),
    }
)


def without_refused_ranges(change):
    """Takes the IPv6 ranges out of each list that the preview refuses, so that the other lists are still tried."""
    for problem in checks.check(declare(change)):
        if isinstance(given := dig(change, *problem.path), list):
            kept = [each for each in given if ":" not in each]
            change = merged(change, functools.reduce(lambda inner, key: {key: inner}, reversed(problem.path), kept))
    return change


def holds(cidr, caller):
    return ip_address(caller) in ip_network(cidr)


def is_peer(spec, caller):
    # Neutron takes the address pairs of a group's ports for members of it.
    return any(holds(cidr, caller) for cidr in (*firewall.peers(spec), *spec.workers["general"].address_pairs))


def passes(spec, node, own_rules, caller, port):
    declared = (each for each in firewall.rules(spec, SUBNET) if each.group in firewall.groups_of(spec, node))

    def matches(rule):
        anywhere = "::/0" if rule["ethertype"] == "IPv6" else "0.0.0.0/0"
        is_named = (rule["port_range_min"] or 1) <= port <= (rule["port_range_max"] or 65535)
        return is_named and holds(rule["remote_ip_prefix"] or anywhere, caller)

    by_us = any(each.port == port and holds(each.cidr, caller) for each in declared)
    return is_peer(spec, caller) or by_us or any(map(matches, own_rules))


def has_floating_ip_in_front(spec, node, port):
    address = spec.cloud.api if node.is_control_plane else spec.cloud.ingress
    forwarded = (6443, 50001) if node.is_control_plane else (80, 443)
    balancer = address.load_balancer
    is_forwarded = not balancer or (balancer.provider == "ovn" and port in forwarded)
    has_own = node.is_control_plane and spec.cloud.node_floating_ips == "controlPlane"
    return has_own or (address.floating_ip != "none" and is_forwarded)


def test_no_port_is_open_over_ipv6_that_is_closed_over_ipv4():
    seen = Counter()

    @seeded(300)
    @given(DECLARATIONS, rarely(st.lists(rules(), min_size=1, max_size=3)))
    def check(change, own_rules):
        declaration = declare(without_refused_ranges(change))
        spec, nodes = declaration.spec, declared_nodes(declaration.spec)
        found = ipv6_groups.openings({"security_group_rules": own_rules}, {})
        if checks.check(declaration):
            return
        if any(ipv6_groups.excess(spec, node, SUBNET, found) for node in nodes):
            own_rules = []
        assert not is_peer(spec, STRANGER[1])
        for node, port, caller in itertools.product(nodes, PORTS, (*PUBLIC_IPV6_CALLERS, "fd07::5")):
            # An address that a node holds is no caller from outside.
            is_held = any(holds(cidr, caller) for cidr in spec.workers["general"].address_pairs)
            if is_held or not passes(spec, node, own_rules, caller, port):
                continue
            seen[caller, node.is_control_plane] += 1
            over_ipv4 = [each for each in IPV4_CALLERS if passes(spec, node, own_rules, each, port)]
            assert over_ipv4
            if caller in PUBLIC_IPV6_CALLERS and not is_peer(spec, caller):
                assert has_floating_ip_in_front(spec, node, port)
            if caller == STRANGER[1]:
                assert STRANGER[0] in over_ipv4
            assert port not in (2379, 50000, 50001) or own_rules or is_peer(spec, caller)

    check()
    assert len(seen) == 6, "each caller should have got through to each kind of node in some declaration"


def test_no_ipv4_range_opens_anything_over_ipv6():
    everyone = {key: ["0.0.0.0/0"] for key in ("talos", "kubernetes", "ingress", "nodes")}
    spec = declare({"openstack": {"network": {"ipv6": {}}, "allow": everyone}}).spec
    assert {each.cidr for each in firewall.rules(spec, SUBNET)} | set(firewall.peers(spec)) == {"0.0.0.0/0"}
