from talostack.sources.openstack.rules import balancers, firewall, quota
from talostack.sources.openstack.rules.balancers import blocked_switches, unavailable
from talostack.spec.nodes import declared_nodes
from talostack.spec.sources.openstack import LoadBalancer
from unit.declarations import WITH_WORKER, declare, problems

SUBNET, CALLERS = "10.0.0.0/24", "198.51.100.0/24"


def balanced(purpose, provider="amphora", **more):
    return {"openstack": {purpose: {"loadBalancer": {"provider": provider}, **more}}}


def open_ports(*changes):
    return [(rule.port, rule.cidr) for rule in firewall.rules(declare(*changes).spec, SUBNET)]


def allowed(purpose, *changes):
    return {each.port: each.allowed for each in balancers.listeners(declare(*changes).spec, purpose, SUBNET)}


def test_a_proxy_holds_the_allowlist_and_its_members_admit_only_the_subnet():
    assert allowed("api", balanced("api")) == {6443: (SUBNET, CALLERS), 50001: (SUBNET,)}
    assert open_ports(balanced("api")) == [(50000, CALLERS), (6443, SUBNET), (50001, SUBNET)]


def test_with_ovn_the_members_hold_the_allowlist():
    assert allowed("api", balanced("api", "ovn")) == {6443: None, 50001: None}
    assert open_ports(balanced("api", "ovn")) == [(50000, CALLERS), (6443, CALLERS), (6443, SUBNET), (50001, SUBNET)]


def test_no_rule_is_made_twice_when_the_allowlist_is_the_subnet():
    found = open_ports(balanced("api", "ovn"), "openstack: {nodeFloatingIps: none, allow: }")
    assert len(found) == len(set(found))


def test_an_allowlist_without_an_ipv4_range_does_not_open_the_listener_to_all():
    only_ipv6 = "openstack: {allow: {ingress: ['::/0']}}"
    assert allowed("ingress", balanced("ingress"), only_ipv6) == {80: (SUBNET,), 443: (SUBNET,)}


def test_nodes_that_stand_elsewhere_reach_both_ports_of_the_api():
    rack = "workers: {rack: {machines: {a: {address: 192.0.2.11, installDisk: /dev/sda}}}}"
    assert all("192.0.2.11/32" in cidrs for cidrs in allowed("api", balanced("api"), rack).values())


def test_each_port_takes_a_listener_a_pool_a_monitor_and_its_members_of_the_quota():
    spec = declare(balanced("api"), balanced("ingress"), WITH_WORKER, "workers: {general: {count: 4}}").spec
    needs = quota.total_needs(spec, declared_nodes(spec), {})
    kinds = ("load balancers", "listeners", "load balancer pools", "health monitors", "load balancer members")
    assert [needs[kind] for kind in kinds] == [2, 4, 4, 4, 10]


def test_ovn_takes_no_flavor():
    [problem] = problems("openstack: {api: {loadBalancer: {provider: ovn, flavor: ha}}}")
    assert problem.startswith("openstack.api.loadBalancer.flavor: ovn has no flavors")


def test_a_provider_and_a_flavor_must_exist():
    def faults(**wanted):
        return [each.path[-1] for each in unavailable("api", LoadBalancer(**wanted), ["amphora"], {"id-1": "ha"})]

    assert faults(flavor="ha") == faults(flavor="id-1") == []
    assert faults(provider="ovn", flavor="big") == ["provider", "flavor"]


def test_switches_that_cannot_work_are_refused():
    def blocked(change, ports=(), held=()):
        return [each.path[1:] for each in blocked_switches(declare(change).spec, dict(ports), dict(held))]

    holder, other = {"prod-ingress": "10.0.0.9"}, {"prod-ingress": "10.0.0.8"}
    to_balancer, to_vip = balanced("ingress", fixedIp="10.0.0.9"), "openstack: {ingress: {fixedIp: 10.0.0.9}}"
    assert blocked(balanced("api"), ports={"prod-api": "10.0.0.5"}) == [("api", "loadBalancer")]
    assert blocked(to_balancer, ports=holder) == blocked(to_vip, held=holder) == [("ingress", "fixedIp")]
    assert blocked(to_balancer, held=holder) == blocked(to_vip, ports=holder) == blocked(to_balancer, other) == []
