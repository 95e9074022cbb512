"""Checks of a dual-stack cluster's nodes."""

from ipaddress import ip_network

from support.hand_built import eventually

OFFICE = "2001:db8:ca11::/64"
NODE_PORTS = {22, 80, 443, 2379, 2380, 6443, 10250, 10256, 30080, 50000, 50001}


def open_ports(lab, ipv4, ipv6, caller="default"):
    """Returns the ports that the caller's packets get to, over each family."""
    return tuple(lab.reachable_ports(address, NODE_PORTS, caller=caller) for address in (ipv4, ipv6))


def assert_both_families(stack, nodes):
    """Checks the Nodes against `nodes`, which is that output of the cluster or of a pool."""
    eventually(lambda: all(each["spec"].get("podCIDRs") for each in stack.nodes().values()))
    live = stack.nodes()
    for name, node in nodes.items():
        internal = [each["address"] for each in live[name]["status"]["addresses"] if each["type"] == "InternalIP"]
        assert internal == [node["address"], node["ipv6Address"]]
        first, second = map(ip_network, live[name]["spec"]["podCIDRs"])
        assert first.subnet_of(ip_network("10.244.0.0/16"))
        assert second.subnet_of(ip_network("fd00:10:244::/48"))
