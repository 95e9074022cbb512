"""etcd reaches its quota, and Kubernetes takes no writes."""

import pytest
import yaml

from support.command import Folder
from support.etcd import SMALL, quota_patch
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import Stack
from support.workloads import assert_converged, started

pytestmark = pytest.mark.thorough
CLOUD = False
CONTROL_PLANES = [f"full-controlplane-{n}" for n in (1, 2, 3)]
FULL = "etcd is full (alarm NOSPACE)"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("full", workers=1) | {"backup": {"to": str(tmp_path_factory.mktemp("backups"))}}
    spec["controlPlane"]["configPatches"], spec["etcd"] = [quota_patch()], {"raiseQuota": False}
    rack(lab, machines_of(spec))
    stack = started(Stack(lab, tmp_path_factory.mktemp("full"), {"full": spec}))
    lab.fault(CONTROL_PLANES[0], "etcd-fills")
    eventually(lambda: "NOSPACE" in alarms(stack))
    return stack


def alarms(stack):
    return stack.talosctl(CONTROL_PLANES[0], "etcd", "alarm", "list")


def command(stack, *arguments):
    result = stack.run("talostack", *arguments, "--stack", stack.name, check=False)
    return result.returncode, result.stdout + result.stderr


def test_a_full_etcd_is_named_and_can_be_backed_up(stack):
    for name in ("status", "doctor"):
        code, said = command(stack, name)
        assert code == 1
        assert FULL in said
        assert "unhealthy" not in said
    code, said = command(stack, "backup")
    assert (code, "warning" in said) == (0, False), said
    output = stack.up(ok=False)
    assert FULL in output
    assert 'set cluster.etcd.extraArgs.quota-backend-bytes to "1073741824"' in output
    assert "quorum" not in output
    assert stack.events("apply", "down") == []


def test_a_larger_quota_cures_it_even_after_a_killed_run(stack):
    stack.spec["controlPlane"]["configPatches"] = [quota_patch(2 * SMALL)]
    assert "full-controlplane-1: stage etcd's new quota (reboot without a drain)" in stack.preview()
    stack.up_until((CONTROL_PLANES[2], "apply"))
    eventually(lambda: "NOSPACE" in alarms(stack))
    assert "Disarm etcd's alarm" in stack.pulumi("up", "--yes")
    assert stack.who("down") == CONTROL_PLANES
    assert "NOSPACE" not in alarms(stack)
    stack.kubectl("create", "configmap", "written")
    assert_converged(stack)


@continues(test_a_larger_quota_cures_it_even_after_a_killed_run)
def test_an_update_raises_the_quota_itself_and_a_rebuilt_control_plane_gets_it(lab, stack):
    del stack.spec["etcd"]
    lab.fault(CONTROL_PLANES[0], "etcd-fills")
    assert "Disarm etcd's alarm" in stack.pulumi("up", "--yes")
    assert "NOSPACE" not in alarms(stack)
    stack.spec["nodeOverrides"][CONTROL_PLANES[2]] = {"generation": 2}
    stack.up()
    assert set(stack.who("down")) == {CONTROL_PLANES[2]}
    assert str(4 * SMALL) in stack.talosctl(CONTROL_PLANES[2], "get", "machineconfig", "-o", "yaml")
    assert_converged(stack)


def test_converge_brings_a_lone_control_plane_back_and_plans_the_rest(lab, tmp_path):
    spec = metal_declaration("lone", 1, 0) | {"name": "lone", "workers": {}}
    spec["controlPlane"] = {"vip": {"address": "192.0.2.30"}, "machines": numbered("lone-controlplane", 1, 31)}
    rack(lab, machines_of(spec))
    folder, sysctl = Folder(lab, tmp_path), {"machine": {"sysctls": {"vm.swappiness": "10"}}}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "secrets.yaml").write_text(yaml.safe_dump({"state": {"passphrase": "a long passphrase"}}))
    (tmp_path / "secrets.yaml").chmod(0o600)
    folder.run("converge")

    lab.fault("lone-controlplane-1", "etcd-full")
    assert FULL in folder.run("check", "--no-releases", status=1).stdout
    with folder.editing() as edited:
        edited["controlPlane"]["configPatches"] = [quota_patch(2**32), sysctl]
    _, first, second = folder.run("converge").stdout.split("Plan for cluster:")
    assert "lone-controlplane-1: stage etcd's new quota" in first
    assert "lone-controlplane-1: apply the config (no reboot)" in second

    (tmp_path / "talosconfig").write_text(folder.run("talosconfig").stdout)
    patch = "cluster: {apiServer: {extraArgs: {no-such-flag: 'true'}}}"
    folder.tool("talosctl", "--talosconfig", "talosconfig", "patch", "machineconfig", "-p", patch)
    assert "lone-controlplane-1: apply the config, as its API server is down" in folder.run("converge").stdout
    assert "cluster: unchanged" in folder.run("plan").stdout
