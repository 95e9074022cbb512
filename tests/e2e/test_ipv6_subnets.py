"""The other ways to get an IPv6 subnet, and clouds that cannot give one. Each test has a cluster of one node."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from support.command import Folder
from support.packets import NODE_PORTS, OFFICE, assert_both_families, open_ports
from support.scenarios import continues
from support.stack import CALLERS, Stack, declaration

pytestmark = pytest.mark.thorough
SLAAC = {"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}


def lone(lab, folder, name, network):
    spec = declaration(1, 0)
    spec["openstack"]["network"] = network
    return Stack(lab, folder, {name: spec})


def own_network(lab, name, cidr):
    """Returns a routed network with an IPv4 subnet, and its router."""
    neutron = lab.openstack().network
    network = neutron.create_network(name=name)
    router = neutron.create_router(name=name, external_gateway_info={"network_id": neutron.find_network("public").id})
    subnet = neutron.create_subnet(network_id=network.id, ip_version=4, cidr=cidr)
    neutron.add_interface_to_router(router, subnet=subnet.id)
    return network, router


def test_a_cloud_without_ipv6_serves_only_a_private_range(lab, tmp_path):
    # Its router shows what the external network, whose subnets are hidden, gives.
    own_network(lab, "older", "10.3.0.0/24")
    stack = lone(lab, tmp_path, "early", {"ipv6": {}})
    assert "openstack.network.ipv6: the cloud has no default IPv6 subnet pool" in stack.preview(ok=False)
    network = stack.spec["openstack"]["network"]
    network["ipv6"] = {"subnetPool": "missing"}
    assert "openstack.network.ipv6.subnetPool: there is no IPv6 subnet pool 'missing'" in stack.preview(ok=False)
    network["ipv6"] = {"cidr": "2001:db8:7::/64"}
    assert "openstack.network.ipv6: the router gets no IPv6 address" in stack.preview(ok=False)
    network["ipv6"] = {"cidr": "fd07::/64"}
    assert stack.changes()["early-subnet-ipv6"] == "create"


@continues(test_a_cloud_without_ipv6_serves_only_a_private_range)
def test_a_range_is_closed_over_ipv6_from_the_first_boot_though_ipv4_is_open_to_all(lab, tmp_path):
    neutron = lab.openstack().network
    lab.offer_ipv6()
    stack = lone(lab, tmp_path, "ranged", {"ipv6": {"cidr": "2001:db8:7::/64"}})
    stack.spec["openstack"]["allow"] = {"talos": ["0.0.0.0/0"], "kubernetes": ["0.0.0.0/0", OFFICE]}
    name, while_closed = "ranged-controlplane-1", []
    with ThreadPoolExecutor(1) as background:
        update = background.submit(stack.up)
        while not update.done():
            group, port = neutron.find_security_group("ranged-first-contact"), neutron.find_port(name)
            if not (group and port and port.device_id and port.security_group_ids == [group.id]):
                time.sleep(0.3)
                continue
            (address,) = (ip["ip_address"] for ip in port.fixed_ips if ":" in ip["ip_address"])
            reached = lab.reachable_ports(address, NODE_PORTS)
            if neutron.get_port(port.id).security_group_ids == [group.id]:
                while_closed.append(reached)
        update.result()
    assert while_closed
    assert not any(while_closed)

    outputs = stack.save_credentials()
    subnet, node = neutron.find_subnet("ranged-ipv6"), outputs["nodes"][name]
    assert (subnet.cidr, subnet.subnet_pool_id, subnet.ipv6_address_mode) == ("2001:db8:7::/64", None, "slaac")
    assert_both_families(stack, outputs["nodes"])
    assert open_ports(lab, node["floatingIp"], node["ipv6Address"], "outsider") == ({6443, 50000}, set())
    assert open_ports(lab, node["floatingIp"], node["ipv6Address"]) == ({6443, 50000}, {6443})
    stack.assert_settled()
    del stack.spec["openstack"]["network"], stack.spec["openstack"]["allow"]["kubernetes"]
    refusal = stack.preview(ok=False)
    assert "openstack.network.ipv6: the cluster was created with the range 2001:db8:7::/64" in refusal
    assert "podCidrs" not in refusal
    stack.destroy()


@continues(test_a_range_is_closed_over_ipv6_from_the_first_boot_though_ipv4_is_open_to_all)
def test_an_existing_subnet_must_have_a_mode_and_a_router_and_outlives_the_cluster(lab, tmp_path):
    neutron, (network, router) = lab.openstack().network, own_network(lab, "shared", "10.4.0.0/24")
    numbers = itertools.count(1)

    def add(name, **modes):
        cidr = f"2001:db8:4:{next(numbers)}::/64"
        return neutron.create_subnet(name=name, network_id=network.id, ip_version=6, cidr=cidr, **modes)

    add("modeless")
    subnet = add("stateful", **dict.fromkeys(SLAAC, "dhcpv6-stateful"))
    stack = lone(lab, tmp_path, "tenant", {"name": "shared", "ipv6": {"subnet": "modeless"}})
    assert "the subnet modeless has DHCP and no ipv6_address_mode" in stack.preview(ok=False)
    stack.spec["openstack"]["network"]["ipv6"]["subnet"] = "stateful"
    assert "no router is attached to the subnet stateful" in stack.preview(ok=False)
    neutron.add_interface_to_router(router, subnet=subnet.id)
    stack.spec["openstack"]["allow"]["ingress"] = [CALLERS, OFFICE]
    stack.up()

    outputs = stack.save_credentials()
    (node,) = outputs["nodes"].values()
    assert (outputs["ipv6"]["subnetId"], outputs["ipv6"]["cidr"]) == (subnet.id, subnet.cidr)
    pairs = neutron.find_port("tenant-controlplane-1").allowed_address_pairs
    assert outputs["ipv6"]["ingressAddress"] in {pair["ip_address"] for pair in pairs}
    assert_both_families(stack, outputs["nodes"])
    assert open_ports(lab, node["floatingIp"], node["ipv6Address"]) == ({80, 443, 6443, 50000}, {80, 443})
    assert open_ports(lab, node["floatingIp"], node["ipv6Address"], "outsider") == (set(), set())
    stack.assert_settled()
    stack.destroy()
    assert neutron.find_subnet("stateful")


@continues(test_a_range_is_closed_over_ipv6_from_the_first_boot_though_ipv4_is_open_to_all)
def test_a_second_range_that_a_killed_run_took_from_the_pool_is_swept(lab, tmp_path):
    stack, neutron = lone(lab, tmp_path, "pooled", {"ipv6": {"subnetPool": "public-v6"}}), lab.openstack().network
    stack.spec["controlPlane"]["antiAffinity"] = "none"
    lab.fault("nova", "answers-409")
    stack.up(ok=False)
    lab.fault("nova", "clear")
    own = neutron.find_subnet("pooled-ipv6")
    assert own.subnet_pool_id == neutron.find_subnet_pool("public-v6").id
    same = {key: own[key] for key in ("name", "description", "network_id", "subnet_pool_id", "ip_version")}
    neutron.create_subnet(**same, **SLAAC)
    assert "left its subnet outside the state. Run `talostack sweep`" in stack.preview(ok=False)
    stack.run("talostack", "sweep", "--yes")
    assert [each.id for each in neutron.subnets(name="pooled-ipv6")] == [own.id]
    assert stack.changes()["pooled-controlplane-1-server"] == "create"
    stack.spec["openstack"]["network"]["ipv6"] = {"cidr": "2001:db8:8::/64"}
    assert "the nodes' ports were created without this subnet" in stack.preview(ok=False)
    stack.destroy(lift=False)


@continues(test_a_range_is_closed_over_ipv6_from_the_first_boot_though_ipv4_is_open_to_all)
def test_the_command_builds_and_releases_a_cluster_whose_servers_are_adopted_unchanged(lab, tmp_path):
    spec, first, second = declaration(1, 0), Folder(lab, tmp_path / "first"), Folder(lab, tmp_path / "second")
    spec["openstack"]["network"] = {"ipv6": {}}
    first.run("init", "handed")
    (first.path / "cluster.yaml").write_text(yaml.safe_dump({"name": "handed"} | spec))
    first.run("converge")
    assert first.run("plan").stdout == "cluster: unchanged\n"
    first.run("release", tmp_path / "released", "--yes")
    assert "handed-controlplane-1: no differences" in second.run("adopt", tmp_path / "released/talosconfig").stdout
    with second.editing() as adopted:
        assert adopted["kubernetes"]["podCidrs"] == ["10.244.0.0/16", "fd00:10:244::/48"]


@continues(test_a_range_is_closed_over_ipv6_from_the_first_boot_though_ipv4_is_open_to_all)
def test_a_cluster_without_the_input_stays_ipv4_on_a_network_with_slaac(lab, tmp_path):
    # As text, this range comes after the IPv6 one, and that is how Neutron sorts a port's addresses.
    neutron, (network, router) = lab.openstack().network, own_network(lab, "slaac", "240.0.0.0/24")
    subnet = neutron.create_subnet(network_id=network.id, ip_version=6, cidr="2001:db8:5::/64", **SLAAC)
    neutron.add_interface_to_router(router, subnet=subnet.id)
    stack = lone(lab, tmp_path, "plain", {"name": "slaac"})
    stack.spec["openstack"]["allow"]["talos"] = ["0.0.0.0/0"]
    stack.up()

    outputs = stack.outputs()
    (node,) = outputs["nodes"].values()
    unasked, own = (ip["ip_address"] for ip in neutron.find_port("plain-controlplane-1").fixed_ips)
    assert (node["address"], node.get("ipv6Address"), outputs["podCidrs"]) == (own, None, ["10.244.0.0/16"])
    assert outputs["ipv6"] == {"subnetId": "", "cidr": "", "ingressAddress": ""}
    assert open_ports(lab, node["floatingIp"], unasked) == ({6443, 50000}, set())
    stack.assert_settled()
    stack.spec["openstack"]["network"]["ipv6"] = {}
    assert "openstack.network.ipv6: the cluster was created with none" in stack.preview(ok=False)
    stack.destroy()
