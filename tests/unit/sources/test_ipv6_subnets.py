"""What a dual-stack cluster needs of its cloud, and what it has there."""

from dataclasses import replace

import pytest

from support.model_cluster import host, look
from talostack.sources.openstack import stored
from talostack.sources.openstack.client import ipv6 as neutron
from talostack.sources.openstack.rules import exposure, ipv6_groups, ipv6_subnets, quota
from talostack.sources.openstack.rules.ipv6_subnets import Uplink
from talostack.sources.openstack.rules.ownership import Kind, OwnedResources
from talostack.spec.nodes import declared_nodes
from talostack.spec.problems import Invalid
from talostack.spec.sources.openstack import Ipv6
from unit.declarations import WITH_WORKER, declare

RANGE = "2001:db8:1::/64"
DUAL = {"openstack": {"network": {"ipv6": {}}}}
POOL = {"id": "p", "name": "public", "is_default": False, "prefixes": ["2001:db8::/32"], "address_scope_id": None}
POOL |= {"min_prefixlen": "48", "max_prefixlen": "128"}


def subnet(mode="slaac", **more):
    modes = {"ipv6_address_mode": mode, "ipv6_ra_mode": mode, "enable_dhcp": True, "subnetpool_id": None}
    return {"id": "s", "name": "six", "cidr": RANGE, "gateway_ip": "2001:db8:1::1"} | modes | more


def causes(found):
    return " ".join(each.cause for each in found)


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        *((subnet(mode), "") for mode in ("slaac", "dhcpv6-stateless", "dhcpv6-stateful")),
        (subnet(None, enable_dhcp=False), ""),
        (subnet(ipv6_ra_mode=None, gateway_ip=None), ""),
        (subnet(None), "no ipv6_address_mode"),
        (subnet(None, ipv6_ra_mode="slaac"), "no ipv6_address_mode"),
        (subnet(gateway_ip=None), "no gateway"),
        (subnet(None, enable_dhcp=False, gateway_ip=None), "no gateway"),
        (subnet(subnetpool_id="prefix_delegation"), "can change"),
    ],
)
def test_a_subnet_must_give_talos_an_address_and_a_route(found, cause):
    said = causes(ipv6_subnets.check_subnet(found, 1450))
    assert (cause in said) if cause else not said


def test_the_network_must_carry_a_tunnel_and_give_no_second_address():
    assert "MTU is 1300" in causes(ipv6_subnets.check_subnet(subnet(), 1300))
    others = [subnet(id="a", cidr="2001:db8:a::/64"), subnet("dhcpv6-stateful", id="b", cidr="2001:db8:b::/64")]
    (problem,) = ipv6_subnets.check_neighbours(subnet(), [subnet(), *others])
    assert "2001:db8:a::/64" in problem.cause


def test_a_subnet_is_picked_by_name_id_or_range_or_as_the_only_one():
    first, second = subnet(), subnet(id="t", name="other", cidr="2001:db8:2::/64")
    for given in ({"subnet": "other"}, {"subnet": "t"}, {"cidr": second["cidr"]}):
        assert ipv6_subnets.pick_subnet(Ipv6.model_validate(given), [first, second]) == second
    assert ipv6_subnets.pick_subnet(Ipv6(), [first]) == first
    for given, cause in (
        ({}, "has 2 IPv6"),
        ({"subnet": "x"}, "no IPv6 subnet 'x'"),
        ({"subnet": "t", "cidr": RANGE}, "0"),
    ):
        with pytest.raises(Invalid, match=cause):
            ipv6_subnets.pick_subnet(Ipv6.model_validate(given), [first, second])


def test_a_pool_is_named_or_the_default_and_must_hold_the_range():
    default = POOL | {"id": "d", "name": "default", "is_default": True}
    assert ipv6_subnets.pick_pool(Ipv6(), [POOL, default]) == default
    assert ipv6_subnets.pick_pool(Ipv6.model_validate({"subnetPool": "public"}), [POOL, default]) == POOL
    with pytest.raises(Invalid, match="no default") as refusal:
        ipv6_subnets.pick_pool(Ipv6(), [POOL])
    assert "public" in refusal.value.fix
    assert causes(ipv6_subnets.check_pool(POOL, RANGE)) == ""
    assert "needs a /64" in causes(ipv6_subnets.check_pool(POOL | {"min_prefixlen": "80"}, None))
    assert "not in the pool" in causes(ipv6_subnets.check_pool(POOL, "2600::/64"))


def test_only_a_public_range_needs_a_way_out():
    def said(uplink, cidr=None, pool=None):
        return causes(ipv6_subnets.check_uplink(uplink, cidr, pool))

    assert "lead nowhere" in said(Uplink(False), RANGE)
    assert "lead nowhere" in said(Uplink(False), pool=POOL)
    assert said(Uplink(False), "fd07::/64") == said(Uplink(None), RANGE) == ""
    assert "other side" in said(Uplink(True, ["203.0.113.0/24", RANGE]), RANGE)
    assert "address scope" in said(Uplink(True, address_scope="bgp"), RANGE)
    assert said(Uplink(True, address_scope="bgp"), pool=POOL | {"address_scope_id": "bgp"}) == ""


def test_a_range_that_the_router_already_serves_is_refused():
    assert "already has 2001:db8:1::1" in causes(ipv6_subnets.check_router(RANGE, ["10.0.0.1", "2001:db8:1::1"]))
    assert causes(ipv6_subnets.check_router(RANGE, ["10.0.0.1", "2001:db8:2::1"])) == ""


class Neutron:
    """Its external network has two subnets. Each is given by its id, with its range or a router's address in it."""

    def __init__(self, shown=None, gateways=()):
        self.shown = [{"id": key, "cidr": cidr} for key, cidr in (shown or {}).items()]
        fixed = ([{"subnet_id": key, "ip_address": ip} for key, ip in each.items()] for each in gateways)
        self.routers = [{"external_gateway_info": {"network_id": "out", "external_fixed_ips": each}} for each in fixed]

    def get(self, kind, _):
        return {"subnets": ["a", "b"]} if kind is Kind.NETWORK else self.routers[0]

    def find(self, *_, **__):
        return self.shown

    def owned(self, _):
        return self.routers


@pytest.mark.parametrize(
    ("api", "router", "has_ipv6"),
    [
        (Neutron({"a": "203.0.113.0/24", "b": RANGE}), None, True),
        (Neutron({"a": "203.0.113.0/24", "b": "192.0.2.0/24"}), None, False),
        (Neutron({"a": "203.0.113.0/24"}), None, None),
        (Neutron(), None, None),
        (Neutron(gateways=[{"a": "203.0.113.5"}]), None, None),
        (Neutron(gateways=[{"a": "203.0.113.5"}, {"b": "192.0.2.5"}, {"elsewhere": "2001:db8::6"}]), None, False),
        (Neutron(gateways=[{"b": "2001:db8::6"}]), None, True),
        (Neutron({"a": "203.0.113.0/24", "b": RANGE}, [{"a": "203.0.113.5"}]), "mine", False),
    ],
)
def test_hidden_external_subnets_are_judged_by_the_projects_routers(api, router, has_ipv6):
    assert neutron.uplink(api, "out", router).has_ipv6 is has_ipv6


def test_an_extra_network_may_neither_expose_a_node_nor_take_its_route():
    def said(found, is_secured):
        return causes(ipv6_subnets.check_extra_network(("x",), [found], is_secured=is_secured))

    assert "nothing would filter" in said(subnet(gateway_ip=None), False)
    assert "default route" in said(subnet(), True)
    assert said(subnet(gateway_ip=None), True) == said(subnet("dhcpv6-stateful"), False) == ""


def rule(family, ports=(None, None), protocol="tcp", **source):
    bounds = {"port_range_min": ports[0], "port_range_max": ports[1]}
    return {"direction": "ingress", "ethertype": f"IPv{family}", "protocol": protocol} | bounds | source


@pytest.mark.parametrize(
    ("rules", "on_control_plane", "on_worker"),
    [
        ([rule(4, protocol=None, remote_group_id="g"), rule(6, protocol=None, remote_group_id="g")], None, None),
        ([rule(6, remote_group_id="g")], "TCP port 1 to the group g", "TCP port 1 to the group g"),
        ([rule(6, (128, 0), "ipv6-icmp")], None, None),
        ([rule(4, (22, 22)), rule(6, (22, 22))], None, "no floating IP"),
        ([rule(4, (22, 22)), rule(6, (22, 23))], "TCP port 23 to ::/0", "TCP port 22 to ::/0"),
        ([rule(4, (53, 53)), rule(6, (53, 53), "17")], "UDP port 53", "UDP port 53"),
        ([rule(6, (22, 22), remote_address_group_id="a")], "2600::/32", "2600::/32"),
    ],
)
def test_a_group_of_the_users(rules, on_control_plane, on_worker):
    spec = declare(DUAL, WITH_WORKER).spec
    found = ipv6_groups.openings({"security_group_rules": rules}, {"a": ["192.0.2.0/24", "2600::/32"]})
    for node, cause in zip(declared_nodes(spec), (on_control_plane, on_worker), strict=True):
        said = ipv6_groups.excess(spec, node, "10.0.0.0/24", found)
        assert (cause in said) if cause else said is None


def test_a_services_group_may_admit_its_load_balancer():
    rules = [rule(6, (30080, 30080), remote_ip_prefix=each) for each in (RANGE, "2001:db8:1::1/64", "::/0")]
    found = ipv6_groups.from_outside(ipv6_groups.openings({"security_group_rules": rules}, {}), RANGE)
    assert [each.cidr for each in found] == ["::/0"]


def test_a_leaving_machine_keeps_its_rule_for_ipv6_as_long_as_that_for_ipv4():
    def saved(cidr, port=None):
        inputs = {"id": cidr, "securityGroupId": "nodes", "protocol": port and "tcp", "remoteIpPrefix": cidr}
        return {stored.rule_name("prod", cidr, port): inputs}

    undeclared = saved("192.0.2.21/32") | saved("2001:db8:2::21/128") | saved("2001:db8:ca11::7/128", 6443)
    live = look({"cp0": host(), "w0": host()})
    assert len(exposure.revoked("prod", undeclared, {"nodes"}, live)) == 3
    live.nodes["w0"] = replace(live.nodes["w0"], address="192.0.2.21")
    assert exposure.revoked("prod", undeclared, {"nodes"}, live) == ["2001:db8:ca11::7/128"]


def test_the_quota_counts_the_second_subnet_and_its_rule():
    single, dual = (quota.total_needs(spec, declared_nodes(spec), {}) for spec in (declare().spec, declare(DUAL).spec))
    assert dual - single == {"subnets": 1, "security group rules": 1}


def test_each_familys_interface_and_rule_is_found_under_its_own_child():
    tags = [stored.id_tag("id")]
    own_rule = {"direction": "ingress", "protocol": None, "security_group_id": "g", "remote_group_id": "g"}
    listed = {
        Kind.SUBNET: [{"id": each, "name": each, "tags": tags} for each in "46"],
        Kind.PORT: [
            {
                "id": each,
                "device_owner": "network:router_interface",
                "fixed_ips": [{"subnet_id": each, "ip_address": ip}],
            }
            for each, ip in (("4", "10.0.0.1"), ("6", "2001:db8:1::1"))
        ],
        Kind.GROUP: [
            {
                "tags": tags,
                "security_group_rules": [own_rule | {"id": each, "ethertype": f"IPv{each}"} for each in "46"],
            }
        ],
    }
    own = OwnedResources(listed.get, "prod", "id", [])
    assert {each.key: each.id for kind in (Kind.INTERFACE, Kind.RULE) for each in own.of(kind)} == {
        "prod-router-interface": "4",
        "prod-router-interface-ipv6": "6",
        "prod-allow-nodes": "4",
        "prod-allow-nodes-ipv6": "6",
    }


def test_the_stored_names_stay():
    assert stored.ipv6_subnet_name("prod") == "prod-ipv6"
    assert [stored.ipv6_range_setting(*each) for each in ((RANGE, None), (None, "p"), (RANGE, "p"))] == [
        f"the range {RANGE}",
        "a range from the subnet pool p",
        f"{RANGE} from the subnet pool p",
    ]
