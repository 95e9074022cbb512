"""Each profile shows the behaviour that docs/reference/lab.md says it has."""

import json
import time

import openstack.exceptions
import pytest

from support.lab import Lab

pytestmark = pytest.mark.lab

BURST = """
import json, sys, requests
with requests.Session() as http:
    answers = [http.get(sys.argv[1], verify=sys.argv[2]) for _ in range(70)]
print(json.dumps(sorted({("Retry-After" in each.headers) for each in answers if each.status_code == 429})))
"""


@pytest.fixture
def start(tmp_path):
    lab = Lab(tmp_path)

    def started(profile):
        lab.start(profile=profile)
        return lab, lab.openstack()

    yield started
    lab.stop()


def refusals_tell_when(lab):
    """Of a burst to Keystone, whose window is a minute, so that a slow machine fills it too."""
    url = lab.openstack().auth["auth_url"]
    return json.loads(lab.run(["python", "-c", BURST, url, lab.state.ca_certificate]).stdout)


def reaches(cloud, server, status):
    deadline = time.monotonic() + 120
    while (now := cloud.compute.get_server(server.id)).status != status:
        assert now.status != "ERROR"
        assert time.monotonic() < deadline, now.status
        time.sleep(0.2)
    return now


def boot(cloud):
    network = cloud.network.create_network(name="own")
    cloud.network.create_subnet(network_id=network.id, ip_version=4, cidr="10.9.0.0/24")
    image = cloud.image.create_image("blank", data=b"blank", disk_format="raw", container_format="bare")
    flavor = cloud.compute.find_flavor("small").id
    server = cloud.compute.create_server(
        name="one", image_id=image.id, flavor_id=flavor, networks=[{"uuid": network.id}]
    )
    return reaches(cloud, server, "ACTIVE")


def assert_a_resize_confirms_itself(cloud, server):
    cloud.compute.resize_server(server, cloud.compute.find_flavor("medium").id)
    assert reaches(cloud, server, "ACTIVE").flavor.original_name == "medium"


def assert_octavia_wants_its_role(lab):
    with pytest.raises(openstack.exceptions.ForbiddenException):
        list(lab.openstack().load_balancer.load_balancers())
    assert list(lab.openstack("balancer").load_balancer.load_balancers()) == []


def test_strict(start):
    lab, cloud = start("strict")
    limits = cloud.compute.get_limits().absolute
    assert (limits.instances, limits.total_cores, limits.server_group_members) == (200, 0, 0)
    assert len(cloud.compute.get("/flavors").json()["flavors"]) == 2
    token = cloud.session.auth.get_access(cloud.session)
    assert (token.expires - token.issued).total_seconds() == 180
    server = boot(cloud)
    assert_a_resize_confirms_itself(cloud, server)
    cloud.compute.delete_server(server)
    reaches(cloud, server, "SOFT_DELETED")
    assert list(cloud.compute.servers()) == []
    assert len(list(cloud.network.ports(device_id=server.id))) == 1
    assert_octavia_wants_its_role(lab)
    assert refusals_tell_when(lab) == [True]


def test_ovhcloud(start):
    lab, cloud = start("ovhcloud")
    assert not cloud.network.find_network("legacy").is_port_security_enabled
    assert refusals_tell_when(lab) == [False]
    assert lab.openstack("colleague").current_project_id == cloud.current_project_id
    assert lab.openstack("colleague").current_user_id != cloud.current_user_id
    with lab.policy("neutron", {"create_network": "!"}), pytest.raises(openstack.exceptions.ForbiddenException):
        cloud.network.create_network(name="refused")
    assert cloud.network.create_network(name="allowed").is_port_security_enabled


def test_infomaniak(start):
    _, cloud = start("infomaniak")
    assert cloud.network.find_network("shared-public").project_id != cloud.current_project_id
    assert cloud.compute.get_limits().absolute.total_cores == 20
    assert cloud.network.get_quota(cloud.current_project_id).ports == 20


def test_scs(start):
    lab, cloud = start("scs")
    disks = [flavor.disk for flavor in cloud.compute.flavors()]
    assert (len(disks), disks.count(0)) == (15, 13)
    assert cloud.network.find_network("public").is_shared
    assert [zone.name for zone in cloud.block_storage.availability_zones()] == ["nova"]
    cloud.block_storage.wait_for_status(cloud.block_storage.create_volume(size=1), "available", wait=120)
    assert_octavia_wants_its_role(lab)


def test_jetstream2(start):
    _, cloud = start("jetstream2")
    with pytest.raises(openstack.exceptions.ConflictException, match="Quota exceeded"):
        cloud.network.create_router(name="second")
    used = cloud.identity.get_application_credential(cloud.current_user_id, cloud.auth["application_credential_id"])
    assert used.expires_at


def test_pouta(start):
    _, cloud = start("pouta")
    limits = cloud.compute.get_limits().absolute
    assert (limits.instances, limits.total_cores, limits.total_ram) == (8, 8, 32768)
    assert cloud.network.get_quota(cloud.current_project_id).floating_ips == 2


def test_selectel(start):
    _, cloud = start("selectel")
    assert not cloud.network.create_network(name="usual").is_port_security_enabled
    assert cloud.network.create_network(name="asked", is_port_security_enabled=True).is_port_security_enabled
    assert_a_resize_confirms_itself(cloud, boot(cloud))
