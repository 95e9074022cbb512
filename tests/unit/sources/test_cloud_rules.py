from talostack.preflight import checks
from talostack.sources.openstack import stored
from talostack.sources.openstack.rules import firewall
from talostack.spec.nodes import declared_nodes
from unit.declarations import WITH_WORKER, declare

SUBNET = "10.0.0.0/24"
INGRESS = "openstack: {allow: {ingress: ['::/0']}}"


def open_ports(*changes):
    return [(rule.group, rule.port, rule.cidr) for rule in firewall.rules(declare(*changes).spec, SUBNET)]


def groups(*changes):
    spec = declare(*changes).spec
    return [firewall.groups_of(spec, node) for node in declared_nodes(spec)]


def test_each_allowlist_opens_only_its_own_ports():
    assert open_ports(INGRESS, "openstack: {allow: {kubernetes: [0.0.0.0/0]}}") == [
        ("controlplane", 50000, "198.51.100.0/24"),
        ("controlplane", 6443, "0.0.0.0/0"),
        ("ingress", 80, "::/0"),
        ("ingress", 443, "::/0"),
    ]


def test_kubernetes_is_by_default_open_to_those_who_reach_talos():
    assert open_ports() == [("controlplane", 50000, "198.51.100.0/24"), ("controlplane", 6443, "198.51.100.0/24")]


def test_without_an_allowlist_only_the_subnet_is_let_in():
    assert {cidr for _, _, cidr in open_ports("openstack: {nodeFloatingIps: none, allow: }")} == {SUBNET}


def test_control_planes_take_ingress_only_without_workers():
    assert groups(INGRESS, WITH_WORKER) == [["nodes", "controlplane"], ["nodes", "ingress"]]
    assert groups(INGRESS) == [["nodes", "controlplane", "ingress"]]


def test_tags_fit_nova_and_stay_apart():
    stacks = ["dev", "a/b", "a,b", "a_b", "é", "è", "s" * 100, "s" * 101]
    made = [stored.tag("stack", stack) for stack in stacks]
    assert made[0] == "talostack:stack=dev"
    assert len(set(made)) == len(stacks)
    assert all(len(tag) <= 60 and tag.isascii() and not set(tag) & set("/,") for tag in made)


def test_an_image_is_shared_only_with_the_same_properties():
    boot = checks.boots(declare().spec)["controlplane"]
    assert stored.image_tags(boot, {"a": "1", "b": "2"}) == stored.image_tags(boot, {"b": "2", "a": "1"})
    assert stored.image_tags(boot, {"a": "1"}) != stored.image_tags(boot, {})
