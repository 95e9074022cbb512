"""Which project a state is pinned to, and which logins it admits."""

import json

import pytest

from releases import RELEASES
from talostack import codec
from talostack.sources.openstack.rules import project
from talostack.sources.openstack.rules.project import CloudProject, SavedProject
from talostack.sources.openstack.stored import DestroyTask

HOME = CloudProject("a", "north")
SERVER = ("prod-a-server", "openstack:compute/instance:Instance", {"tags": ["talostack:cluster=prod"]})
NODE = ("prod-a", "command:local:Command", {"delete": "leave"})
CHECK = (
    "prod-destroy-check",
    "command:local:Command",
    {"stdin": codec.encode(DestroyTask("prod", "id", "a", "north"))},
)


def port(name, owner, cluster="prod"):
    outputs = {"tags": [f"talostack:cluster={cluster}"], "tenantId": owner, "region": "north"}
    return (f"{name}-port", "openstack:networking/port:Port", outputs)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_releases_state_is_pinned_by_its_own_resources(release):
    resources = json.loads((release / "openstack.json").read_text())["state"]["deployment"]["resources"]
    # The steps' stdin is encrypted there.
    children = [(e["urn"].rpartition("::")[2], e["type"], e.get("outputs", {})) for e in resources if "id" in e]
    found = project.saved_project_in("kept", (each for each in children if each[1].startswith("openstack:")))
    assert found == SavedProject(CloudProject("ID-OF-THE-PROJECT", "RegionOne"), is_fixed=True)


def test_neither_a_port_that_an_administrator_added_nor_another_clusters_moves_the_pin():
    others = [port(f"test-{n}", "b", cluster="test") for n in range(3)]
    children = [port("prod-c", "admin"), *others, port("prod-a", "a"), port("prod-b", "a"), SERVER]
    assert project.saved_project_in("prod", children) == SavedProject(HOME, is_fixed=True)


def test_the_pin_outlives_a_refresh_that_dropped_every_cloud_resource():
    record = ("prod-cloud-project", "pulumi:index:Stash", {"input": {"id": "a", "region": "north", "name": "shop"}})
    assert project.saved_project_in("prod", [record]) == SavedProject(CloudProject("a", "north", "shop"), is_fixed=True)
    assert project.saved_project_in("prod", [CHECK, NODE]) == SavedProject(HOME, is_fixed=True)


def test_a_stack_without_a_machine_is_not_fixed():
    assert project.saved_project_in("prod", [port("prod-a", "a"), CHECK]) == SavedProject(HOME, is_fixed=False)
    assert project.saved_project_in("prod", [CHECK]) is None


@pytest.mark.parametrize(
    ("login", "words"),
    [
        (
            CloudProject("b", "north", "other"),
            "project a in north, and the cloud credential is for the project other (b)",
        ),
        (CloudProject("a", "south"), "is for the project a in south"),
        (CloudProject(""), "is for no project"),
    ],
)
def test_a_refusal_names_both(login, words):
    assert words in project.refusal("prod", HOME, login)[0]


def test_a_renamed_project_passes_and_so_does_a_state_that_has_no_region():
    assert project.refusal("prod", CloudProject("a", "north", "old"), CloudProject("a", "north", "new")) is None
    assert project.refusal("prod", CloudProject("a"), HOME) is None


def test_a_login_without_a_region_is_in_the_catalogs_first():
    catalog = [{"type": "compute", "endpoints": [{"region": "south"}, {"region": "north"}]}]
    assert not HOME.admits(project.of_login({"projectId": "a", "region": "", "serviceCatalogs": catalog}))
    assert HOME.admits(project.of_login({"projectId": "a", "region": "north", "serviceCatalogs": catalog}))
