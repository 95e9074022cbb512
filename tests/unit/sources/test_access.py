from dataclasses import replace

import pytest

from support.model_cluster import host, look
from talostack.sources.openstack import stored
from talostack.sources.openstack.rules import exposure
from talostack.sources.openstack.rules.firewall import runner_ranges

NODES = "10.0.0.0/24"


@pytest.mark.parametrize(
    ("allowlist", "own", "opened"),
    [
        (["0.0.0.0/0"], "198.51.100.7", ["198.51.100.7/32"]),
        (["198.51.100.0/24", "203.0.113.9/32"], "198.51.100.7", ["198.51.100.7/32"]),
        ([NODES], "10.0.0.9", ["10.0.0.9/32"]),
        # Behind NAT, the cloud sees another address than the machine's own.
        (["203.0.113.9/32", "2001:db8::/32"], "192.168.1.5", ["203.0.113.9/32"]),
        (["10.0.0.0/8", "203.0.113.0/28"], "10.1.2.3", ["10.1.2.3/32", "203.0.113.0/28"]),
        (["0.0.0.0/0", "203.0.113.9/32"], "192.168.1.5", ["203.0.113.9/32"]),
        (["0.0.0.0/0"], "192.168.1.5", []),
        (["203.0.0.0/16"], None, []),
        # The other nodes, and so their pods, are in that range.
        ([NODES], "100.64.0.7", []),
        (["10.0.0.5/32"], None, ["10.0.0.5/32"]),
    ],
)
def test_a_server_without_a_config_is_opened_to_the_runner_alone(allowlist, own, opened):
    assert runner_ranges(allowlist, own, NODES) == opened


def rule(name, **more):
    blank = {"direction": "ingress", "protocol": None, "port_range_min": None, "port_range_max": None}
    return blank | {"id": name} | more


def test_only_an_inbound_rule_that_the_stack_lacks_is_named():
    ssh = rule("ssh", protocol="tcp", port_range_min=22, port_range_max=22, remote_ip_prefix="192.0.2.0/24")
    group = {
        "name": "prod-nodes",
        "security_group_rules": [rule("ours"), rule("out", direction="egress"), ssh, rule("all")],
    }
    first, second = exposure.undeclared_rules([group], {"ours"})
    assert "tcp port 22 from 192.0.2.0/24" in first
    assert "any protocol from anywhere. Remove it with `openstack security group rule delete all`" in second


def test_a_machine_keeps_its_rule_until_it_has_left():
    live = look({"cp0": host(), "w0": host()})
    live.nodes["w0"] = replace(live.nodes["w0"], address="192.0.2.21")
    own = {"protocol": "", "remoteIpPrefix": "192.0.2.21/32"}
    assert exposure.admits_member(own, live)
    assert exposure.admits_member(own, None)
    assert not exposure.admits_member(own | {"protocol": "tcp"}, live)
    assert not exposure.admits_member(own | {"remoteIpPrefix": "192.0.2.99/32"}, live)
    assert not exposure.admits_member(own | {"remoteIpPrefix": "192.0.2.0/24"}, None)


def test_a_rule_that_the_program_added_to_the_component_is_not_revoked():
    def saved(name, group="nodes"):
        return {name: {"id": name, "securityGroupId": group, "protocol": "tcp", "remoteIpPrefix": "0.0.0.0/0"}}

    ours = stored.rule_name("prod", "0.0.0.0/0", 6443)
    undeclared = saved(ours) | saved("prod-allow-ssh") | saved(stored.rule_name("prod", "0.0.0.0/0", 80), "a twin's")
    assert exposure.revoked("prod", undeclared, {"nodes"}, None) == [ours]


def test_a_port_is_named_for_a_foreign_group_and_not_for_a_services():
    groups = {
        "lb": {"name": "lb-sg-1", "description": "Security Group for shop/web Service LoadBalancer in cluster prod"},
        "ssh": {"name": "admins", "description": ""},
    }
    port = {"id": "p", "name": "prod-general-1", "security_groups": ["nodes", "ingress", "lb", "ssh"]}
    (found,) = exposure.opened_port(port, ["nodes"], ["nodes", "ingress"], groups)
    assert "has the security group admins" in found
    (found,) = exposure.opened_port(port | {"security_groups": [], "port_security_enabled": False}, ["nodes"], [], {})
    assert "has no port security" in found
