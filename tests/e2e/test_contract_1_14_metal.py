"""Contract 1.14 on bare metal, where a disk is chosen by an expression and a worker's config does not name the CNI."""

import json

import pytest

from lab.hardware import GIB, Drive
from support.rack import machines_of, rack
from support.stack import TIMEOUTS, Stack, secret

CLOUD = False
pytestmark = pytest.mark.thorough
DISKS = [
    Drive("sda", 500 * GIB, "Small", "S1", transport="sata"),
    Drive("sdb", 4000 * GIB, "Big", "B1", transport="sata"),
]
COMMON = {"talos": {"version": "v1.14.1", "configContract": "v1.14"}, "timeouts": dict(TIMEOUTS)}


def test_a_worker_pool_joins_a_cluster_without_a_cni_and_each_machine_installs_on_its_disk(lab, tmp_path):
    by_selector = {"address": "192.0.2.11", "installDiskSelector": {"size": ">= 1TB", "model": "B*"}}
    by_link = {"address": "192.0.2.21", "installDisk": "/dev/disk/by-id/ata-Big_B1"}
    spec = COMMON | {
        "kubernetes": {"version": "1.34.3", "cni": "none", "scheduleOnControlPlanes": True},
        "controlPlane": {"vip": {"address": "192.0.2.10"}, "machines": {"iron-a": by_selector}},
        "issueJoinToken": True,
    }
    guests = COMMON | {"kubernetes": {"version": "1.34.3"}, "machines": {"iron-b": by_link}}
    rack(lab, machines_of(spec) | machines_of(guests), "v1.14.1", disks=DISKS)
    stack = Stack(lab, tmp_path / "cluster", {"iron": spec})
    stack.up()
    pool = Stack(lab, tmp_path / "pool", {"guests": guests | {"joinToken": secret(stack.outputs()["joinToken"])}})
    pool.up()

    stack.save_credentials()
    nodes = stack.nodes()
    assert (sorted(nodes), stack.ready_nodes()) == (["iron-a", "iron-b"], [])
    assert "node-role.kubernetes.io/control-plane" not in str(nodes["iron-a"]["spec"].get("taints"))
    for address in (by_selector["address"], by_link["address"]):
        found = stack.run("talosctl", "--talosconfig=talosconfig", "-n", address, "get", "systemdisk", "-o", "json")
        assert json.loads(found.stdout)["spec"]["devPath"] == "/dev/sdb"
    stack.preview("--expect-no-changes")
    pool.preview("--expect-no-changes")
