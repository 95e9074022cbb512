"""A sweep or a destroy on a cloud that hides its load balancers, keeps deleted servers, or ends a token."""

from types import SimpleNamespace

import pytest

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import sweep
from talostack.sources.openstack.rules.foreign import foreign_resources
from talostack.sources.openstack.rules.ownership import BALANCER_KINDS, CloudResource, Kind
from talostack.sources.openstack.steps import removal
from unit.sources.test_ownership import ID, OURS, Project, ids

COMPONENT = SimpleNamespace(urn="urn:pulumi:dev::infra::type::prod")


class FakeCloud(Cloud):
    def __init__(self, token="first"):
        super().__init__(token, "p", dict.fromkeys(("compute", "load-balancer"), ""), None)
        self.project, self.octavia, self.accepted = Project(), 403, "first"
        self.kept, self.may_force = {}, True

    def owned(self, kind):
        return super().owned(kind) if kind in BALANCER_KINDS else self.project.things[kind]

    def _request(self, service, method, path, body):
        if self.token != self.accepted:
            raise HttpError("401", 401)
        if service == "load-balancer":
            raise HttpError(f"Octavia answers {self.octavia}", self.octavia)
        listed = [{"id": key, "name": key, "tags": OURS, "flavor": {}, "status": self.kept[key]} for key in self.kept]
        if path.startswith("/servers/detail"):
            return {"servers": listed}
        server = path.split("/")[2]
        if method == "DELETE":
            self.kept[server] = "SOFT_DELETED"
        elif body == {"forceDelete": None}:
            if not self.may_force:
                raise HttpError("Nova answers 403", 403)
            del self.kept[server]
        return next(({"server": each} for each in listed if each["id"] == server), None)


@pytest.fixture
def cloud():
    return FakeCloud()


@pytest.fixture
def said():
    return []


@pytest.fixture
def inventory_of(monkeypatch, cloud, said):
    logins = iter([cloud, FakeCloud("second")])
    monkeypatch.setattr(sweep.cloud, "sign_in", lambda *_: SimpleNamespace(client=next(logins)))

    def inventory_of(child="Instance"):
        deployed = SimpleNamespace(
            is_half_recovered=False,
            snapshot=SimpleNamespace(pending=()),
            children=[SimpleNamespace(type=f"openstack:a/b:{child}")],
            step=lambda _: True,
            cluster_name="prod",
            component=COMPONENT,
            identity=SimpleNamespace(cluster_id=ID),
        )
        return sweep.CloudInventory.of(SimpleNamespace(log=said.append), deployed)

    return inventory_of


def test_a_project_without_a_load_balancers_port_does_not_need_octavia(cloud, inventory_of, said):
    cloud.project.port("stray", "10.0.0.6", tags=OURS)
    cloud.project.port("unrelated", "10.5.0.2", "other")
    inventory = inventory_of()
    inventory.require_balancers()
    assert (ids(inventory.own.lost(cloud.project.saved, ())), foreign_resources(inventory.own).refusal("ask")) == (
        ["stray"],
        None,
    )
    assert said == []


@pytest.mark.parametrize(("subnet", "in_the_way"), [("subnet", ["vip"]), ("other", [])])
def test_a_hidden_load_balancer_is_a_warning_and_blocks_only_from_our_subnet(
    cloud, inventory_of, said, subnet, in_the_way
):
    cloud.project.balancer("theirs", subnet=subnet)
    inventory = inventory_of()
    assert ids(foreign_resources(inventory.own).unknown) == in_the_way
    assert ["load-balancer_member" in each for each in said] == [True]
    with pytest.raises(TalostackError, match="cannot be removed: Octavia answers 403"):
        inventory.require_balancers()


@pytest.mark.parametrize(("child", "status"), [("LoadBalancer", 403), ("Instance", 503)])
def test_only_a_refusal_is_forgiven_and_only_if_the_cluster_has_no_load_balancer(cloud, inventory_of, child, status):
    cloud.octavia = status
    with pytest.raises(HttpError, match="Octavia"):
        inventory_of(child).own.lost((), ())


def test_a_removal_does_not_leave_a_server_soft_deleted(cloud):
    cloud.kept = {"a": "ACTIVE"}
    removal.remove(cloud, [CloudResource(Kind.SERVER, "a", {"id": "a"})], print)
    assert cloud.kept == {}


def test_a_destroy_first_ends_the_soft_deleted_servers_and_outlasts_the_token(cloud, inventory_of, said):
    inventory = inventory_of()
    cloud.kept, cloud.accepted = {"deleted": "SOFT_DELETED", "restored": "ACTIVE"}, "second"
    removal.remove_before_destroy(inventory.api, inventory.own, [], said.append)
    assert (list(cloud.kept), said) == (["restored"], [])


def test_a_cloud_may_insist_on_keeping_a_deleted_server(cloud, said):
    cloud.kept, cloud.may_force = {"deleted": "SOFT_DELETED"}, False
    removal.remove_before_destroy(cloud, cloud.project.own, [], said.append)
    assert ["Wait until the cloud reclaims it" in each for each in said] == [True]
