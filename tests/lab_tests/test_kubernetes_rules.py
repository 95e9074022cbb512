"""What the simulated kubelet and Talos write on a Node, and which pods a drain would evict."""

import pytest
import yaml

from lab.hardware import BootImage
from lab.kubernetes.node_rules import registration, with_talos_settings
from lab.kubernetes.pod_rules import MIRROR, is_evictable
from lab.talos.config import CONTROL_PLANE, Json, MachineConfig


def config(cluster: Json | None = None, **machine: object) -> MachineConfig:
    return MachineConfig.parse(yaml.safe_dump({"machine": {"type": "worker", **machine}, "cluster": cluster}))


def settle(node: Json, desired: MachineConfig, *, cordon: bool = False) -> Json:
    return with_talos_settings(node, desired, BootImage("v1.12.6", schematic=None), cordon=cordon)


def node(spec: Json | None = None, **labels: str) -> Json:
    return {"metadata": {"name": "a", "labels": labels}, "spec": spec or {}}


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        (config(nodeTaints={"late": "NoSchedule"}), []),
        (config(type="controlplane"), [CONTROL_PLANE]),
        (config({"allowSchedulingOnControlPlanes": True}, type="controlplane"), []),
        (config(kubelet={"extraArgs": {"register-with-taints": "gpu=yes:NoSchedule"}}), ["gpu"]),
    ],
)
def test_the_taints_that_a_kubelet_registers_with(given: MachineConfig, keys: list[str]) -> None:
    registered = registration(given, "a", BootImage("v1.12.6", schematic=None))
    assert [taint["key"] for taint in registered["spec"]["taints"]] == keys


def test_talos_changes_and_removes_only_the_labels_that_it_owns() -> None:
    first = settle(node(theirs="kept"), config(nodeLabels={"theirs": "lost", "ours": "1"}))
    assert first["metadata"]["labels"] == {"theirs": "kept", "ours": "1"}
    assert settle(first, config(nodeLabels={"ours": 2}))["metadata"]["labels"] == {
        "theirs": "kept",
        "ours": "2",
    }
    assert settle(first, config()) == node(theirs="kept")


def test_talos_changes_and_removes_only_the_taints_that_it_owns() -> None:
    theirs = {"key": "theirs", "effect": "NoExecute"}
    desired = config(nodeTaints={"ours": "yes:NoSchedule"})
    tainted = settle(node({"taints": [theirs]}), desired)
    assert tainted["spec"]["taints"] == [theirs, {"key": "ours", "value": "yes", "effect": "NoSchedule"}]
    assert settle(tainted, desired) == tainted
    assert settle(tainted, config())["spec"]["taints"] == [theirs]


def test_talos_lifts_only_its_own_cordon() -> None:
    own = settle(node(), config(), cordon=True)
    assert own["spec"]["unschedulable"]
    assert settle(own, config()) == node()
    operators = node({"unschedulable": True})
    assert settle(settle(operators, config(), cordon=True), config()) == operators


@pytest.mark.parametrize(
    ("pod", "evictable"),
    [
        ({"metadata": {}}, True),
        ({"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "controller": True}]}}, True),
        ({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}}, False),
        ({"metadata": {"annotations": {MIRROR: "1"}}}, False),
        ({"metadata": {}, "status": {"phase": "Succeeded"}}, False),
    ],
)
def test_which_pods_a_drain_would_evict(pod: Json, evictable: bool) -> None:
    assert is_evictable(pod) == evictable
