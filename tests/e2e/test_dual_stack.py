"""A dual-stack cluster on a network of its own, with a range from the cloud's default subnet pool."""

import json
import shutil
from ipaddress import ip_address, ip_network

import pytest
import yaml

from support.consent import allow
from support.hand_built import eventually
from support.manual import snippet
from support.packets import NODE_PORTS, OFFICE, assert_both_families, open_ports
from support.rack import rack
from support.scenarios import continues
from support.stack import CALLERS, Stack, declaration, secret

PROFILE = "dual-stack"
pytestmark = pytest.mark.thorough
HEAD, WORKER, MACHINE = "six-controlplane-1", "six-general-1", "six-rack"
RACKED = {"address": "192.0.2.21", "ipv6Address": "2001:db8:2::21", "installDisk": "/dev/sda"}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(1, 1) | yaml.safe_load(snippet("ipv6.md#add-ipv6")) | {"issueJoinToken": True}
    spec["openstack"]["allow"]["kubernetes"] = [CALLERS, OFFICE]
    spec["workers"]["rack"] = {"machines": {MACHINE: RACKED}}
    rack(lab, {MACHINE: RACKED}, ipv6=RACKED["ipv6Address"])
    env = {"TALOSTACK_BACKUP_PASSPHRASE": "a passphrase for the lab's backups"}
    stack = Stack(lab, tmp_path_factory.mktemp("six"), {"six": spec}, env=env)
    stack.preview()
    stack.up()
    return stack


@pytest.fixture(scope="module")
def outputs(stack):
    return stack.save_credentials()


def ipv6_rules(lab):
    """Returns each inbound rule for IPv6, as its group, its port and its source."""
    groups = lab.openstack().network.security_groups(tags="talostack:cluster=six")
    return {
        (group.name, rule["port_range_min"], rule["remote_ip_prefix"] or rule["remote_group_id"] == group.id)
        for group in groups
        for rule in group.security_group_rules
        if (rule["direction"], rule["ethertype"]) == ("ingress", "IPv6")
    }


def test_neutron_has_a_routed_subnet_from_the_pool_and_only_the_declared_rules(lab, stack, outputs):
    neutron = lab.openstack().network
    subnet = neutron.find_subnet("six-ipv6")
    assert (subnet.id, subnet.cidr) == (outputs["ipv6"]["subnetId"], outputs["ipv6"]["cidr"])
    assert subnet.subnet_pool_id == neutron.find_subnet_pool("public-v6").id
    assert (subnet.ipv6_address_mode, subnet.ipv6_ra_mode, subnet.network_id) == (
        "slaac",
        "slaac",
        outputs["networkId"],
    )
    routed = neutron.ports(device_id=neutron.find_router("six").id, network_id=subnet.network_id)
    assert subnet.gateway_ip in {ip["ip_address"] for port in routed for ip in port.fixed_ips}

    def pairs(node):
        return {pair["ip_address"] for pair in neutron.find_port(node).allowed_address_pairs}

    assert [ip_address(each).version for each in pairs(HEAD)] == [4]
    assert pairs(WORKER) == {outputs["ingressFixedIp"], outputs["ipv6"]["ingressAddress"]}
    assert ip_address(outputs["ipv6"]["ingressAddress"]) in ip_network(subnet.cidr)
    assert ipv6_rules(lab) == {
        ("six-nodes", None, True),
        ("six-nodes", None, f"{RACKED['ipv6Address']}/128"),
        ("six-controlplane", 6443, OFFICE),
        *(("six-ingress", port, "::/0") for port in (80, 443)),
    }


def test_nodes_pods_and_services_have_both_families_and_etcd_has_one(stack, outputs):
    assert_both_families(stack, outputs["nodes"])
    assert "[" not in stack.talosctl(HEAD, "etcd", "members")
    spec = {"ipFamilyPolicy": "RequireDualStack", "ports": [{"port": 80}]}
    stack.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    first, second = json.loads(stack.kubectl("get", "service", "web", "-o", "json"))["spec"]["clusterIPs"]
    assert ip_address(first) in ip_network("10.96.0.0/12")
    assert ip_address(second) in ip_network("fd00:10:96::/112")


def test_the_api_has_a_valid_certificate_at_a_control_planes_ipv6_address(stack, outputs):
    server = f"https://[{outputs['nodes'][HEAD]['ipv6Address']}]:6443"
    assert HEAD in stack.kubectl("--server", server, "get", "nodes")


def test_a_second_preview_is_empty(stack):
    stack.assert_settled("--refresh")


def test_packets_from_outside_get_no_further_over_ipv6_than_over_ipv4(lab, outputs):
    head, worker = (outputs["nodes"][name] for name in (HEAD, WORKER))
    # No worker announces the ingress address here, so its rules for IPv4 are tried from the network itself.
    neighbour, web = "network:six", {80, 443}
    assert open_ports(lab, head["floatingIp"], head["ipv6Address"]) == ({6443, 50000}, {6443})
    assert open_ports(lab, head["floatingIp"], head["ipv6Address"], "outsider") == (set(), set())
    assert open_ports(lab, head["address"], head["ipv6Address"], neighbour) == (set(), set())
    assert open_ports(lab, worker["address"], worker["ipv6Address"], neighbour) == (web, web)
    for caller in ("default", "outsider"):
        assert lab.reachable_ports(worker["ipv6Address"], NODE_PORTS, caller=caller) == web
    for caller in (HEAD, MACHINE):
        assert open_ports(lab, worker["address"], worker["ipv6Address"], f"node:{caller}") == (NODE_PORTS, NODE_PORTS)


def test_the_subnet_is_fixed(stack):
    network = stack.spec["openstack"]["network"]
    network["ipv6"] = {"cidr": "2001:db8:7::/64"}
    try:
        output = stack.preview(ok=False)
    finally:
        network["ipv6"] = {}
    assert "openstack.network.ipv6: the cluster was created with a range from the subnet pool" in output


def test_a_group_that_opens_a_worker_to_the_internet_is_refused(lab, stack):
    neutron, pool = lab.openstack().network, stack.spec["workers"]["general"]
    group = neutron.create_security_group(name="ssh")
    ssh = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
    neutron.create_security_group_rule(security_group_id=group.id, ether_type="IPv6", **ssh)
    pool["securityGroups"] = ["ssh"]
    try:
        output = stack.preview(ok=False)
    finally:
        del pool["securityGroups"]
    assert "workers.general.securityGroups: a rule for IPv6 opens TCP port 22 to ::/0" in output


def test_a_worker_pool_gets_both_families_from_the_token(lab, stack, outputs, tmp_path):
    spec = {key: {"version": stack.spec[key]["version"]} for key in ("talos", "kubernetes")}
    pool = Stack(lab, tmp_path, {"gpu": spec | {"flavor": "medium", "joinToken": secret(outputs["joinToken"])}})
    pool.up()
    nodes = pool.outputs()["nodes"]
    assert_both_families(stack, nodes)
    (node,) = nodes.values()
    assert lab.reachable_ports(node["ipv6Address"], NODE_PORTS) == set()
    assert lab.reachable_ports(node["ipv6Address"], NODE_PORTS, caller=f"node:{WORKER}") == NODE_PORTS
    pool.destroy()


def in_state(stack):
    resources = json.loads(stack.export())["deployment"].get("resources", [])
    return {each["urn"]: each["id"] for each in resources if each["type"].startswith("openstack:")}


def test_a_lost_state_is_recovered_with_both_subnets(stack, outputs):
    before = in_state(stack)
    shutil.move(stack.folder / stack.run("talostack", "backup", "--to", "b").stdout.strip(), stack.folder / "backup")
    stack.run("pulumi", "stack", "rm", "--force", "--yes", stack.name)
    stack.run("pulumi", "stack", "init", stack.name)
    stack.run("talostack", "recover", "backup")
    assert in_state(stack) == before
    stack.assert_settled()
    assert stack.outputs()["ipv6"] == outputs["ipv6"]


@continues(test_a_lost_state_is_recovered_with_both_subnets)
def test_removed_callers_lose_their_rules(lab, stack, outputs):
    stack.spec["openstack"]["allow"] |= {"kubernetes": [CALLERS], "ingress": ["0.0.0.0/0"]}
    del stack.spec["workers"]["rack"]
    allow(stack, "pool/rack")
    stack.up()
    assert stack.story(MACHINE, "cordon", "reset") == ["cordon", "reset"]
    assert ipv6_rules(lab) == {("six-nodes", None, True)}
    for name in (HEAD, WORKER):
        eventually(lambda name=name: not lab.reachable_ports(outputs["nodes"][name]["ipv6Address"], NODE_PORTS))


@continues(test_removed_callers_lose_their_rules)
def test_a_destroy_leaves_no_subnet(lab, stack):
    stack.destroy()
    neutron = lab.openstack().network
    assert [neutron.find_subnet("six-ipv6"), neutron.find_network("six"), neutron.find_router("six")] == [None] * 3
