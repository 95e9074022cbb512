"""The security groups that the cloud controller puts on the nodes' ports."""

import pytest
import yaml

from support.command import Folder
from support.scenarios import continues
from support.stack import CALLERS, declaration

pytestmark = pytest.mark.thorough
WORKER = "shop-general-1"


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    shop = Folder(lab, tmp_path_factory.mktemp("shop"))
    (shop.path / "cluster.yaml").write_text(yaml.safe_dump(declaration(1, 1) | {"name": "shop"}))
    (shop.path / "secrets.yaml").write_text("state: {passphrase: a passphrase for the shop}")
    shop.run("converge")
    return shop


def serve(lab, service):
    """As the controller does."""
    neutron = lab.openstack().network
    words = f"Security Group for default/{service} Service LoadBalancer in cluster shop"
    group, port = neutron.create_security_group(name=f"lb-sg-{service}", description=words), neutron.find_port(WORKER)
    neutron.update_port(port, security_group_ids=[*port.security_group_ids, group.id])
    return group.id


def groups(lab):
    neutron = lab.openstack().network
    return {neutron.get_security_group(each).name for each in neutron.find_port(WORKER).security_group_ids}


def test_they_outlive_a_refresh_and_a_rebuild(lab, shop):
    serve(lab, "web")
    before = lab.openstack().compute.find_server(WORKER).id
    with shop.editing() as spec:
        spec["nodeOverrides"] = {WORKER: {"generation": 1}}
    shop.run("converge", "--yes")
    assert lab.openstack().compute.find_server(WORKER).id != before
    assert groups(lab) == {"shop-nodes", "lb-sg-web"}


@continues(test_they_outlive_a_refresh_and_a_rebuild)
def test_they_outlive_a_change_of_the_ports_own_groups(lab, shop):
    with shop.editing() as spec:
        spec["openstack"]["allow"]["ingress"] = [CALLERS]
    shop.run("converge", "--yes")
    assert groups(lab) == {"shop-nodes", "shop-ingress", "lb-sg-web"}


@continues(test_they_outlive_a_change_of_the_ports_own_groups)
def test_a_sweep_of_the_load_balancers_takes_them_too(lab, shop):
    group = serve(lab, "mail")
    shop.run("sweep", "--load-balancers", "--yes")
    assert lab.openstack().network.find_security_group(group) is None
    assert groups(lab) == {"shop-nodes", "shop-ingress"}


def test_they_go_with_a_destroy(lab, shop):
    group = serve(lab, "chat")
    shop.run("destroy", "--yes")
    assert lab.openstack().network.find_security_group(group) is None
