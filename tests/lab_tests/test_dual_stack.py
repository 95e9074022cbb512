"""A dual-stack cluster in the cloud, made with nothing but OpenStack calls and talosctl."""

from collections.abc import Iterator
from ipaddress import ip_network

import pytest

from lab.profiles import ipv6
from support.hand_built import HandBuilt, eventually
from support.lab import Lab
from support.scenarios import continues
from support.tenant import TALOS, Tenant

PROFILE = "dual-stack"
pytestmark = pytest.mark.thorough

OFFICE = "2001:db8:ca11::/64"
RANGES = {"podSubnets": ["10.244.0.0/16", "fd00:244::/56"], "serviceSubnets": ["10.96.0.0/12", "fd00:96::/112"]}
NODES = {"six-a": "controlplane", "six-b": "controlplane", "six-w": "worker"}


def address(tenant: Tenant, name: str, version: int = 6) -> str:
    own = (each["ip_address"] for each in tenant.ports[name].fixed_ips)
    return next(each for each in own if ip_network(each).version == version)


@pytest.fixture(scope="module")
def tenant(lab: Lab) -> Iterator[Tenant]:
    tenant = Tenant(lab, "six")
    modes = {"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}
    subnet = tenant.neutron.create_subnet(
        network_id=tenant.network.id, ip_version=6, use_default_subnet_pool=True, **modes
    )
    assert ip_network(subnet.cidr).subnet_of(ip_network(ipv6.POOL_RANGE))
    tenant.neutron.add_interface_to_router(tenant.router, subnet=subnet.id)
    # The nodes have no way to each other but IPv6.
    tenant.allow(ether_type="IPv6", remote_group_id=tenant.group.id)
    for port in (50000, 6443):
        tenant.allow(port, ether_type="IPv6", remote_ip_prefix=OFFICE)
    tenant.allow(10250, remote_ip_prefix="0.0.0.0/0")
    for name in NODES:
        port = tenant.neutron.create_port(network_id=tenant.network.id, security_group_ids=[tenant.group.id])
        tenant.ports[name] = port
    yield tenant
    tenant.delete(*tenant.servers)


@pytest.fixture(scope="module")
def cluster(lab: Lab, tenant: Tenant, tmp_path_factory: pytest.TempPathFactory) -> HandBuilt:
    folder = tmp_path_factory.mktemp("six")
    cluster = HandBuilt(lab, folder, f"[{address(tenant, 'six-a')}]", talos=TALOS, kubernetes="1.34.3")
    for name, role in NODES.items():
        etcd = {"etcd": {"advertisedSubnets": [ipv6.POOL_RANGE]}} if role == "controlplane" else {}
        tenant.boot(name, (folder / cluster.config(role, {"cluster": {"network": RANGES, **etcd}})).read_bytes())
        cluster.addresses[name] = address(tenant, name)
    tenant.wait(*NODES)
    cluster.bootstrap("six-a")
    return cluster


def test_nodes_join_over_ipv6_and_report_both_families(tenant: Tenant, cluster: HandBuilt) -> None:
    eventually(lambda: cluster.ready_nodes() == NODES.keys(), 240)
    eventually(lambda: cluster.voters("six-a").keys() == {"six-a", "six-b"})
    assert f"https://[{address(tenant, 'six-b')}]:2380" in cluster.talosctl("six-a", "etcd", "members")
    assert f"{address(tenant, 'six-w')}/64" in cluster.talosctl("six-w", "get", "addresses", via="six-a")
    for name in NODES:
        node = cluster.get("node", name)
        internal = [each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP"]
        assert internal == [address(tenant, name, 4), address(tenant, name)]
        ranges = eventually(lambda name=name: cluster.get("node", name)["spec"].get("podCIDRs"))
        assert [ip_network(each).prefixlen for each in ranges] == [24, 64]
    assert cluster.get("service", "kube-dns", "-n", "kube-system")["spec"]["clusterIPs"] == ["10.96.0.10", "fd00:96::a"]


@continues(test_nodes_join_over_ipv6_and_report_both_families)
def test_neutrons_rules_and_router_decide_who_gets_in(lab: Lab, tenant: Tenant, cluster: HandBuilt) -> None:
    target, ports = address(tenant, "six-a"), (2379, 6443, 10250, 50000, 50001)
    assert lab.reachable_ports(target, ports) == {6443, 50000}
    assert lab.reachable_ports(target, ports, caller="outsider") == set()
    assert lab.reachable_ports(target, ports, caller="node:six-w") == set(ports)
    assert lab.reachable_ports(address(tenant, "six-a", 4), ports, caller="node:six-w") == {10250}

    gateway = tenant.router.external_gateway_info
    ipv4_only = [each for each in gateway["external_fixed_ips"] if ":" not in each["ip_address"]]
    changed = {"network_id": tenant.public.id, "external_fixed_ips": ipv4_only}
    lab.openstack("admin").network.update_router(tenant.router.id, external_gateway_info=changed)
    assert (lab.knock(target, 50000), lab.knock(target, 50000, caller="node:six-w")) == ("silent", "open")


def test_a_bare_metal_machine_answers_at_its_ipv6_address(lab: Lab) -> None:
    lab.machine("six-metal", "192.0.2.11", TALOS, ipv6="2001:db8:2::11")
    listing = ["talosctl", "get", "addresses", "--insecure", "-n", "2001:db8:2::11"]
    assert "2001:db8:2::11/64" in eventually(lambda: lab.run(listing).stdout)
