"""Renewal, short-lived credentials and CA rotation. The tests share one cluster and a WorkerPool."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from support import leaks
from support.manual import Reader, snippet
from support.rack import in_maintenance_mode, machines_of, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack, secret
from support.workloads import guarded_deployment, wait_until_guarded
from talostack import codec
from talostack.machineconfig import credentials
from talostack.nodes import tasks
from talostack.spec import bundle
from talostack.spec.bundle import KeyPair

CLOUD = False
THIRTEEN_MONTHS = timedelta(days=396)
VERSIONS = {"talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}, "timeouts": TIMEOUTS}


def machines(**numbers):
    return {"machines": {name: {"address": f"192.0.2.{n}", "installDisk": "/dev/sda"} for name, n in numbers.items()}}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = VERSIONS | {"controlPlane": machines(head=11), "workers": {"general": machines(old=12, kept=13)}}
    spec["kubernetes"] = spec["kubernetes"] | {"endpoint": "192.0.2.11"}
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec | {"issueJoinToken": True}})
    stack.node_prefix = ""
    stack.up()
    stack.save_credentials()
    return stack


@pytest.fixture(scope="module")
def pool(lab, stack, tmp_path_factory):
    spec = VERSIONS | machines(guest=21) | {"joinToken": secret(stack.outputs()["joinToken"])}
    rack(lab, machines_of(spec))
    pool = Stack(lab, tmp_path_factory.mktemp("pool"), {"team": spec})
    pool.up()
    return pool


def works(stack, tool, file, *arguments):
    usual = {"kubectl": ("get", "nodes"), "talosctl": ("version",)}[tool]
    flag = "--kubeconfig" if tool == "kubectl" else "--talosconfig"
    return stack.run(tool, flag, file, *(arguments or usual), check=False).returncode == 0


def network_pods(stack):
    """Halfway through a rotation, the old kubeconfig is still accepted, but cannot verify the server."""
    listing = ("get", "pods", "-n", "kube-system", "-l", "k8s-app in (kube-proxy,flannel,kube-dns)", "-o", "name")
    # The pods of a node that was removed are collected only later.
    return set(stack.kubectl(*listing, "--field-selector", "spec.nodeName!=old", "--insecure-skip-tls-verify").split())


def age(stack, by):
    """Leaves the state as a run of so long ago would have: with that day's date and certificates."""
    state = json.loads(stack.run("pulumi", "stack", "export", "--show-secrets").stdout)
    printed = {
        each["inputs"]["create"]: each["outputs"]["stdout"]
        for each in state["deployment"]["resources"]
        if each["urn"].endswith(("::prod-secrets", "::prod-kubeconfig"))
    }
    identity, admin = (json.loads(json.loads(printed[verb]["plaintext"])) for verb in ("secrets", "kubeconfig"))
    then, year = datetime.now(UTC) - by, timedelta(days=365)
    talos, kubernetes = (bundle.ca(identity["bundle"], kind) for kind in ("os", "k8s"))
    expired = tasks.Credentials(
        admin["kubernetes_ca"],
        credentials.kubernetes_client(kubernetes, then, year, "system:masters", "admin"),
        credentials.talos_client(talos, then, year),
    )
    printed["secrets"]["plaintext"] = json.dumps(json.dumps(identity | {"created": then.timestamp()}))
    printed["kubeconfig"]["plaintext"] = json.dumps(codec.encode(expired))
    stack.run("pulumi", "stack", "import", stdin=json.dumps(state))
    return expired


def test_a_stack_left_alone_for_thirteen_months_scales_down_and_renews_its_outputs(lab, stack):
    """R16."""
    expired = age(stack, THIRTEEN_MONTHS)
    stale = credentials.kubeconfig("prod", expired.kubernetes_ca, expired.kubernetes_client, "https://192.0.2.11:6443")
    (stack.folder / "stale").write_text(stale)
    assert not works(stack, "kubectl", "stale")

    del stack.spec["workers"]["general"]["machines"]["old"]
    stack.up()
    outputs = stack.save_credentials()
    assert stack.ready_nodes() == ["head", "kept"]
    assert in_maintenance_mode(lab, "192.0.2.12")
    assert works(stack, "talosctl", "talosconfig")
    left = {name: datetime.fromisoformat(end) - datetime.now(UTC) for name, end in outputs["certificateExpiry"].items()}
    assert {name: round(time.days / 365) for name, time in left.items()} == {
        "kubeconfig": 1, "talosconfig": 1, "talosCa": 10, "kubernetesCa": 10, "etcdCa": 10, "aggregatorCa": 10,
    }  # fmt: skip
    stack.assert_settled()


def test_a_reader_sees_no_secret_and_changes_nothing(lab, stack):
    Reader(lab, stack.folder).follow("certificates.md#short-lived-credentials")
    assert works(stack, "kubectl", "reader.kubeconfig", "get", "pods", "--all-namespaces")
    assert not works(stack, "kubectl", "reader.kubeconfig", "get", "secrets", "--all-namespaces")
    assert not works(stack, "kubectl", "reader.kubeconfig", "create", "configmap", "mine")
    assert works(stack, "talosctl", "reader.talosconfig")
    assert not works(stack, "talosctl", "reader.talosconfig", "get", "machineconfig")
    assert works(stack, "kubectl", "job.kubeconfig", "create", "configmap", "mine")
    for file, hours in (("reader.kubeconfig", 8), ("job.kubeconfig", 1)):
        client = credentials.read_kubeconfig((stack.folder / file).read_text())[1].certificate
        assert round((client.not_valid_after_utc - datetime.now(UTC)) / timedelta(hours=1)) == hours


@continues(test_a_stack_left_alone_for_thirteen_months_scales_down_and_renews_its_outputs)
@continues(test_a_reader_sees_no_secret_and_changes_nothing)
def test_a_rotation_that_is_killed_twice_ends_every_old_credential(lab, stack, pool):
    before = stack.outputs()
    for tool in ("kubeconfig", "talosconfig"):
        (stack.folder / f"old-{tool}").write_text(before[tool])
    stack.apply(*guarded_deployment("web", 2))
    wait_until_guarded(stack, "web", 2)

    stack.spec.update(yaml.safe_load(snippet("certificates.md#rotate-a-ca", "yaml")))
    assert "First rotate the Talos CA and the Kubernetes CA" in stack.preview()
    stack.up_until("Talos CA: every node drops")
    first = network_pods(stack)
    stack.up_until(("head", "uncordon"))
    # The other nodes have yet to be drained.
    assert first and not first & network_pods(stack)
    Reader(lab, stack.folder).follow("certificates.md#rotate-a-ca")
    lab.settle()

    after = stack.save_credentials()
    assert sorted(stack.who("down")) == stack.ready_nodes() == ["guest", "head", "kept"]
    for kind in ("os", "k8s"):
        old, new = (bundle.ca(each["secretsBundle"], kind) for each in (before, after))
        configs = [json.dumps(stack.live_config(node)) for node in ("head", "kept")]
        assert [(old.crt in text, new.crt in text, new.key in text) for text in configs] == [
            (False, True, True), (False, True, False),
        ]  # fmt: skip
    # They trust the new CAs, so that it is the nodes that refuse them.
    ca = after["clientConfiguration"]["caCertificate"]
    client = KeyPair(*(before["clientConfiguration"][part] for part in ("clientCertificate", "clientKey")))
    for address in ("192.0.2.11", "192.0.2.13", "192.0.2.21"):
        (stack.folder / "old-talosconfig").write_text(credentials.talosconfig("prod", ca, client, [address], [address]))
        assert not works(stack, "talosctl", "old-talosconfig")
        assert works(stack, "talosctl", "talosconfig", "version", "--endpoints", address, "--nodes", address)
    assert not works(stack, "kubectl", "old-kubeconfig", "get", "nodes", "--insecure-skip-tls-verify")
    assert not works(stack, "kubectl", "job.kubeconfig", "get", "nodes", "--insecure-skip-tls-verify")
    stack.assert_settled()
    places = {"state": stack.export(), "output": "".join(stack.transcript)}
    assert leaks.leaked(leaks.needles(after["secretsBundle"]), places) == []


@continues(test_a_rotation_that_is_killed_twice_ends_every_old_credential)
def test_a_generation_cannot_go_down(stack):
    stack.spec["certificates"]["kubernetesCaGeneration"] = 1
    output = stack.preview(ok=False)
    stack.spec["certificates"]["kubernetesCaGeneration"] = 2
    assert "certificates.kubernetesCaGeneration" in output


@continues(test_a_rotation_that_is_killed_twice_ends_every_old_credential)
def test_a_pool_takes_the_new_token_and_can_drop_a_machine_in_the_same_run(lab, stack, pool):
    assert "joinToken" in pool.preview(ok=False)
    pool.spec.update(machines(successor=12), joinToken=secret(stack.outputs()["joinToken"]))
    pool.up()
    assert stack.ready_nodes() == ["head", "kept", "successor"]
    assert in_maintenance_mode(lab, "192.0.2.21")


@continues(test_a_rotation_that_is_killed_twice_ends_every_old_credential)
def test_a_destroy_after_a_rotation_resets_the_machines(lab, stack):
    """R16."""
    stack.destroy()
    assert in_maintenance_mode(lab, "192.0.2.11")
    assert in_maintenance_mode(lab, "192.0.2.13")
