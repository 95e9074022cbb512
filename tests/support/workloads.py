"""What runs on a cluster while it is changed."""

import contextlib
import json

from support.hand_built import eventually
from support.rack import machines_of


def guarded_deployment(name, replicas, node=None):
    """Returns a Deployment with a disruption budget that keeps one pod, so a single replica cannot be evicted."""
    labels = {"app": name}
    pod = {"containers": [{"name": "app", "image": "app"}], "terminationGracePeriodSeconds": 1}
    pod |= {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    template = {"metadata": {"labels": labels}, "spec": pod}
    common = {"metadata": {"name": name, "labels": labels}}
    selector = {"selector": {"matchLabels": labels}}
    return (
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            **common,
            "spec": {"replicas": replicas, "template": template, **selector},
        },
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", **common, "spec": {"minAvailable": 1, **selector}},
    )


def wait_until_guarded(stack, name, replicas):
    def healthy():
        return json.loads(stack.kubectl("get", "pdb", name, "-o", "json"))["status"]["currentHealthy"] == replicas

    eventually(healthy)


@contextlib.contextmanager
def immovable_pod(stack, node):
    stack.apply(*guarded_deployment("lonely", 1, node))
    wait_until_guarded(stack, "lonely", 1)
    try:
        yield
    finally:
        stack.kubectl("delete", "deployment,pdb", "-l", "app=lonely")


@contextlib.contextmanager
def dead_namespace_webhook(stack):
    """With the rule of Rancher's, whose one pod is down."""
    webhook = {
        "name": "namespaces.dead.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": "default", "name": "dead"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["UPDATE"]}],
    }
    kind = "ValidatingWebhookConfiguration"
    stack.apply(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "dead"},
            "webhooks": [webhook],
        }
    )
    trial = ("kubectl", "--kubeconfig=kubeconfig", "annotate", "--dry-run=server", "namespace", "kube-system", "a=b")
    eventually(lambda: "failed calling webhook" in stack.run(*trial, check=False).stderr)
    try:
        yield
    finally:
        stack.kubectl("delete", kind, "dead")


def bare_pod(name, node):
    spec = {"nodeName": node, "containers": [{"name": "app", "image": "app"}], "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def local_volume(claim, node):
    """As local-path makes it."""
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "default", "name": claim},
        "hostPath": {"path": f"/var/local-path/{claim}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"pv-{claim}"}, "spec": spec}


def bind_local_volume(stack, claim, node):
    """Only a cluster that hosts Talos's pods runs the binder."""
    stack.apply(local_volume(claim, node))
    stack.kubectl("patch", "pv", f"pv-{claim}", "--subresource=status", "-p", '{"status": {"phase": "Bound"}}')


def started(stack):
    """Creates a cluster with a Deployment under a disruption budget. The cluster ends with its lab."""
    stack.up()
    stack.save_credentials()
    stack.apply(*guarded_deployment("web", 2))
    wait_until_guarded(stack, "web", 2)
    return stack


@contextlib.contextmanager
def running_cluster(stack):
    """Creates a cluster as `started` does, and destroys it afterwards."""
    try:
        yield started(stack)
    finally:
        stack.destroy()


def assert_converged(stack):
    """Asserts that every node serves and matches, the workload is healthy, and a preview is empty."""
    nodes = stack.save_credentials()["nodes"]
    held = machines_of(stack.spec) if stack.clusters and "openstack" not in stack.spec else stack.servers()
    assert {name: node["inSync"] for name, node in nodes.items()} == dict.fromkeys(held, True)
    assert stack.ready_nodes() == sorted(nodes) == sorted(stack.nodes())
    wait_until_guarded(stack, "web", 2)
    stack.assert_settled()
