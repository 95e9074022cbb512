"""Registries that are slow, blocked or wrongly named. All tests but the first share a cluster."""

import json

import pytest

from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, numbered, rack
from support.stack import TIMEOUTS, Stack

CLOUD = False
pytestmark = pytest.mark.thorough
CONTROL_PLANES, WORKER = [f"pull-controlplane-{n}" for n in (1, 2, 3)], "pull-general-1"
SLIM = "ghcr.io/own/kubelet:v{}-slim"


def only_from(mirror):
    return {"mirrors": [f"https://{mirror}"], "skipFallback": True}


def has_given_up(lab, node, service):
    [console] = lab.state.run.glob(f"nodes/{node}-*/console.log")
    states = [line for line in console.read_text().splitlines() if f"service[{service}]" in line]
    return bool(states) and "(Failed)" in states[-1]


def kubelets(stack):
    return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in stack.nodes().items()}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("pull", 3, 1, kubernetes="1.34.1")
    spec["workers"]["general"]["configPatches"] = [{"machine": {"kubelet": {"image": SLIM.format("1.34.1")}}}]
    rack(lab, machines_of(spec))
    return Stack(lab, tmp_path_factory.mktemp("pull"), {"pull": spec}, env={"TALOSTACK_BACKUP_PASSPHRASE": "throwaway"})


def test_a_pull_that_outlasts_the_short_deadline_is_waited_for(lab, tmp_path):
    spec = metal_declaration("slow") | {"workers": {}}
    spec["controlPlane"] = {"vip": {"address": "192.0.2.40"}, "machines": numbered("slow-controlplane", 1, 41)}
    spec["timeouts"]["reach"] = "20s"
    rack(lab, machines_of(spec))
    lab.fault("slow-*", "images-slow")
    assert "the kubelet service of slow-controlplane-1 does not run" in Stack(lab, tmp_path, {"slow": spec}).up()


def test_a_first_run_is_repeated_after_the_nodes_have_given_up_on_wrong_mirrors(lab, stack):
    registries = {name: only_from("typo.example") for name in ("ghcr.io", "registry.k8s.io")}
    stack.spec["talos"]["registries"], stack.spec["timeouts"]["node"] = registries, "40s"
    lab.fault("pull-*", "gives-up-early")
    first = stack.up(ok=False)
    eventually(lambda: all(has_given_up(lab, name, "etcd") for name in CONTROL_PLANES))
    eventually(lambda: all(has_given_up(lab, name, "kubelet") for name in (*CONTROL_PLANES, WORKER)))

    # Now etcd starts, but still no kubelet.
    registries["registry.k8s.io"] = only_from("mirror.example")
    second = stack.resume(ok=False)
    assert sorted(stack.who("etcd-join")) == CONTROL_PLANES[1:]
    for output in (first, second):
        assert "lookup typo.example: no such host" in output
        assert "Check talos.registries" in output

    # A login takes a reboot, which members of etcd may not do together.
    registries["ghcr.io"] = only_from("mirror.example")
    registries["mirror.example"] = {"username": "robot", "password": "a-throwaway-password"}
    stack.spec["timeouts"] = dict(TIMEOUTS)
    lab.fault("pull-*", "clear")
    stack.resume()
    stack.save_credentials()
    assert stack.ready_nodes() == [*CONTROL_PLANES, WORKER]
    assert stack.who("bootstrap") == CONTROL_PLANES[:1]
    stack.assert_settled()


def test_with_a_kubelets_image_blocked_an_upgrade_fails_by_name_and_every_node_stays_ready(lab, stack):
    stack.up()
    stack.save_credentials()
    stack.spec["kubernetes"]["version"], stack.spec["timeouts"]["node"] = "1.34.2", "60s"
    lab.fault(WORKER, "kubelet-image-blocked")
    output = stack.up(ok=False)
    assert stack.ready_nodes() == [*CONTROL_PLANES, WORKER]
    assert f"{WORKER} cannot pull {SLIM.format('1.34.2')}" in output
    assert stack.events("apply") == []

    lab.fault(WORKER, "clear")
    stack.spec["timeouts"] = dict(TIMEOUTS)
    stack.up()
    assert set(kubelets(stack).values()) == {"v1.34.2"}
    stack.assert_settled()


def test_a_rerun_starts_the_last_kubelet_of_an_upgrade_which_has_failed(lab, stack):
    stack.up()
    stack.spec["kubernetes"]["version"], stack.spec["nodeOverrides"] = "1.34.3", {WORKER: {"hold": True}}
    stack.up()
    stack.save_credentials()
    for fault in ("kubelet-image-blocked", "gives-up-early"):
        lab.fault(WORKER, fault)
    patch = {"machine": {"kubelet": {"image": SLIM.format("1.34.3")}}}
    stack.talosctl(WORKER, "patch", "machineconfig", "--patch", json.dumps(patch))
    eventually(lambda: has_given_up(lab, WORKER, "kubelet") and WORKER not in stack.ready_nodes())

    lab.fault(WORKER, "clear")
    stack.spec["nodeOverrides"] = {}
    stack.up()
    assert set(kubelets(stack).values()) == {"v1.34.3"}
    assert stack.ready_nodes() == [*CONTROL_PLANES, WORKER]
    assert stack.events("down") == []
    stack.assert_settled()


def test_a_restore_reboots_the_blank_control_planes_whose_etcd_has_given_up(lab, stack):
    stack.spec["backup"] = {"to": "backups"}
    stack.up()
    stack.save_credentials()
    file = stack.run("talostack", "backup").stdout.strip()
    first, *blank = CONTROL_PLANES
    for name in CONTROL_PLANES:
        lab.fault(name, "power-off")
    for name in blank:
        for fault in ("gives-up-early", "power-on"):
            lab.fault(name, fault)
        reset = ("reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=EPHEMERAL")
        eventually(lambda name=name, reset=reset: stack.talosctl(name, *reset) is not None)
        eventually(lambda name=name: has_given_up(lab, name, "etcd"))
        lab.fault(name, "clear")
    lab.fault(first, "power-on")

    stack.run("talostack", "restore", file, "--yes")
    assert len(stack.members(first)) == 3
    assert stack.ready_nodes() == [*CONTROL_PLANES, WORKER]
