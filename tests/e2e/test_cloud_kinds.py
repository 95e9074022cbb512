"""Networks, catalogs and logins that differ from the usual ones. Each works, or is refused before anything is made."""

import contextlib

import pytest
import yaml

from support.command import Folder
from support.stack import declaration
from unit.declarations import merged

pytestmark = pytest.mark.thorough


@pytest.fixture
def declare(lab, tmp_path):
    def make(name, change=None, **env):
        folder = Folder(lab, tmp_path, **env)
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(merged(declaration(1, 1) | {"name": name}, change or {})))
        (tmp_path / "secrets.yaml").touch(0o600)
        (tmp_path / "secrets.yaml").write_text("state: {passphrase: a passphrase for this test}")
        return folder

    return make


def network(neutron, name, cidr, **settings):
    made = neutron.create_network(name=name, **settings)
    return neutron.create_subnet(network_id=made.id, ip_version=4, cidr=cidr)


@contextlib.contextmanager
def moved_endpoint(lab, service, change):
    keystone = lab.openstack("admin").identity
    endpoint = next(keystone.endpoints(service_id=keystone.find_service(service).id, interface="public"))
    before = {"url": endpoint.url, "region_id": endpoint.region_id}
    keystone.update_endpoint(endpoint.id, **change(endpoint))
    try:
        yield
    finally:
        keystone.update_endpoint(endpoint.id, **before)


def test_the_projects_network_without_port_security_gets_ports_that_have_it(lab, declare):
    neutron = lab.openstack().network
    subnet = network(neutron, "old", "10.61.0.0/24", is_port_security_enabled=False)
    router = neutron.create_router(external_gateway_info={"network_id": neutron.find_network("public").id})
    neutron.add_interface_to_router(router, subnet=subnet.id)
    folder = declare("old", {"openstack": {"network": {"name": "old"}}})
    folder.run("converge")
    assert [port.is_port_security_enabled for port in neutron.ports(tags="talostack:cluster=old")] == [True] * 3
    assert not neutron.get_network(subnet.network_id).is_port_security_enabled
    assert "cluster: unchanged" in folder.run("plan").stdout
    folder.run("destroy", "--yes", "--no-backup")


def test_another_projects_network_is_warned_of_and_refused_without_port_security(lab, declare):
    neutron = lab.openstack("admin").network
    subnet = network(neutron, "campus", "10.62.0.0/24", is_shared=True)
    folder = declare("guest", {"openstack": {"network": {"name": "campus"}}})
    assert "openstack.api.loadBalancer" in folder.run("plan").stderr
    neutron.update_network(subnet.network_id, is_port_security_enabled=False)
    assert "has no port security" in folder.run("converge", status=2).stderr
    assert list(neutron.security_groups(tags="talostack:cluster=guest")) == []


def test_the_main_ports_take_the_users_groups_and_lose_them_again(lab, declare):
    neutron = lab.openstack().network
    metrics, web = (neutron.create_security_group(name=name).id for name in ("metrics", "web"))

    def groups():
        ports = (neutron.find_port(f"own-{pool}-1") for pool in ("controlplane", "general"))
        return [{metrics, web} & set(port.security_group_ids) for port in ports]

    folder = declare("own", {"controlPlane": {"securityGroups": ["metric"]}})
    assert "controlPlane.securityGroups: there is no security group 'metric'" in folder.run("plan", status=2).stderr
    with folder.editing() as spec:
        spec["controlPlane"]["securityGroups"] = ["metrics"]
        spec["workers"]["general"]["securityGroups"] = ["metrics", metrics, web]
    folder.run("converge")
    assert groups() == [{metrics}, {metrics, web}]
    with folder.editing() as spec:
        spec["workers"]["general"]["securityGroups"] = ["web"]
    assert "not declared" not in folder.run("converge").stderr
    assert groups() == [{metrics}, {web}]
    port = neutron.find_port("own-general-1")
    neutron.update_port(port, security_group_ids=[*port.security_group_ids, metrics])
    assert "group metrics, which is not declared" in folder.run("check", "--no-releases", status=1).stdout
    folder.run("destroy", "--yes", "--no-backup")
    assert neutron.find_security_group(web)


def test_a_flavor_without_a_disk_gives_new_servers_a_volume_and_rebuilds_none(lab, declare):
    nova, cloud = lab.openstack("admin").compute, lab.openstack()
    nova.create_flavor(name="bare", vcpus=2, ram=4096, disk=0)
    remade = nova.create_flavor(name="remade", vcpus=2, ram=4096, disk=20)
    folder = declare("bare", {"controlPlane": {"flavor": "remade"}, "workers": {"general": {"flavor": "bare"}}})

    def converge(flavor):
        with folder.editing() as spec:
            spec["workers"]["general"]["flavor"] = flavor
        folder.run("converge")
        servers = sorted(cloud.compute.servers(tags="talostack:cluster=bare"), key=lambda each: each.name)
        assert servers[1].flavor.original_name == flavor
        return [(each.id, [cloud.get_volume(v["id"]).size for v in each.attached_volumes]) for each in servers]

    made = converge("bare")
    assert [sizes for _, sizes in made] == [[], [40]]
    nova.delete_flavor(remade)
    nova.create_flavor(name="remade", vcpus=2, ram=4096, disk=0)
    assert converge("medium") == converge("bare") == made
    with folder.editing() as spec:
        spec["controlPlane"]["flavor"] = "bare"
    assert "bare-controlplane-1 cannot shrink" in folder.run("plan", status=2).stderr
    folder.run("destroy", "--yes", "--no-backup")
    assert list(cloud.block_storage.volumes()) == []


def test_a_federated_login_is_named(lab, declare, tmp_path):
    clouds = yaml.safe_load(lab.state.clouds_yaml.read_text())
    auth = {"auth_url": clouds["clouds"]["demo"]["auth"]["auth_url"], "access_token": "from-elsewhere"}
    clouds["clouds"]["demo"] |= {"auth_type": "v3oidcaccesstoken", "auth": auth}
    (tmp_path / "clouds.yaml").write_text(yaml.safe_dump(clouds))
    folder = declare("sso", OS_CLIENT_CONFIG_FILE=str(tmp_path / "clouds.yaml"))
    assert "is v3oidcaccesstoken, and the OpenStack provider cannot" in folder.run("plan", status=2).stderr


def test_novas_legacy_endpoint_is_refused(lab, declare):
    with moved_endpoint(lab, "nova", lambda endpoint: {"url": endpoint.url.replace("/v2.1", "/v2")}):
        assert "has no microversions" in declare("legacy").run("plan", status=2).stderr


def test_keystone_in_another_region_is_found(lab, declare):
    lab.openstack("admin").identity.create_region(id="*")
    folder = declare("far")
    with moved_endpoint(lab, "keystone", lambda _: {"region_id": "*"}):
        folder.run("converge")
        cloud = folder.data("doctor")["cloud"]
        assert (cloud["region"], cloud["offer"]["unread"]) == ("RegionOne", {})
        folder.run("destroy", "--yes", "--no-backup")


def test_a_region_that_the_cloud_lacks_is_named(declare):
    said = declare("lost", OS_REGION_NAME="RegionOn").run("plan", status=2).stderr
    assert "has no region 'RegionOn'. Did you mean 'RegionOne'?" in said


@pytest.mark.parametrize("service", ["Glance", "Neutron"])
def test_a_404_on_one_of_the_providers_listings_is_no_empty_list(lab, declare, service):
    folder = declare("unlisted")
    lab.fault(service.lower(), "answers-404")
    try:
        said = folder.run("plan", status=2).stderr
    finally:
        lab.fault(service.lower(), "clear")
    assert f"{service} answers a listing with 404" in said
    assert "there is no" not in said
