"""Adopting nodes that run Talos 1.13 or 1.14 with a config of contract 1.12, as upgraded clusters do."""

import pytest
import yaml

from lab import addresses
from support.command import Folder
from support.hand_built import HandBuilt, eventually
from talostack.machineconfig.boot import Schematic

CLOUD = False
pytestmark = pytest.mark.thorough
STOCK = "ghcr.io/siderolabs/installer"


def adopted(lab, folder, name, address, installer):
    """Builds a cluster of one node by hand, and adopts it. The node is not rebooted for that."""
    (folder / "old").mkdir()
    old = HandBuilt(lab, folder / "old", address, talos="v1.12.6", kubernetes="1.34.3")
    old.add(name, address, "controlplane", {"machine": {"install": {"image": installer}}})
    old.bootstrap(name)
    eventually(old.ready_nodes)
    boots, prod = old.events(name, "boot"), Folder(lab, folder / "prod")
    said = prod.run("adopt", old.folder / "talosconfig", "--endpoint", address)
    assert f"{name}: no differences" in said.stdout + said.stderr
    with prod.editing() as spec:
        assert (spec["talos"]["version"], spec["talos"]["configContract"]) == (installer.rpartition(":")[2], "v1.12")
        spec["adoption"]["locked"] = False
    prod.run("converge")
    assert prod.run("plan").stdout == "cluster: unchanged\n"
    assert old.events(name, "boot") == boots
    return old, prod


def test_a_cluster_on_1_13_is_adopted_and_moves_to_1_14_once_it_drops_the_stock_installer(lab, tmp_path):
    old, prod = adopted(lab, tmp_path, "thirteen", "192.0.2.13", f"{STOCK}:v1.13.9")
    with prod.editing() as spec:
        spec["talos"]["version"] = "v1.14.1"
    assert "only the Image Factory publishes installers" in " ".join(prod.run("plan", status=2).stderr.split())
    with prod.editing() as spec:
        for section in (spec["talos"], spec["controlPlane"]):
            section.pop("installer", None)
    prod.run("converge")
    assert [entry["version"] for entry in old.events("thirteen", "upgrade")] == ["v1.14.1"]
    assert prod.run("plan").stdout == "cluster: unchanged\n"


def test_a_cluster_on_1_14_is_adopted(lab, tmp_path):
    installer = f"{addresses.FACTORY}/metal-installer/{Schematic().id}:v1.14.1"
    _, prod = adopted(lab, tmp_path, "fourteen", "192.0.2.14", installer)
    assert "installer" not in yaml.safe_load((prod.path / "cluster.yaml").read_text())["controlPlane"]
