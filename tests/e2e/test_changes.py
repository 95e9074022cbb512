"""Configs change, drift is repaired, and work is held back. One cluster."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from support.consent import allow
from support.manual import shell
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack, secret
from support.workloads import assert_converged, dead_namespace_webhook, started

CLOUD = False
CONTROL_PLANES = [f"edit-controlplane-{n}" for n in (1, 2, 3)]
WORKERS = ["edit-general-1", "edit-general-2"]
REBOOT = ("cordon", "down", "uncordon")
LOGIN = "machine: {registries: {config: {a.example: {auth: {username: robot}}}}}"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("edit")
    rack(lab, machines_of(spec))
    return started(Stack(lab, tmp_path_factory.mktemp("edit"), {"edit": spec}))


@pytest.fixture
def pool(stack):
    return stack.spec["workers"]["general"]


def at_boot(value):
    return [{"machine": {"udev": {"rules": [f'ENV{{ROUND}}="{value}"']}}}]


def test_the_preview_shows_one_redacted_diff_per_group_and_nothing_reboots(stack, pool):
    """R19."""
    hidden = "secret-value-93ab71"
    stack.spec["talos"]["configPatches"] = ["machine: {sysctls: {vm.swappiness: '10'}}"]
    stack.spec["controlPlane"]["configPatches"] = ["cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}"]
    pool |= {"configPatches": [secret({"machine": {"sysfs": {"a.b": hidden}}})], "taints": {"soft": "PreferNoSchedule"}}
    pool["labels"] = {"node-role.kubernetes.io/general": "", "size": "m"}
    preview = stack.preview()
    assert f"Config of {', '.join(CONTROL_PLANES)}:" in preview
    assert preview.count('+ machine.sysctls.vm.swappiness: "10"') == 2
    assert "+ machine.sysfs.a.b: REDACTED" in preview
    assert "edit-general-1: apply the config, set its labels and taints (no reboot)" in preview
    stack.up()
    assert stack.events("apply", *REBOOT) == [(name, "apply") for name in (*CONTROL_PLANES, *WORKERS)]
    assert stack.nodes()[WORKERS[0]]["spec"]["taints"] == [{"key": "soft", "effect": "PreferNoSchedule"}]

    stack.kubectl("label", "node", WORKERS[0], "theirs=kept")
    pool |= {"configPatches": [], "taints": {}, "labels": {}}
    assert "- machine.sysfs.a.b: REDACTED" in stack.up()
    node = stack.nodes()[WORKERS[0]]
    assert "taints" not in node["spec"]
    assert {"theirs", "size", "node-role.kubernetes.io/general"} & node["metadata"]["labels"].keys() == {"theirs"}
    assert hidden not in "".join(stack.transcript) + json.dumps(node)


def test_no_reboot_refuses_staged_waits_and_auto_rolls_behind_a_drain(stack, pool):
    """R2."""
    stack.spec["rollout"]["applyMode"] = "noReboot"
    pool["configPatches"] = [*at_boot(1), LOGIN]
    assert "needs a reboot for machine.registries.config.a.example.auth.username, machine.udev" in stack.preview(
        ok=False
    )

    # A node would take the login at once, but containerd reads it only as it starts.
    pool["configPatches"] = [LOGIN]
    stack.spec["rollout"]["applyMode"] = "staged"
    stack.up()
    assert stack.events("apply", *REBOOT) == [(name, "apply") for name in WORKERS]
    assert "registries" not in stack.live_config(WORKERS[0])["machine"]
    assert "has not rebooted since" in stack.outputs()["waiting"][0]
    stack.assert_settled()

    del stack.spec["rollout"]["applyMode"]
    stack.up()
    assert stack.events(*REBOOT) == [(name, event) for name in WORKERS for event in REBOOT]
    assert "registries" in stack.live_config(WORKERS[1])["machine"]
    assert_converged(stack)


@pytest.mark.thorough
def test_the_mode_reboot_reboots_for_any_change(stack):
    stack.spec["nodeOverrides"][CONTROL_PLANES[0]] = {"configPatches": ["machine: {sysctls: {vm.swappiness: '20'}}"]}
    stack.spec["rollout"]["applyMode"] = "reboot"
    stack.up()
    del stack.spec["rollout"]["applyMode"]
    assert stack.events(*REBOOT) == [(CONTROL_PLANES[0], event) for event in REBOOT]
    assert_converged(stack)


@continues(test_the_preview_shows_one_redacted_diff_per_group_and_nothing_reboots)
def test_a_config_that_breaks_a_control_plane_is_taken_back_and_reaches_no_other(stack):
    control_plane = stack.spec["controlPlane"]
    sound, before = control_plane["configPatches"], stack.live_config(CONTROL_PLANES[0])
    control_plane["configPatches"] = ["cluster: {apiServer: {extraArgs: {no-such-flag: 'true'}}}"]
    stack.spec["timeouts"]["node"] = "15s"
    output = stack.up(ok=False)
    control_plane["configPatches"], stack.spec["timeouts"]["node"] = sound, "3m"
    assert "edit-controlplane-1 has its previous config again" in output
    assert stack.who("apply") == [CONTROL_PLANES[0]] * 2
    assert stack.live_config(CONTROL_PLANES[0]) == before


@continues(test_the_preview_shows_one_redacted_diff_per_group_and_nothing_reboots)
def test_the_same_hand_edit_is_shown_and_repaired_twice_while_a_webhook_is_down(stack):
    with dead_namespace_webhook(stack):
        for _ in range(2):
            stack.talosctl(WORKERS[0], "patch", "machineconfig", "-p", "machine: {sysctls: {vm.swappiness: '99'}}")
            assert '~ machine.sysctls.vm.swappiness: "99" -> "10"' in stack.up()
            assert stack.live_config(WORKERS[0])["machine"]["sysctls"] == {"vm.swappiness": "10"}
    assert_converged(stack)


def test_the_brake_can_be_pulled_and_released_while_a_webhook_is_down(stack):
    def is_on():
        return "talostack.io/brake" in stack.kubectl("get", "namespace", "kube-system", "-o", "json")

    with dead_namespace_webhook(stack):
        stack.run(*shell("rollouts.md#the-brake:3"), env={"KUBECONFIG": "kubeconfig"})
        assert is_on()
        stack.run(*shell("rollouts.md#the-brake:3", {'"on"': "null"}), env={"KUBECONFIG": "kubeconfig"})
        assert not is_on()


@pytest.mark.thorough
def test_a_wrong_version_and_a_leftover_cordon_are_repaired(stack):
    installer = stack.live_config(WORKERS[0])["machine"]["install"]["image"].replace("v1.12.6", "v1.12.4")
    stack.talosctl(WORKERS[0], "upgrade", "--image", installer)
    leftover = {
        "metadata": {"annotations": {"talostack.io/maintenance": "cordoned by talostack"}},
        "spec": {"unschedulable": True},
    }
    stack.kubectl("patch", "node", WORKERS[1], "-p", json.dumps(leftover))
    output = stack.up()
    assert "edit-general-1: upgrade Talos v1.12.4 -> v1.12.6 (drain and reboot)" in output
    assert "edit-general-2: lift our leftover cordon (no reboot)" in output
    assert_converged(stack)


@pytest.mark.thorough
@continues(test_the_preview_shows_one_redacted_diff_per_group_and_nothing_reboots)
def test_the_installers_kernel_arguments_are_refused_alone_and_precede_an_upgrade(stack, pool):
    patch = "machine: {install: {extraKernelArgs: [nomodeset], grubUseUKICmdline: false}}"
    pool["configPatches"].append(patch)
    assert "would change machine.install.extraKernelArgs" in stack.preview(ok=False)
    pool["talosVersion"] = "v1.12.4"
    allow(stack, "downgrade/talos/v1.12.4")
    stack.up()
    assert stack.story(WORKERS[0], "cordon", "apply", "down") == ["cordon", "apply", "apply", "down"]
    pool["configPatches"].remove(patch)
    del pool["talosVersion"]
    stack.up()
    assert_converged(stack)


def test_a_held_node_is_skipped_and_a_failing_check_starts_no_node(stack, pool):
    pool["configPatches"] = at_boot(2)
    stack.spec["nodeOverrides"][WORKERS[0]] = {"hold": True}
    stack.spec["timeouts"]["check"] = "3s"
    stack.spec["rollout"]["checks"] = ['kubectl get configmap "go-$TALOSTACK_NODE"']
    assert 'configmaps "go-edit-general-2" not found' in stack.up(ok=False)
    assert stack.events(*REBOOT) == []

    stack.kubectl("create", "configmap", "go-edit-general-2")
    stack.up()
    assert stack.who("down") == [WORKERS[1]]
    assert [name for name, node in stack.outputs()["nodes"].items() if not node["inSync"]] == [WORKERS[0]]
    stack.assert_settled()
    del stack.spec["nodeOverrides"][WORKERS[0]], stack.spec["timeouts"]["check"]


def test_the_brake_stops_a_running_roll_before_its_next_node(stack, pool):
    pool["configPatches"] = at_boot(3)
    # A check is a handy way to pull it at a known moment.
    pull = shlex.join(shell("rollouts.md#the-brake:1"))
    stack.spec["rollout"]["checks"] = [f"[ $TALOSTACK_NODE = {WORKERS[0]} ] || {pull}"]
    assert "No further node is started, as the brake is on" in stack.up()
    assert stack.who("down") == [WORKERS[0]]
    assert "the brake is on" in stack.outputs()["waiting"][0]
    stack.run(*shell("rollouts.md#the-brake:2"), env={"KUBECONFIG": "kubeconfig"})


@pytest.mark.thorough
def test_a_window_that_closes_mid_roll_starts_no_further_node(stack, pool):
    pool["configPatches"], now = at_boot(4), datetime.now(UTC)
    closes = int(now.timestamp()) + 40
    window = {"cron": f"{now.minute} {now.hour} * * *", "duration": f"{now.second + 40}s"}
    outlast = f'[ $TALOSTACK_NODE = {WORKERS[0]} ] || [ "$(date +%s)" -gt {closes} ]'
    stack.spec["rollout"] = {"windows": [window], "checks": [outlast]}
    assert "No further node is started, as no rollout window is open" in stack.up()
    assert stack.who("down") == [WORKERS[0]]
    stack.spec["rollout"] = {}
    stack.up()
    assert stack.who("down") == [WORKERS[1]]
    assert_converged(stack)
