"""What differs on Talos 1.14 under the default contract, on machines whose etcd and kubelet have partitions."""

import json

import pytest

from support.hand_built import eventually
from support.pod_host import PodHost
from support.rack import in_maintenance_mode, machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack

CLOUD = False
pytestmark = pytest.mark.thorough
CONTROL_PLANE, WORKER = "new-controlplane-1", "new-general-1"


def document(kind, **content):
    return json.dumps({"apiVersion": "v1alpha1", "kind": kind, **content})


def partition(name):
    return document("VolumeConfig", name=name, provisioning={"maxSize": "4GiB"})


def partitions_of(lab, stack, node):
    address = machines_of(stack.spec)[node]["address"]
    return lab.run(["talosctl", "get", "discoveredvolumes", "--insecure", "--nodes", address]).stdout.split()


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("new", 1, 1, "v1.14.0", "1.36.3") | {"backup": {"to": "backups"}}
    spec["talos"]["configPatches"] = [partition("EPHEMERAL"), partition("KUBELET")]
    spec["controlPlane"]["configPatches"] = [partition("ETCD")]
    rack(lab, machines_of(spec), "v1.14.0")
    variables = {"TALOSTACK_BACKUP_PASSPHRASE": "the passphrase of the backups"}
    stack = Stack(lab, tmp_path_factory.mktemp("new"), {"new": spec}, env=variables)
    stack.up()
    stack.save_credentials()
    return stack


def test_talos_and_kubernetes_are_upgraded(stack):
    stack.assert_settled()
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.14.1", "1.37.0"
    stack.up()
    nodes = stack.outputs()["nodes"].values()
    assert {(node["talosVersion"], node["kubernetesVersion"]) for node in nodes} == {("v1.14.1", "1.37.0")}
    assert stack.who("upgrade") == [CONTROL_PLANE, WORKER]
    stack.assert_settled()


def test_a_partition_is_neither_added_to_a_running_node_nor_taken_from_it(stack):
    patches = stack.spec["talos"]["configPatches"]
    stack.spec["talos"]["configPatches"] = [partition("EPHEMERAL"), partition("LOG")]
    refusal = stack.preview(ok=False)
    stack.spec["talos"]["configPatches"] = patches
    assert all(f"whether {name} has a partition" in refusal for name in ("KUBELET", "LOG"))


def test_settings_that_act_at_boot_get_a_reboot_though_the_node_asks_for_none(stack):
    pool = stack.spec["workers"]["general"]
    pool["configPatches"] = [document("SecurityProfileConfig", workloadIsolation=True)]
    stack.up()
    assert stack.events("cordon", "boot") == [(WORKER, "cordon"), (WORKER, "boot")]
    assert "sandboxd" in stack.talosctl(WORKER, "services")


def test_containerd_takes_a_login_without_a_reboot_and_a_config_that_breaks_it_is_undone(stack):
    patches = stack.spec["talos"]["configPatches"]
    patches.append("machine: {registries: {config: {mirror.example: {auth: {username: robot, password: its-word}}}}}")
    stack.up()
    assert stack.events("cri-restart", "down") == [(CONTROL_PLANE, "cri-restart"), (WORKER, "cri-restart")]

    content = 'disabled_plugins = ["io.containerd.grpc.v1.cri"]'
    patches.append(document("CRICustomizationConfig", name="harmful", content=content))
    stack.spec["timeouts"]["reach"] = "20s"
    output = stack.up(ok=False)
    stack.spec["timeouts"] = dict(TIMEOUTS)
    patches.pop()
    assert f"{CONTROL_PLANE} has its previous config again" in output
    assert WORKER not in stack.who("apply")
    stack.up()
    stack.assert_settled()


def test_a_restore_wipes_etcds_partition(lab, stack):
    stack.spec["controlPlane"]["machines"] = machines = numbered("new-controlplane", 3, 11)
    others = sorted(machines)[1:]
    rack(lab, {name: machines[name] for name in others}, "v1.14.1")
    stack.up()
    stack.save_credentials()
    stack.kubectl("create", "configmap", "earlier")
    file = stack.run("talostack", "backup").stdout.strip()
    stack.kubectl("create", "configmap", "later")
    with lab.harmed_on_purpose():
        for name in others:
            wipe = ("reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=ETCD")
            stack.talosctl(name, *wipe, "--endpoints", machines[CONTROL_PLANE]["address"])
        eventually(lambda: all(stack.story(name, "reset", "boot")[-2:] == ["reset", "boot"] for name in others))
    stack.run("talostack", "restore", file, "--yes")
    resets = [entry["wiped"] for entry in lab.journal() if (entry["node"], entry["event"]) == (CONTROL_PLANE, "reset")]
    assert resets == [["EPHEMERAL", "ETCD"]]
    assert {"earlier", "later"} & set(stack.kubectl("get", "configmaps").split()) == {"earlier"}
    assert stack.ready_nodes() == [*machines, WORKER]


@continues(test_a_restore_wipes_etcds_partition)
def test_released_machines_keep_no_data_and_serve_the_next_cluster(lab, stack):
    stack.destroy()
    for name, machine in machines_of(stack.spec).items():
        assert in_maintenance_mode(lab, machine["address"])
        assert {"META", "EPHEMERAL", "ETCD", "KUBELET"} & set(partitions_of(lab, stack, name)) == {"META"}
    stack.spec["controlPlane"]["machines"] = numbered("new-controlplane", 1, 11)
    stack.up()
    stack.save_credentials()
    assert stack.who("bootstrap") == [CONTROL_PLANE]
    assert "earlier" not in stack.kubectl("get", "configmaps")


def test_a_pod_restarts_for_a_setting_that_needs_a_reboot_and_keeps_its_data(lab, tmp_path):
    host = PodHost(lab, tmp_path / "host")
    stack, node = Stack.of_example(lab, tmp_path, "pods", env=host.env), "nested-controlplane-1"
    stack.spec["talos"]["version"], stack.spec["controlPlane"]["count"], stack.spec["workers"] = "v1.14.1", 1, {}
    stack.up()
    stack.save_credentials()
    stack.kubectl("create", "configmap", "kept")
    stack.spec["talos"]["configPatches"] = ["machine: {env: {NEEDS: a-reboot}}"]
    stack.up()
    assert stack.story(node, "down", "reset", "boot") == ["down", "boot"]
    assert stack.live_config(node)["machine"]["env"] == {"NEEDS": "a-reboot"}
    assert "kept" in stack.kubectl("get", "configmaps")
    stack.assert_settled()
