"""Upgrades of a cluster whose patches belong to one version. The tests share the cluster."""

import pytest
import yaml

from support.rack import machines_of, metal_declaration, rack
from support.stack import Stack

CLOUD = False
pytestmark = pytest.mark.thorough
CONTROL_PLANE, WORKER = "pins-controlplane-1", "pins-general-1"
PARTS = {"apiServer": "kube-apiserver", "scheduler": "kube-scheduler", "proxy": "kube-proxy"}


def image(name, version):
    return f"mirror.example/{name}:v{version}@sha256:{version.replace('.', '').ljust(64, '0')}"


def pins(version):
    """For every node, so that workers get the control plane's images too. The controller manager has no digest."""
    cluster = {part: {"image": image(name, version)} for part, name in PARTS.items()}
    return {"machine": {"kubelet": {"image": image("kubelet", version)}}, "cluster": cluster}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("pins", 1, 1, "v1.11.6", "1.33.4")
    spec["talos"]["configPatches"] = [pins("1.33.4")]
    rack(lab, machines_of(spec), "v1.11.6")
    stack = Stack(lab, tmp_path_factory.mktemp("pins"), {"pins": spec})
    stack.up()
    stack.save_credentials()
    return stack


def test_kubernetes_moves_from_one_digest_to_the_next_in_one_update(lab, stack):
    earlier = len(lab.journal())
    stack.spec["kubernetes"]["version"], stack.spec["talos"]["configPatches"] = "1.34.3", [pins("1.34.3")]
    stack.up()

    # The API server, then the other parts, then each kubelet: no config in between was without its digests.
    changed = [entry["node"] for entry in lab.journal()[earlier:] if entry.get("changed")]
    assert changed == [CONTROL_PLANE] * 3 + [WORKER]
    cluster = stack.live_config(CONTROL_PLANE)["cluster"]
    assert {part: cluster[part]["image"] for part in PARTS} == {p: image(n, "1.34.3") for p, n in PARTS.items()}
    assert cluster["controllerManager"]["image"].endswith(":v1.34.3")
    assert stack.live_config(WORKER)["machine"]["kubelet"]["image"] == image("kubelet", "1.34.3")
    assert image("kube-proxy", "1.34.3") in stack.kubectl("-n", "kube-system", "get", "ds", "kube-proxy", "-o", "yaml")
    stack.assert_settled()


def test_a_document_of_the_next_talos_waits_while_the_upgrade_is_held(stack):
    hosts = {"apiVersion": "v1alpha1", "kind": "StaticHostConfig", "name": "192.0.2.99", "hostnames": ["far.example"]}
    # The label makes the node's step run.
    pool = {"talosVersion": "v1.12.6", "configPatches": [yaml.safe_dump(hosts)], "labels": {"team": "a"}}
    stack.spec["workers"]["general"] |= pool
    stack.spec["rollout"]["paused"] = True
    stack.up()
    assert stack.events("apply", "upgrade") == []

    stack.spec["rollout"]["paused"] = False
    stack.up()
    assert "far.example" in stack.talosctl(WORKER, "get", "machineconfig", "v1alpha1", "-o", "json")
    stack.assert_settled()
