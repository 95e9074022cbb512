"""Talos and Kubernetes move. The tests share one cluster.

They run on machines. Servers are upgraded in test_sources.py and test_interruptions.py.
"""

import itertools
import json
import re

import pytest
import yaml

from support.consent import allow
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import Stack, secret
from support.workloads import assert_converged, bare_pod, immovable_pod, started

CLOUD = False
CONTROL_PLANES = [f"roll-controlplane-{n}" for n in (1, 2, 3)]
WORKERS = [f"roll-general-{n}" for n in (1, 2, 3)]
ROLL = ("cordon", "down", "upgrade", "uncordon")
MARKERS = ("marker-before-8d1f30aa", "marker-after-c47e2b19")


def inline_secret(marker):
    manifest = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "inline", "namespace": "default"},
        "stringData": {"a": marker},
    }
    return [
        secret(
            yaml.safe_dump({"cluster": {"inlineManifests": [{"name": "inline", "contents": yaml.safe_dump(manifest)}]}})
        )
    ]


def versions(stack):
    return {(node["talosVersion"], node["kubernetesVersion"]) for node in stack.outputs()["nodes"].values()}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory, thoroughly):
    spec = metal_declaration("roll", 3 if thoroughly else 1, 2, "v1.9.6", "1.27.16")
    spec["controlPlane"]["configPatches"] = inline_secret(MARKERS[0])
    spec["workers"]["general"]["extensions"] = ["siderolabs/iscsi-tools"]
    rack(lab, machines_of(spec), "v1.9.6")
    return started(Stack(lab, tmp_path_factory.mktemp("roll"), {"roll": spec}))


def test_no_roll_begins_that_would_end_a_pod_without_a_controller(stack):
    stack.apply(bare_pod("notebook", WORKERS[1]))
    stack.spec["talos"]["configPatches"] = ["machine: {env: {TAKES: a-reboot}}"]
    try:
        output = stack.up(ok=False)
    finally:
        del stack.spec["talos"]["configPatches"]
    stack.kubectl("delete", "pod", "notebook")
    assert f"{WORKERS[1]}: end the pod default/notebook, which has no controller" in output
    assert stack.events(*ROLL) == []


def test_a_jump_over_minors_is_walked_through_supported_pairs_under_the_first_contract(stack):
    """R10, R18. Talos 1.10 cannot run Kubernetes 1.27, nor 1.11 run 1.28."""
    before = stack.live_config(CONTROL_PLANES[0])
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.11.5", "1.29.9"
    output = stack.up()
    assert "On the way: Kubernetes 1.28.3, then Talos v1.10.9, then Kubernetes 1.29.9" in output
    assert stack.who("upgrade") == [*machines_of(stack.spec)] * 2
    assert stack.most_at_once() == 1
    assert versions(stack) == {("v1.11.5", "1.29.9")}
    assert "iscsi-tools" in stack.talosctl(WORKERS[0], "get", "extensions")
    assert stack.live_config(CONTROL_PLANES[0])["machine"]["features"] == before["machine"]["features"]
    assert_converged(stack)


@pytest.mark.thorough
@continues(test_a_jump_over_minors_is_walked_through_supported_pairs_under_the_first_contract)
def test_where_no_path_leads_the_preview_refuses(stack):
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.10.9", "1.28.3"
    assert "the cluster runs Kubernetes 1.29.9, and a minor version cannot be undone" in stack.preview(ok=False)


@continues(test_a_jump_over_minors_is_walked_through_supported_pairs_under_the_first_contract)
def test_talos_kubernetes_a_patch_and_the_pools_sizes_change_in_one_up(lab, stack):
    """R1, R20, R41."""
    stack.spec["talos"] |= {"version": "v1.12.6", "configPatches": ["machine: {env: {GREETING: hello}}"]}
    stack.spec["kubernetes"]["version"] = "1.30.5"
    stack.spec["controlPlane"]["configPatches"] = inline_secret(MARKERS[1])
    old, full = machines_of(stack.spec), metal_declaration("roll", 3, 3)
    stack.spec["controlPlane"] |= full["controlPlane"]
    stack.spec["workers"]["general"] |= full["workers"]["general"]
    stack.spec["workers"]["spare"] = {"machines": numbered("roll-spare", 1, 31)}
    new = {name: machine for name, machine in machines_of(stack.spec).items() if name not in old}
    rack(lab, new)
    preview = stack.preview("--diff")
    assert "roll-general-1: upgrade Talos v1.11.5 -> v1.12.6, stage the config (drain and reboot)" in preview
    assert [line for line in preview.splitlines() if "1.30.5" in line and ".image" in line] == []

    stack.up("--diff")

    for name in old:
        assert stack.story(name, *ROLL) == list(ROLL)
    touched = [node for node, _ in stack.events("apply", "uncordon")]
    assert set(itertools.dropwhile(old.__contains__, touched)) == set(new)
    assert versions(stack) == {("v1.12.6", "1.30.5")}
    assert stack.live_config(WORKERS[0])["machine"]["env"] == {"GREETING": "hello"}
    shown = "".join(stack.transcript) + stack.export()
    assert [marker for marker in MARKERS if marker in shown] == []
    assert_converged(stack)


@continues(test_talos_kubernetes_a_patch_and_the_pools_sizes_change_in_one_up)
def test_new_extensions_upgrade_only_their_pool_in_batches_and_an_operators_cordon_stays(lab, stack):
    """R3, R7."""
    stack.spec["workers"]["general"]["extensions"].append("siderolabs/util-linux-tools")
    stack.spec["rollout"]["maxUnavailable"] = "50%"
    stack.kubectl("cordon", WORKERS[2])
    with lab.workers_down(2):
        stack.up()
    del stack.spec["rollout"]["maxUnavailable"]
    assert sorted(stack.who("upgrade")) == WORKERS
    assert stack.most_at_once() == 2
    assert "util-linux-tools" in stack.talosctl(WORKERS[2], "get", "extensions")
    assert stack.nodes()[WORKERS[2]]["spec"]["unschedulable"]
    stack.kubectl("uncordon", WORKERS[2])


@continues(test_talos_kubernetes_a_patch_and_the_pools_sizes_change_in_one_up)
def test_an_installer_that_cannot_be_pulled_costs_no_downtime(stack):
    stack.spec["talos"] |= {"version": "v1.12.5", "installer": "registry.example/installer"}
    allow(stack, "downgrade/talos/v1.12.5")
    assert "cannot pull registry.example/installer:v1.12.5" in stack.up(ok=False)
    stack.spec["talos"] |= {"version": "v1.12.6", "installer": None}
    assert stack.events(*ROLL) == []


@continues(test_an_installer_that_cannot_be_pulled_costs_no_downtime)
def test_a_rollback_is_noticed_and_stops_the_roll(lab, stack):
    stack.spec["workers"]["general"]["talosVersion"] = "v1.12.5"
    lab.fault(WORKERS[0], "upgrade-rolls-back")
    assert "Talos rolled back" in stack.up(ok=False)
    lab.fault(WORKERS[0], "clear")
    assert stack.events(*ROLL) == [(WORKERS[0], event) for event in ROLL]
    del stack.spec["workers"]["general"]["talosVersion"]


@continues(test_an_installer_that_cannot_be_pulled_costs_no_downtime)
def test_a_node_does_not_go_down_while_a_volume_is_attached(stack):
    """R8. Once it is detached, the next test's upgrade goes through."""
    stack.spec["workers"]["spare"]["talosVersion"] = "v1.12.5"
    stack.spec["timeouts"]["drain"] = "8s"
    spec = {
        "attacher": "cinder.csi.openstack.org",
        "nodeName": "roll-spare-1",
        "source": {"persistentVolumeName": "pv-data"},
    }
    # The finalizer stands for a CSI driver that is slow to detach.
    metadata = {"name": "data", "finalizers": ["external-attacher/cinder"]}
    stack.apply({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": spec})
    assert "pv-data still attached" in stack.up(ok=False)
    assert stack.who("upgrade") == []
    stack.kubectl(
        "patch", "volumeattachment", "data", "--type=merge", "-p", json.dumps({"metadata": {"finalizers": None}})
    )
    stack.kubectl("delete", "volumeattachment", "data", "--ignore-not-found")


@continues(test_a_node_does_not_go_down_while_a_volume_is_attached)
def test_a_blocked_drain_names_pod_and_budget_and_forcing_is_opt_in(stack):
    """R6, R7."""
    with immovable_pod(stack, "roll-spare-1"):
        output = stack.up(ok=False)
        assert re.search(r"roll-spare-1 updating .* waiting for the drain of roll-spare-1: pod default/lonely-", output)
        assert "The disruption budget lonely needs 1" in output
        assert stack.events(*ROLL) == [("roll-spare-1", "cordon"), ("roll-spare-1", "uncordon")]
        stack.spec["rollout"]["forceDrain"] = True
        stack.up()
    del stack.spec["rollout"]["forceDrain"]
    stack.spec["timeouts"]["drain"] = "90s"
    assert stack.story("roll-spare-1", *ROLL) == list(ROLL)
    assert_converged(stack)


# It asks all API servers at once, and prints how many serve.
PROBE = """
until [ -e stop ]; do
    for address in "$@"; do
        kubectl --kubeconfig kubeconfig --server "https://$address:6443" get --raw /readyz >/dev/null 2>&1 && echo ok &
    done | wc -l
    sleep 1
done
"""


@pytest.mark.thorough
@continues(test_talos_kubernetes_a_patch_and_the_pools_sizes_change_in_one_up)
def test_api_servers_restart_in_turn_in_a_kubernetes_upgrade_which_no_dead_worker_blocks(lab, stack):
    """R9. A new scheduler restarts its node's API server too."""
    addresses = [stack.outputs()["nodes"][name]["address"] for name in CONTROL_PLANES]
    lab.fault("roll-spare-1", "power-off")
    eventually(lambda: "roll-spare-1" not in stack.ready_nodes())
    stack.spec["kubernetes"]["version"] = "1.30.6"
    # talosctl would wait five minutes for kube-proxy to roll out on the dead worker.
    stack.spec["controlPlane"]["configPatches"].append("cluster: {proxy: {disabled: true}}")
    with lab.spawn(["sh", "-c", PROBE, "probe", *addresses], cwd=stack.folder) as probe:
        try:
            assert "warning: roll-spare-1 does not answer" in stack.up(ok=False)
        finally:
            (stack.folder / "stop").touch()
        assert set(probe.communicate()[0].split()) == {"2", "3"}
    nodes = stack.outputs()["nodes"]
    assert (nodes[WORKERS[0]]["kubernetesVersion"], nodes["roll-spare-1"]["inSync"]) == ("1.30.6", False)


@pytest.mark.thorough
@continues(test_api_servers_restart_in_turn_in_a_kubernetes_upgrade_which_no_dead_worker_blocks)
def test_a_dead_worker_is_removed_with_its_pool(stack):
    del stack.spec["workers"]["spare"]
    allow(stack, "pool/spare")
    stack.up()
    assert_converged(stack)
