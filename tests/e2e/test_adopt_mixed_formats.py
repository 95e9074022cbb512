"""A cluster of contract 1.13 is adopted, upgraded to 1.14, partly moved to documents by hand, and adopted again."""

import pytest
import yaml

from support.adopted import assert_adopted_untouched, configs
from support.command import Folder
from support.hand_built import HandBuilt, document, eventually
from support.scenarios import continues
from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import with_value

CLOUD = False
pytestmark = pytest.mark.thorough
CP, WORKER = "mix-cp1", "mix-w1"


@pytest.fixture(scope="module")
def old(lab, tmp_path_factory):
    cluster = HandBuilt(lab, tmp_path_factory.mktemp("old"), "192.0.2.11", talos="v1.13.9", kubernetes="1.34.3")
    cluster.add(CP, "192.0.2.11", "controlplane")
    cluster.add(WORKER, "192.0.2.21", "worker", document("KubeSpanConfig", enabled=False))
    cluster.bootstrap(CP)
    eventually(lambda: cluster.ready_nodes() == {CP, WORKER})
    return cluster


@pytest.fixture(scope="module")
def first(lab, old, tmp_path_factory):
    return adopted(lab, old, tmp_path_factory.mktemp("first"))


def adopted(lab, old, path):
    folder = Folder(lab, path)
    folder.run("adopt", old.folder / "talosconfig", "--endpoint", "192.0.2.11")
    return folder


def declared(folder):
    return yaml.safe_load((folder.path / "cluster.yaml").read_text())


def move(old, node, paths, *documents):
    """Replaces sections of the node's main document with documents."""
    main, *others = configs(old)[node].documents
    for path in paths:
        main = with_value(main, tuple(path.split(".")), None)
    (old.folder / "moved.yaml").write_text(MachineConfig([main, *others, *documents]).dump())
    old.talosctl(node, "apply-config", "-f", "moved.yaml", "--mode=no-reboot")


def test_a_cluster_of_contract_1_13_is_adopted_with_no_change(lab, old, first):
    assert declared(first)["talos"]["configContract"] == "v1.13"
    assert_adopted_untouched(lab, old, first)


@continues(test_a_cluster_of_contract_1_13_is_adopted_with_no_change)
def test_it_is_upgraded_to_1_14_and_released(old, first, tmp_path):
    with first.editing() as spec:
        spec["talos"]["version"] = "v1.14.1"
        del spec["controlPlane"]["installer"], spec["workers"]["general"]["installer"]
    first.run("converge")
    assert {node["status"]["nodeInfo"]["osImage"] for node in old.get("nodes")["items"]} == {"Talos (v1.14.1)"}
    first.run("release", tmp_path / "released", "--yes")


@continues(test_it_is_upgraded_to_1_14_and_released)
def test_sections_that_were_moved_by_hand_stay_where_they_are(lab, old, tmp_path):
    control_plane, worker = configs(old).values()
    cluster = document("KubeClusterConfig", clusterName=control_plane.cluster_name, endpoint=control_plane.endpoint)
    move(old, CP, ["cluster.clusterName", "cluster.controlPlane"], cluster)
    kubelet = document("KubeletConfig", image=worker.images["kubelet"], config={"maxPods": 200})
    node = document("KubeNodeConfig", labels=worker.get("machine.nodeLabels") | {"rack": "a"})
    move(old, WORKER, ["machine.kubelet", "machine.nodeLabels"], kubelet, node)
    eventually(lambda: old.get("node", WORKER)["metadata"]["labels"].get("rack"))

    again = adopted(lab, old, tmp_path)
    assert declared(again)["controlPlane"]["otherFormat"] == ["KubeClusterConfig"]
    assert declared(again)["workers"]["general"]["otherFormat"] == ["KubeNodeConfig", "KubeletConfig"]
    assert_adopted_untouched(lab, old, again)

    with again.editing() as spec:
        spec["kubernetes"]["imageMaxAge"] = "24h"
    again.run("converge")
    control_plane, worker = configs(old).values()
    assert control_plane.documents[0]["machine"]["kubelet"]["extraConfig"] == {"imageMaximumGCAge": "86400s"}
    assert worker.of_kind("KubeletConfig")[0]["config"] == {"maxPods": "200", "imageMaximumGCAge": "86400s"}
    assert again.run("plan").stdout == "cluster: unchanged\n"
