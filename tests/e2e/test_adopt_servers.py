"""A cluster on OpenStack is released, and adopted again through a floating IP."""

import json

import pytest
import yaml

from support.command import Folder
from support.scenarios import continues
from support.stack import declaration

pytestmark = pytest.mark.thorough
NODES = ["cloudy-controlplane-1", "cloudy-general-1"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")


def servers(lab):
    return {server.name: server.id for server in lab.openstack().compute.servers()}


def who(lab, kind):
    return sorted(entry["node"] for entry in lab.journal() if entry["event"] == kind)


def test_a_released_cluster_keeps_its_servers_and_lists_them(lab, root):
    folder = Folder(lab, root / "first")
    folder.run("init", "cloudy")
    (folder.path / "cluster.yaml").write_text(yaml.safe_dump({"name": "cloudy"} | declaration(1, 1, "v1.11.6")))
    folder.run("converge")
    before = servers(lab)
    folder.run("release", root / "released", "--yes")
    listed = json.loads((root / "released/resources.json").read_text())
    assert {each["id"] for each in listed if each["type"].endswith(":Instance")} == set(before.values())
    assert servers(lab) == before
    assert who(lab, "boot") == NODES


@continues(test_a_released_cluster_keeps_its_servers_and_lists_them)
def test_its_servers_are_adopted_as_machines_and_upgraded(lab, root):
    folder, before = Folder(lab, root / "second"), servers(lab)
    said = folder.run("adopt", root / "released/talosconfig")
    assert "on openstack stay with the tool that created them" in said.stderr
    assert "fromTalostack" not in said.stderr
    assert all(f"{name}: no differences" in said.stdout for name in NODES)
    with folder.editing() as spec:
        assert spec["adoption"]["talosEndpoints"]
        spec["adoption"]["locked"], spec["talos"]["version"] = False, "v1.12.6"
    assert "this update only adopts the nodes" in folder.run("converge", status=1).stdout
    assert who(lab, "boot") == NODES
    folder.run("converge")
    assert who(lab, "boot") == sorted(NODES * 2)
    assert folder.run("plan").stdout == "cluster: unchanged\n"
    assert (servers(lab), who(lab, "bootstrap")) == (before, NODES[:1])
