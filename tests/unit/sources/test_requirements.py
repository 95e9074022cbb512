"""What a cloud that lacks something is refused."""

import json
import os
import ssl

import pytest

from support import small_cloud
from talostack.clients.http import HttpError
from talostack.project import settings
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.resources import lookups
from talostack.sources.openstack.rules import quota, requirements, servers
from talostack.sources.openstack.rules.offer import EXTENSIONS, PAIRS, PORT_SECURITY, ROUTERS, TAGS
from talostack.spec.nodes import declared_nodes
from talostack.spec.problems import Invalid, format_path
from unit.declarations import declare

TYPED = "controlPlane: {bootVolume: {sizeGb: 20, type: ssd}}"
BALANCED = "openstack: {api: {loadBalancer: {provider: amphora}}}"
INSIDE = "openstack: {externalNetwork: null, network: {name: campus}}"


def fields(problems):
    return [format_path(each.path) + "?" * each.warning for each in problems]


@pytest.fixture(autouse=True)
def _no_credential(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in (*settings.openstack_variables(os.environ), lookups.KEYSTONE_REGION):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("version", "change", "refused"),
    [
        ("", {}, ["openstack"]),
        ("2.9", {}, ["openstack"]),
        ("2.51", {}, ["openstack"]),
        ("2.52", {}, []),
        ("2.66", TYPED, ["controlPlane.bootVolume.type"]),
        ("2.67", TYPED, []),
        ("2.100", TYPED, []),
    ],
)
def test_nova_must_take_tags_and_volume_types(version, change, refused):
    assert fields(requirements.of_nova(declare(change).spec, version)) == refused


@pytest.mark.parametrize(("disk", "change", "gigabytes"), [(0, {}, 40), (9, {}, 40), (10, {}, 0), (0, TYPED, 20)])
def test_a_flavor_without_a_disk_takes_a_volume_of_the_quota(disk, change, gigabytes):
    (node,) = declared_nodes(declare(change).spec)
    assert quota.server_needs(node, servers.Flavor("f", 2, 4096, disk))["GiB of volumes"] == gigabytes


def test_an_old_nova_tells_its_version_in_its_refusal(web):
    nova = Cloud("token", "p1", {"compute": f"{web.url}/v2.1/p1/"}, ssl.create_default_context())
    message = "Version 2.47 is not supported by the API. Minimum is 2.1 and maximum is 2.42."
    web.pages["/v2.1/"] = (406, {}, json.dumps({"computeFault": {"message": message}}).encode())
    assert nova.nova_version() == "2.42"
    web.pages["/v2.1/"] = b'{"version": {"version": "newest"}}'
    with pytest.raises(HttpError, match="Nova's answer"):
        nova.nova_version()


@pytest.mark.parametrize(
    ("lacking", "change", "refused"),
    [
        (PORT_SECURITY, {}, []),
        (TAGS, {}, ["openstack"]),
        (ROUTERS, {}, ["openstack.network"]),
        (ROUTERS, INSIDE, []),
        (PAIRS, "controlPlane: {addressPairs: [10.0.0.240/28]}", ["openstack.api", "controlPlane.addressPairs"]),
        (PAIRS, BALANCED, []),
    ],
)
def test_neutron_must_have_the_extensions_that_are_used(lacking, change, refused):
    assert fields(requirements.of_neutron(declare(change).spec, set(EXTENSIONS) - {lacking})) == refused


def test_another_projects_network_is_a_warning_until_it_has_no_port_security():
    fixed = declare(INSIDE, "openstack: {api: {fixedIp: 10.0.0.9}}").spec
    assert fields(requirements.of_foreign_network(fixed)) == ["openstack.api?", "openstack.api.fixedIp?"]
    assert fields(requirements.of_foreign_network(declare(INSIDE, BALANCED).spec)) == []
    assert fields(requirements.of_unsecured_network(fixed, may_secure=True)) == []
    assert fields(requirements.of_unsecured_network(fixed, may_secure=False)) == ["openstack.network"]


def test_a_federated_login_is_refused_unless_the_provider_would_use_another(monkeypatch, tmp_path):
    entries = {"sso": {"auth_type": "v3oidcpassword"}, "plain": {"auth": {"password": "p"}}}
    (tmp_path / "clouds.yaml").write_text(json.dumps({"clouds": entries}))
    monkeypatch.setenv("OS_AUTH_TYPE", "v3samlpassword")
    with pytest.raises(Invalid, match=r"'sso' in clouds\.yaml is v3oidcpassword"):
        CloudSettings({"cloud": "sso"}).require_known_login()
    with pytest.raises(Invalid, match="OS_AUTH_TYPE is v3samlpassword"):
        CloudSettings().require_known_login()
    CloudSettings({"cloud": "plain"}).require_known_login()
    CloudSettings({"applicationCredentialId": "id"}).require_known_login()
    monkeypatch.setenv("OS_TOKEN", "issued")
    CloudSettings().require_known_login()


def test_keystones_region_is_looked_up_only_with_the_providers_own_login(web, monkeypatch):
    for name, value in small_cloud.serve(web, keystone_region="*").items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Invalid, match="no Keystone in the region 'One'") as refusal:
        lookups.find_keystone_region(CloudSettings({"authUrl": f"{web.url}/other"}))
    assert lookups.KEYSTONE_REGION in refusal.value.fix
    assert web.requests == []
    assert lookups.find_keystone_region(CloudSettings()) == "*"
    with pytest.raises(Invalid, match="no region 'Two'"):
        lookups.find_keystone_region(CloudSettings({"region": "Two"}))
