"""`openstack.network.ipv6` before any cloud is asked: defaults, refusals, configs, and what is fixed."""

import pytest

from talostack.addons.cilium import rules as cilium
from talostack.addons.openstack import rules as controller
from talostack.machineconfig import traits
from talostack.plan import fixed
from talostack.plan.observed import KubeNode
from talostack.sources.metal.rules import wrong_ipv6_addresses
from talostack.spec import checks, documents, dual_stack, worker_pool
from talostack.spec.join_token import JoinToken
from talostack.spec.nodes import declared_nodes
from talostack.spec.problems import format_path
from unit.declarations import (
    CONTROL_PLANE,
    FIRST_PATCH,
    WITH_WORKER,
    WORKER,
    configs,
    declare,
    merged,
    patched,
    problems,
    run_preflight,
)

RANGE = "2001:db8:1::/64"
DUAL = {"openstack": {"network": {"ipv6": {"cidr": RANGE}}}}
MACHINE = "workers: {rack: {machines: {m1: {address: 192.0.2.21, installDisk: /dev/sda}}}}"
MACHINES_IPV6 = "workers: {rack: {machines: {m1: {ipv6Address: '2001:db8:2::21'}}}}"


def network(text):
    return f"openstack: {{network: {text}}}"


def allow(text):
    return f"openstack: {{allow: {text}}}"


REFUSED = {
    "an IPv4 range": ([network("{ipv6: {cidr: 10.1.0.0/24}}")], "openstack.network.ipv6.cidr", "is IPv4"),
    "no /64": ([network("{ipv6: {cidr: '2001:db8::/56'}}")], "openstack.network.ipv6.cidr", "not a /64"),
    "link-local": ([network("{ipv6: {cidr: 'fe80::/64'}}")], "openstack.network.ipv6.cidr", "no range for hosts"),
    "in the pods' range": ([network("{ipv6: {cidr: 'fd00:10:244:1::/64'}}")], "kubernetes.podCidrs", "overlaps"),
    "a subnet on a new network": ([network("{ipv6: {subnet: six}}")], "openstack.network.ipv6.subnet", "new network"),
    "a pool on an existing network": (
        [network("{name: shared, ipv6: {subnetPool: public}}")],
        "openstack.network.ipv6.subnetPool",
        "every port on the existing network",
    ),
    "the Talos API": (
        [allow("{talos: [0.0.0.0/0, '::/0'], kubernetes: [0.0.0.0/0]}")],
        "openstack.allow.talos",
        "IPv4",
    ),
    "IPv6 alone": ([allow("{ingress: ['2001:db8::/32']}")], "openstack.allow.ingress", "no IPv4 range"),
    "everyone": ([allow("{kubernetes: [192.0.2.0/24, '::/0']}")], "openstack.allow.kubernetes", "as good as everyone"),
    "no floating IP": (
        [allow("{ingress: [0.0.0.0/0, '::/0']}"), "openstack: {ingress: {floatingIp: none}}"],
        "openstack.allow.ingress",
        "no floating IP",
    ),
    "behind a proxy": (
        [allow("{ingress: [0.0.0.0/0, '::/0']}"), "openstack: {ingress: {loadBalancer: {}}}"],
        "openstack.allow.ingress",
        "only the load balancer",
    ),
    "everyone as a node": ([allow("{nodes: [0.0.0.0/0, '::/0']}")], "openstack.allow.nodes", "every port of every"),
    "nodes of IPv6 alone": ([allow("{nodes: ['2001:db8:2::/64']}")], "openstack.allow.nodes", "no IPv4 range"),
    "a wide pair": (["controlPlane: {addressPairs: ['::/0']}"], "controlPlane.addressPairs", "every port of every"),
    "a machine without IPv6": ([MACHINE], "workers.rack.machines.m1.ipv6Address", "needs an IPv6 address"),
    "a machine behind the proxy": (
        [MACHINE, MACHINES_IPV6, "talos: {proxy: {http: proxy.example, noProxy: [192.0.2.0/24]}}"],
        "talos.proxy.noProxy",
        "2001:db8:2::21",
    ),
    "a link-local machine": (
        [MACHINE, "workers: {rack: {machines: {m1: {ipv6Address: 'fe80::1'}}}}"],
        "workers.rack.machines.m1.ipv6Address",
        "no address by which",
    ),
    "a kernel without IPv6": (["talos: {kernelArgs: [ipv6.disable=1]}"], "talos.kernelArgs", "turns IPv6 off"),
    "pods": (["workers: {small: {pods: {namespace: clusters}}}"], "workers.small.pods", "no IPv6 address"),
}


@pytest.mark.parametrize(("changes", "field", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(changes, field, cause):
    base = {"openstack": {"network": {"ipv6": {}}}}
    found = problems(base, *changes)
    assert any(each.startswith(f"{field}: ") and cause in each for each in found), found


@pytest.mark.parametrize(
    "changes",
    [
        [network("{ipv6: {}}")],
        [network("{ipv6: {subnetPool: public, cidr: '2001:DB8:1:0::/64'}}")],
        [network("{name: shared, ipv6: {cidr: '2001:db8::/80'}}")],
        [DUAL, allow("{ingress: [0.0.0.0/0, '::/0'], kubernetes: [192.0.2.0/24, '2001:db8:ca11::/48']}")],
        [DUAL, allow("{ingress: [10.0.0.0/8, 'fd00::/8']}"), "openstack: {ingress: {floatingIp: none}}"],
        [DUAL, "controlPlane: {addressPairs: ['fd00:10:244::/48', '2001:db8:1::100/120']}"],
        [DUAL, MACHINE, MACHINES_IPV6],
    ],
)
def test_accepted(changes):
    assert (problems(*changes), fixed.problems_of_a_new_cluster(declare(*changes))) == ([], [])


def test_ipv6_elsewhere_needs_the_input():
    found = problems(MACHINE, MACHINES_IPV6, "controlPlane: {addressPairs: ['fd07::/64']}")
    assert [each.partition(":")[0] for each in found] == [
        "controlPlane.addressPairs",
        "workers.rack.machines.m1.ipv6Address",
    ]
    assert all("openstack.network.ipv6" in each for each in found)


def test_an_allowlist_that_a_preview_does_not_know_is_not_judged():
    change = allow("{ingress: [null, '::/0']}")
    assert problems(DUAL, change, unknown=[("openstack", "allow", "ingress", 0)]) == []


def test_each_range_gets_a_default_for_ipv6_unless_it_has_one():
    kubernetes = declare(DUAL, "kubernetes: {podCidrs: [10.200.0.0/16]}").spec.kubernetes
    assert kubernetes.pod_cidrs == ["10.200.0.0/16", "fd00:10:244::/48"]
    assert kubernetes.service_cidrs == ["10.96.0.0/12", "fd00:10:96::/112"]
    own = ["10.200.0.0/16", "fd07::/56"]
    assert declare(DUAL, {"kubernetes": {"podCidrs": own}}).spec.kubernetes.pod_cidrs == own


def test_an_adopted_cluster_gets_no_range_that_it_lacks():
    assert any("kubernetes.podCidrs is IPv4 alone" in each for each in problems(DUAL, "adoption: {}"))


def test_an_adopted_dual_stack_cluster_gets_no_servers_without_ipv6():
    adopted = "{adoption: {}, kubernetes: {podCidrs: [10.244.0.0/16, 'fd07::/56']}}"
    found = [list(dual_stack.check_first_server(declare(adopted, more).spec)) for more in ({}, DUAL)]
    assert list(map(len, found)) == [1, 0]


@pytest.mark.parametrize("contract", ["v1.9", "v1.12", "v1.14"])
def test_the_kubelet_gets_both_subnets_and_etcd_only_ipv4(contract, newer_talosctls):
    talos = {"talos": {"configContract": contract, "proxy": {"http": "proxy.example"}}}
    version = {"talos": {"version": "v1.14.1"}, "kubernetes": {"version": "1.34.3"}} if contract == "v1.14" else {}
    rendered = configs(DUAL, WITH_WORKER, talos, version)
    for config in rendered.values():
        assert config.get("machine.kubelet.nodeIP.validSubnets") == ["10.0.0.0/24", RANGE]
        assert {RANGE, "fd00:10:244::/48", "fd00:10:96::/112"} <= set(config.get("machine.env.no_proxy").split(","))
    assert rendered[CONTROL_PLANE].get("cluster.etcd.advertisedSubnets") == ["10.0.0.0/24"]
    assert list(rendered[WORKER].service_cidrs) == ["10.96.0.0/12", "fd00:10:96::/112"]


def test_a_machine_on_a_tailnet_takes_no_address_of_the_tailnet():
    config = configs(DUAL, MACHINE, MACHINES_IPV6, "tailscale: {authKey: tskey-auth-x}")["m1"]
    ranges = config.get("machine.kubelet.nodeIP.validSubnets")
    assert ranges == ["0.0.0.0/0", "!100.64.0.0/10", "::/0", "!fd7a:115c:a1e0::/48"]


def test_the_add_ons_follow():
    found = traits.of_declaration(declare(DUAL, "kubernetes: {cni: none}").spec)
    assert cilium.values(found, 1450, {})["ipv6"] == {"enabled": True}
    off = {"Networking": {"ipv6-support-disabled": "true"}}
    assert [len(list(controller.ipv6_problems(found, own))) for own in ({}, off)] == [0, 1]


def firewall_rule(name, port, *subnets, protocol="tcp"):
    selector = {"ports": [port], "protocol": protocol}
    ingress = [{"subnet": each} for each in subnets]
    return documents.dump(
        [
            {
                "apiVersion": "v1alpha1",
                "kind": "NetworkRuleConfig",
                "name": name,
                "portSelector": selector,
                "ingress": ingress,
            }
        ]
    )


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (firewall_rule("vxlan", 4789, "10.0.0.0/24", protocol="udp"), "close UDP 4789 to the other nodes over IPv6"),
        (firewall_rule("vxlan", 4789, "10.0.0.0/24", RANGE, protocol="udp"), None),
        (firewall_rule("metrics", 9100, "10.0.0.0/24", "::/0"), "open TCP 9100 to ::/0, which is as good as everyone"),
        (firewall_rule("metrics", "9100-9200", RANGE), f"open TCP 9100 to {RANGE}, and no IPv4 range"),
        (firewall_rule("metrics", 9100, "0.0.0.0/0", "::/0"), None),
        (firewall_rule("dhcp", 546, "fe80::/10", protocol="udp"), None),
    ],
)
def test_the_nodes_own_firewall(rule, cause):
    found = [each.cause for each in run_preflight(DUAL, WITH_WORKER, patched(rule)).problems]
    assert [cause in each for each in found] == ([True] if cause else []), found


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"cluster": {"controllerManager": {"extraArgs": {"node-cidr-mask-size": "25"}}}}, "controller manager"),
        ({"machine": {"sysctls": {"net.ipv6.conf.all.disable_ipv6": "1"}}}, "turns IPv6 off"),
        ({"machine": {"install": {"extraKernelArgs": ["ipv6.disable=1"], "grubUseUKICmdline": False}}}, "IPv6 off"),
    ],
)
def test_a_patch_that_breaks_only_a_dual_stack_cluster(patch, cause):
    (problem,) = (each for each in run_preflight(DUAL, patched(patch)).problems if not each.warning)
    assert (problem.path, cause in problem.cause) == (FIRST_PATCH, True)
    assert configs(patched(patch))


@pytest.mark.parametrize(
    ("reported", "cause"),
    [(["2001:db8:2::21"], None), (["2001:db8:2::5"], "uses 2001:db8:2::5, not"), ([], "uses no IPv6 address")],
)
def test_a_machine_that_uses_another_ipv6_address_is_reported(reported, cause):
    live = {"m1": KubeNode("m1", internal_addresses=("192.0.2.21", *reported))}
    found = wrong_ipv6_addresses(declared_nodes(declare(DUAL, MACHINE, MACHINES_IPV6).spec), live)
    assert [cause in each.cause for each in found] == ([True] if cause else [])


def changes(before, after):
    """As a run compares them, with what the cloud's survey adds."""

    def settings(change, ipv6):
        return fixed.fixed_settings(declare(change).spec) | fixed.as_stored({"openstack.network.ipv6": ipv6})

    found = list(fixed.changed(fixed.to_save(settings(*before)), settings(*after)))
    return [(format_path(each.path), each.cause) for each in fixed.without_consequences(found)]


def test_it_is_neither_turned_on_nor_off_later():
    off, on = ({}, None), (DUAL, f"the range {RANGE}")
    assert changes(off, off) == changes(on, on) == []
    for before, after in ((off, on), (on, off)):
        cause = (
            f"the cluster was created with {before[1] or 'none'}, and a change to {after[1] or 'none'} would break it"
        )
        assert changes(before, after) == [("openstack.network.ipv6", cause)]
    assert fixed.to_save({"openstack.network.ipv6": "none", "other": "none"}) == {"other": "none"}


def pool(cluster, change="{}"):
    ipv6_subnet = "six-id" if cluster else ""
    inherited = worker_pool.inherited(declare(cluster), "four-id", ipv6_subnet)
    token = JoinToken("prod", "id", "https://10.0.0.9:6443", [], [], ["10.0.0.1"], {}, "", "", inherited, "group")
    given = {"joinToken": token.encode(), "talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}}
    return worker_pool.parse_pool(merged(given | {"flavor": "large"}, documents.load(change)[0]), "gpu")


def test_a_worker_pool_takes_the_clusters_subnet_and_ranges():
    declaration = pool(DUAL)
    assert checks.check(declaration) == []
    assert declaration.spec.cloud.network.ipv6.subnet == "six-id"
    assert declaration.spec.kubernetes.pod_cidrs == declare(DUAL).spec.kubernetes.pod_cidrs


@pytest.mark.parametrize(
    ("cluster", "change", "cause"),
    [
        (DUAL, network("{name: other}"), "the cluster is dual-stack"),
        ({}, network("{name: other, ipv6: {}}"), "the cluster is not dual-stack"),
        (DUAL, "{flavor: null, machines: {m1: {address: 192.0.2.21, installDisk: /dev/sda}}}", "needs an IPv6 address"),
    ],
)
def test_a_worker_pool_has_the_clusters_families(cluster, change, cause):
    assert [cause in each.cause for each in checks.check(pool(cluster, change))] == [True]
