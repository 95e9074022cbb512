"""Changed manifests reach the objects that exist. One control plane."""

import json

import pytest

from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack

CLOUD = False
HIDDEN = "hunter2-77c1"
JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "once"},
    "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}},
}


def config_map(name, data, **more):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data, **more}


def secret(**texts):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ours"}, "stringData": texts}


def declare(spec, *ours, **cluster):
    manifests = {"helm": [config_map("helm", {"by": "talos"})], "ours": [*ours, JOB]}
    inline = [{"name": name, "contents": "\n---\n".join(map(json.dumps, each))} for name, each in manifests.items()]
    spec["controlPlane"]["configPatches"] = [{"cluster": {"inlineManifests": inline, **cluster}}]


def data(stack, name, kind="configmap"):
    return json.loads(stack.kubectl("get", kind, name, "-o", "json"))["data"]


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("sync", control_planes=1)
    del spec["workers"]
    declare(spec, config_map("ours", {"changed": "1", "dropped": "1"}), secret(a="0"))
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("sync"), {"sync": spec})
    stack.up()
    stack.save_credentials()
    return stack


def test_a_change_waits_for_the_brake_and_then_reaches_only_its_own_objects(stack):
    """R40."""
    for name in ("helm", "ours"):
        stack.kubectl("patch", "configmap", name, "-p", json.dumps({"data": {"by": "helm"}}))
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake=on", "talostack.io/manifests-")
    ours = config_map("ours", {"changed": HIDDEN}, immutable=True)
    declare(stack.spec, ours, secret(a="1", b="1"), coreDNS={"image": "a.example/dns:2"})
    stack.up()
    assert data(stack, "ours")["changed"] == "1"
    waiting = stack.outputs()["waiting"]

    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")
    output = stack.up()
    assert data(stack, "ours") == {"changed": HIDDEN, "by": "helm"}
    assert data(stack, "helm") == {"by": "helm"}
    assert "a.example/dns:2" in stack.kubectl("get", "-n", "kube-system", "deployment", "coredns", "-o", "json")
    words = "Update the Kubernetes objects of cluster.coreDNS, cluster.inlineManifests[1]"
    assert words in output
    assert [line.partition(" (")[0] for line in waiting] == [f"{words}: waits, as the brake is on"]
    stack.assert_settled()


@pytest.mark.thorough
@continues(test_a_change_waits_for_the_brake_and_then_reaches_only_its_own_objects)
def test_an_object_that_kubernetes_refuses_fails_the_run_until_it_is_deleted(stack):
    declare(stack.spec, config_map("ours", {"changed": f"{HIDDEN}-2"}), secret(a="2"))
    assert "Kubernetes refuses the ConfigMap ours of cluster.inlineManifests[1]" in stack.up(ok=False)
    stack.kubectl("delete", "configmap", "ours")
    stack.up()
    assert data(stack, "ours") == {"changed": f"{HIDDEN}-2"}
    assert data(stack, "ours", "secret") == {"a": "Mg=="}
    assert HIDDEN not in "".join(stack.transcript)
