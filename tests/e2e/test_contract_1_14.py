"""The life of a new cluster whose configs have the documents of contract 1.14. The tests share the cluster."""

import json

import pytest
import yaml

from support.scenarios import continues
from support.stack import Stack, declaration

pytestmark = pytest.mark.thorough
CONTROL_PLANE, FIRST, SECOND = "docs-controlplane-1", "docs-general-1", "docs-general-2"
ROLE = "node-role.kubernetes.io/control-plane"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(1, 1, "v1.14.0", "1.33.4")
    spec["talos"] |= {"configContract": "v1.14", "nameservers": ["1.1.1.1"]}
    spec["workers"]["general"] |= {"labels": {"team": "a"}, "taints": {"team": "a:PreferNoSchedule"}}
    stack = Stack(lab, tmp_path_factory.mktemp("docs"), {"docs": spec})
    stack.up()
    stack.save_credentials()
    return stack


def documents(stack, node):
    text = json.loads(stack.talosctl(node, "get", "machineconfig", "v1alpha1", "-o", "json"))["spec"]
    return {each.get("kind"): each for each in yaml.safe_load_all(text)}


def taints(node):
    return [taint["key"] for taint in node["spec"].get("taints", [])]


def test_it_is_created_with_its_settings_in_documents(stack):
    assert stack.ready_nodes() == [CONTROL_PLANE, FIRST]
    nodes, config = stack.nodes(), documents(stack, CONTROL_PLANE)
    assert (ROLE in nodes[CONTROL_PLANE]["metadata"]["labels"], taints(nodes[CONTROL_PLANE])) == (True, [ROLE])
    assert (nodes[FIRST]["metadata"]["labels"]["team"], taints(nodes[FIRST])) == ("a", ["team"])
    assert config[None]["cluster"].keys() == {"token", "etcd"}
    assert config["ResolverConfig"]["nameservers"] == [{"address": "1.1.1.1"}]
    stack.assert_settled()


@continues(test_it_is_created_with_its_settings_in_documents)
def test_it_grows_without_disturbing_its_nodes(stack):
    stack.spec["workers"]["general"]["count"] = 2
    stack.up()
    stack.save_credentials()
    assert stack.ready_nodes() == [CONTROL_PLANE, FIRST, SECOND]
    assert stack.who("boot") == [SECOND]


@continues(test_it_grows_without_disturbing_its_nodes)
def test_talos_and_kubernetes_are_upgraded_in_one_update(stack):
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.14.1", "1.34.3"
    stack.up()
    assert stack.who("upgrade") == [CONTROL_PLANE, FIRST, SECOND]
    running = [node["status"]["nodeInfo"] for node in stack.nodes().values()]
    assert {(each["osImage"], each["kubeletVersion"]) for each in running} == {("Talos (v1.14.1)", "v1.34.3")}
    assert documents(stack, CONTROL_PLANE)["KubeAPIServerConfig"]["image"].endswith(":v1.34.3")
    assert ":v1.34.3" in stack.kubectl("get", "daemonset", "kube-proxy", "--namespace=kube-system", "-o", "wide")
    stack.assert_settled()


@continues(test_it_is_created_with_its_settings_in_documents)
def test_it_is_destroyed(stack):
    stack.destroy()
    assert stack.servers() == {}
