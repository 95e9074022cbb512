"""What only pods go through, in the host of an explicit provider. The life that all share is in test_sources.py."""

import base64
import copy

import pytest

from support.hand_built import eventually
from support.pod_host import NAMESPACE, PodHost
from support.scenarios import continues
from support.stack import Stack, secret

CLOUD = False
CONTROL_PLANE, WORKER = "nested-controlplane-1", "nested-general-1"


@pytest.fixture(scope="module")
def host(lab, tmp_path_factory):
    return PodHost(lab, tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="module")
def stack(lab, host, tmp_path_factory):
    stack = Stack.of_example(lab, tmp_path_factory.mktemp("pods"), "pods")
    kubeconfig = secret((host.folder / "kubeconfig").read_text())
    stack.resources = {"host": {"type": "pulumi:providers:kubernetes", "properties": {"kubeconfig": kubeconfig}}}
    stack.options = {"providers": ["${host}"]}
    stack.spec["controlPlane"]["count"], stack.spec["workers"] = 1, {}
    return stack


def claim_of(host, node):
    return host.objects()[f"PersistentVolumeClaim/talos-{node}-0"]["metadata"]["uid"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kubernetes": {"version": "1.34.3"}}, "kubernetes.serviceCidrs: it covers 10.96.0.1, a Service of the host"),
        (
            {"controlPlane": {"pods": {"namespace": "default", "allow": ["198.51.100.0/24"]}}},
            "default enforces the baseline level",
        ),
        (
            {"controlPlane": PodHost.pool(1, storageClass="fast", allow=["198.51.100.0/24"])},
            "resource 'fast' does not exist",
        ),
    ],
    ids=["ranges", "admission", "storage"],
)
def test_a_preview_refuses_what_the_host_cannot_run(stack, host, change, words):
    host.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=baseline")
    sound = copy.deepcopy(stack.spec)
    stack.spec.update(change)
    try:
        assert words in stack.preview(ok=False)
    finally:
        stack.spec.update(sound)


def test_a_control_plane_stands_alone_and_its_config_stays_secret(stack, host):
    stack.up()
    stack.save_credentials()
    assert stack.ready_nodes() == [CONTROL_PLANE]
    stack.assert_settled("--refresh")
    stored, state = host.objects()[f"Secret/{CONTROL_PLANE}"]["data"]["USERDATA"], stack.export()
    assert stored[:80] not in state
    assert base64.b64decode(stored).decode()[:80] not in state


@continues(test_a_control_plane_stands_alone_and_its_config_stays_secret)
def test_taking_the_allowlist_away_does_not_open_the_load_balancers(stack, host):
    pods = stack.spec["controlPlane"]["pods"]
    allowed = pods.pop("allow")
    try:
        refusals = stack.preview(ok=False), stack.up(ok=False)
    finally:
        pods["allow"] = allowed
    assert all("controlPlane.pods.allow: without it" in each for each in refusals)
    services = [host.objects()[f"Service/nested-{name}"] for name in ("api", "talos")]
    assert [each["spec"]["loadBalancerSourceRanges"] for each in services] == [allowed] * 2
    stack.assert_settled()


@continues(test_a_control_plane_stands_alone_and_its_config_stays_secret)
def test_a_deleted_pod_comes_back_with_its_data_at_its_address(stack, host):
    def pod_address():
        return host.objects().get(f"Pod/{CONTROL_PLANE}-0", {}).get("status", {}).get("podIP")

    stack.kubectl("create", "configmap", "kept")
    before = pod_address()
    host.kubectl("delete", "pod", "--namespace", NAMESPACE, f"{CONTROL_PLANE}-0")
    eventually(lambda: pod_address() not in (None, before))
    assert "kept" in stack.kubectl("get", "configmaps")
    assert "siderolabs/talos" in host.kubectl("describe", "pod", "--namespace", NAMESPACE, f"{CONTROL_PLANE}-0")
    addresses = stack.nodes()[CONTROL_PLANE]["status"]["addresses"]
    assert addresses[0]["address"] == host.objects()[f"Service/{CONTROL_PLANE}"]["spec"]["clusterIP"]


@pytest.mark.thorough
@continues(test_a_control_plane_stands_alone_and_its_config_stays_secret)
def test_a_rebuilt_worker_gets_a_new_volume(stack, host):
    stack.spec["workers"] = {"general": host.pool(1)}
    stack.up()
    before = {node: claim_of(host, node) for node in (CONTROL_PLANE, WORKER)}
    stack.spec["workers"] = {"general": host.pool(1, storageGb=30)}
    stack.up()
    assert [node for node, claim in before.items() if claim_of(host, node) != claim] == [WORKER]
    assert host.objects()[f"PersistentVolumeClaim/talos-{WORKER}-0"]["status"]["capacity"] == {"storage": "30Gi"}
    assert stack.story(WORKER, "cordon", "down")[:2] == ["cordon", "down"]
    assert stack.ready_nodes() == [CONTROL_PLANE, WORKER]


@continues(test_a_control_plane_stands_alone_and_its_config_stays_secret)
def test_destroy_needs_no_living_node_and_leaves_nothing(lab, stack, host):
    lab.fault("nested-*", "partition")
    stack.destroy()
    assert host.objects() == {}
