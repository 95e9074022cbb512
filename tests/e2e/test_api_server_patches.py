"""Patches that stop the API server and that no check foresees. One cluster."""

import pytest

from support.rack import machines_of, metal_declaration, numbered, rack
from support.stack import Stack
from support.workloads import assert_converged, started

pytestmark = pytest.mark.thorough
CLOUD = False
CONTROL_PLANES = [f"api-controlplane-{n}" for n in (1, 2, 3)]
BAD_ADMISSION = """cluster: {apiServer: {admissionControl: [
  {name: ResourceQuota, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: QuotaSettings}}]}}"""
SOUND_ADMISSION = BAD_ADMISSION.replace("QuotaSettings", "ResourceQuotaConfiguration")
UNWRITABLE_AUDIT = """cluster: {apiServer: {auditPolicy:
  {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verb: [get]}]}}}"""
NEEDS_A_REBOOT = "cluster: {etcd: {extraArgs: {snapshot-count: '5000'}}}"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("api", workers=1)
    rack(lab, machines_of(spec))
    stack = started(Stack(lab, tmp_path_factory.mktemp("api"), {"api": spec}))
    lab.fault("api-*", "static-pods-slow")
    return stack


@pytest.mark.parametrize(
    ("patch", "deadline", "cause"),
    [
        (UNWRITABLE_AUDIT, {"safe": "10s"}, "Talos has not written"),
        (BAD_ADMISSION, {"reach": "30s"}, "its API server keeps exiting"),
    ],
    ids=["audit", "admission"],
)
def test_a_bad_policy_stops_at_the_first_control_plane_though_its_old_pod_lives_on(stack, patch, deadline, cause):
    before, timeouts = stack.live_config(CONTROL_PLANES[0]), stack.spec["timeouts"]
    stack.spec["controlPlane"]["configPatches"], stack.spec["timeouts"] = [patch], timeouts | deadline
    try:
        output = stack.up(ok=False)
    finally:
        stack.spec["controlPlane"]["configPatches"], stack.spec["timeouts"] = [], timeouts
    assert cause in output
    assert "api-controlplane-1 has its previous config again" in output
    assert stack.who("apply") == [CONTROL_PLANES[0]] * 2
    assert stack.live_config(CONTROL_PLANES[0]) == before
    assert_converged(stack)


def test_a_bad_policy_that_comes_with_a_reboot_is_taken_back_too(lab, stack):
    lab.fault("api-*", "clear")
    control_plane, timeouts = stack.spec["controlPlane"], stack.spec["timeouts"]
    control_plane["configPatches"], stack.spec["timeouts"] = [BAD_ADMISSION, NEEDS_A_REBOOT], timeouts | {"node": "45s"}
    try:
        output = stack.up(ok=False)
    finally:
        control_plane["configPatches"], stack.spec["timeouts"] = [], timeouts
    [first] = stack.who("down")
    assert f"The API server on {first} has its previous settings again" in output
    pod = f"pod/kube-apiserver-{first}"
    stack.kubectl("wait", "--namespace=kube-system", "--for=condition=Ready", "--timeout=15s", pod)
    stack.up()
    assert stack.who("down") == [first]
    assert_converged(stack)


def test_three_broken_api_servers_are_repaired_by_correcting_the_patch(lab, stack):
    lab.fault("api-*", "clear")
    for name in CONTROL_PLANES:
        stack.talosctl(name, "patch", "machineconfig", "-p", BAD_ADMISSION)
    stack.spec["controlPlane"]["configPatches"] = [BAD_ADMISSION]
    output = stack.up(ok=False)
    assert f"The API server is down on {', '.join(CONTROL_PLANES)}" in output
    assert stack.events("apply") == []

    stack.spec["controlPlane"]["configPatches"] = [BAD_ADMISSION.replace("QuotaSettings", "StillWrong")]
    stack.spec["timeouts"]["reach"] = "30s"
    assert "api-controlplane-1 has its previous config again" in stack.up(ok=False)
    assert stack.who("apply") == [CONTROL_PLANES[0]] * 2

    stack.spec["controlPlane"]["configPatches"], stack.spec["timeouts"]["reach"] = [SOUND_ADMISSION], "90s"
    lab.fault("api-*", "static-pods-slow")
    before = len(stack.events("apply"))
    preview, _, update = stack.pulumi("up", "--yes").partition("Updating (")
    assert "api-controlplane-3: apply the config, as its API server is down (no reboot)" in preview
    assert "cluster.apiServer.admissionControl[1].configuration.kind" in preview
    assert "warning" not in update, update
    assert stack.who("apply")[before:] == CONTROL_PLANES
    assert stack.events("down") == []
    assert_converged(stack)


def test_a_new_cluster_with_a_bad_patch_finishes_once_that_is_corrected(lab, tmp_path):
    spec = metal_declaration("born", 1, 0) | {"workers": {}}
    spec["controlPlane"] = {"machines": numbered("born-controlplane", 1, 31), "configPatches": [BAD_ADMISSION]}
    spec["controlPlane"]["vip"], spec["timeouts"]["node"] = {"address": "192.0.2.30"}, "45s"
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path, {"born": spec})
    assert "waiting for the Kubernetes API" in stack.up(ok=False)
    spec["controlPlane"]["configPatches"], spec["timeouts"]["node"] = [SOUND_ADMISSION], "3m"
    stack.resume()
    stack.save_credentials()
    assert stack.ready_nodes() == stack.who("bootstrap") == ["born-controlplane-1"]
    stack.assert_settled()
