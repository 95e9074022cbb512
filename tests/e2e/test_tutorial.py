"""The tutorial at its full size, as it is written, in the lab or on a real cloud."""

import json
import re

import pytest
import yaml

from support.command import WITHOUT_PULUMI
from support.manual import Reader, snippet
from support.real_cloud import Footprint
from support.scenarios import continues
from unit.declarations import merged

pytestmark = [pytest.mark.anywhere, pytest.mark.thorough]


@pytest.fixture(scope="module")
def reader(lab, tmp_path_factory):
    return Reader(lab, tmp_path_factory.mktemp("tutorial"), WITHOUT_PULUMI)


@pytest.fixture(scope="module")
def tour(lab, reader):
    footprint = Footprint(lab, "tour")
    with footprint.removed_by(["talostack", "destroy", "--yes"], reader.folder / footprint.name, WITHOUT_PULUMI):
        yield footprint


def edit(reader, *changes):
    file = reader.folder / "cluster.yaml"
    spec = yaml.safe_load(file.read_text())
    for change in changes:
        spec = merged(spec, yaml.safe_load(change) if isinstance(change, str) else change)
    file.write_text(yaml.safe_dump(spec))
    return spec


def run(reader, *argv):
    return reader.lab.run(argv, cwd=reader.folder, env=reader.env).stdout


def nodes(reader):
    items = json.loads(run(reader, "kubectl", "get", "nodes", "-o", "json"))["items"]
    return {item["metadata"]["name"]: item["status"]["nodeInfo"] for item in items}


def boots(reader):
    return {name: info["bootID"] for name, info in nodes(reader).items()}


def assert_whole(reader, tour):
    status = json.loads(run(reader, "talostack", "status", "-o", "json"))
    assert {node["name"]: node["phase"] for node in status["nodes"]} == dict.fromkeys(tour.servers(), "ready")
    control_planes = sorted(name for name in tour.servers() if "-controlplane-" in name)
    assert [member["name"] for member in status["etcd"] if member["healthy"]] == control_planes
    run(reader, "kubectl", "wait", "--for=condition=Available", "deployment/web", "--timeout=5m")


def test_the_cluster_is_built_and_a_second_plan_is_empty(lab, reader, tour):
    reader.follow("tutorial.md#declare-it", {"mycloud": '"${OS_CLOUD-}"', "tour": tour.name})
    spec = edit(reader, snippet("tutorial.md#declare-it", instead={"tour": tour.name}), dict(lab.inputs))
    reader.follow("tutorial.md#build-it")
    tour.resources()
    assert len(tour.servers()) == spec["controlPlane"]["count"] + spec["workers"]["general"]["count"]
    assert len(re.findall(r" Ready ", reader.follow("tutorial.md#use-it"))) == len(tour.servers())
    assert "cluster: unchanged" in run(reader, "talostack", "plan")


@continues(test_the_cluster_is_built_and_a_second_plan_is_empty)
def test_the_patch_is_shown_and_reboots_nothing(reader):
    before = boots(reader)
    edit(reader, snippet("tutorial.md#change-it"))
    assert snippet("tutorial.md#change-it", "text") in reader.follow("tutorial.md#change-it")
    assert boots(reader) == before


@continues(test_the_cluster_is_built_and_a_second_plan_is_empty)
def test_the_upgrade_reboots_every_node_on_its_own_server(reader, tour):
    before, servers = boots(reader), tour.servers()
    spec = edit(reader, snippet("tutorial.md#upgrade-it"))
    reader.follow("tutorial.md#upgrade-it")
    for name, info in nodes(reader).items():
        assert info["bootID"] != before[name]
        assert spec["talos"]["version"] in info["osImage"]
        assert info["kubeletVersion"] == f"v{spec['kubernetes']['version']}"
    assert tour.servers() == servers
    assert_whole(reader, tour)


@continues(test_the_cluster_is_built_and_a_second_plan_is_empty)
def test_a_worker_leaves_once_that_is_confirmed(reader, tour):
    edit(reader, snippet("tutorial.md#shrink-it"))
    output = reader.follow("tutorial.md#shrink-it", answers=["y"])
    assert f"remove the node {tour.name}-general-2" in output
    assert f"{tour.name}-general-2" not in {*tour.servers(), *nodes(reader)}


@continues(test_the_cluster_is_built_and_a_second_plan_is_empty)
def test_a_rebuilt_control_plane_votes_again_and_no_other_node_is_touched(reader, tour):
    node, before, servers = f"{tour.name}-controlplane-1", boots(reader), tour.servers()
    if f"{tour.name}-controlplane-3" not in servers:
        pytest.skip("it takes three control planes")
    edit(reader, {"nodeOverrides": {node: {"generation": 1}}})
    run(reader, "talostack", "converge", "--yes")
    assert [name for name, server in tour.servers().items() if server != servers[name]] == [node]
    assert [name for name, boot in boots(reader).items() if boot != before[name]] == [node]
    assert_whole(reader, tour)


@continues(test_the_upgrade_reboots_every_node_on_its_own_server)
def test_only_the_images_stay(reader, tour):
    listed = reader.follow("tutorial.md#remove-it", answers=["y"])
    assert tour.resources() == []
    kinds = {file.name.split("-")[-2] for file in (reader.folder / ".talostack-backups").glob("*.age")}
    assert kinds == {"update", "destroy"}
    assert f"talos-{edit(reader)['talos']['version']}-" in listed
