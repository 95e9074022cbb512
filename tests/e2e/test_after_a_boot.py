"""Nodes that look better after a boot than they are. The tests share one cluster."""

import pytest

from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.stack import TIMEOUTS, Stack

CLOUD = False
pytestmark = pytest.mark.thorough
FIRST, SECOND, THIRD = (f"woken-controlplane-{number}" for number in (1, 2, 3))


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("woken", 3, 0) | {"workers": {}}
    rack(lab, machines_of(spec))
    made = Stack(lab, tmp_path_factory.mktemp("woken"), {"woken": spec}, env={"TALOSTACK_BACKUP_PASSPHRASE": "a word"})
    made.up()
    made.save_credentials()
    return made


def test_a_roll_stops_at_a_ready_node_whose_network_pods_crash(lab, stack):
    reboot = {"configPatches": [{"machine": {"env": {"NEEDS": "a reboot"}}}]}
    stack.spec["nodeOverrides"] = {FIRST: reboot, SECOND: reboot}
    lab.fault(FIRST, "network-pods-crash")
    for deadline, rebooted in (("60s", [FIRST]), ("10s", [])):
        stack.spec["timeouts"]["node"] = deadline
        assert "kube-system/kube-flannel, kube-system/kube-proxy" in stack.up(ok=False)
        assert stack.who("down") == rebooted
    assert "Ready,SchedulingDisabled" in stack.kubectl("get", "node", FIRST).split()

    lab.fault(FIRST, "clear")
    stack.spec["timeouts"] = dict(TIMEOUTS)
    stack.up()
    assert stack.who("down") == [SECOND]
    assert stack.ready_nodes() == [FIRST, SECOND, THIRD]
    assert "talostack.io/awaited" not in str(stack.nodes())


def test_a_survivor_that_started_without_quorum_is_backed_up_and_restored(lab, stack):
    stack.kubectl("create", "configmap", "latest", "--from-literal=word=unmistakable")
    for name in (THIRD, SECOND, FIRST):
        lab.fault(name, "power-off")
    lab.fault(FIRST, "power-on")
    eventually(lambda: "Running" in stack.talosctl(FIRST, "service", "etcd"))
    taken = stack.run("talostack", "backup", "--to", "backups", timeout=100)
    assert "copying its database" in taken.stderr

    rack(lab, {name: machines_of(stack.spec)[name] for name in (SECOND, THIRD)})
    for name in (SECOND, THIRD):
        stack.spec["nodeOverrides"][name] = {"generation": 1}
    stack.run("talostack", "restore", taken.stdout.strip(), "--yes")
    assert stack.kubectl("get", "configmap", "latest", "-o", "jsonpath={.data.word}") == "unmistakable"
