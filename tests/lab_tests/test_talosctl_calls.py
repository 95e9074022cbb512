"""The stand-in talosctl's commands that call a node."""

import json
import os
import subprocess

import pytest

from lab.talosctl import cache, calls, flags, real
from lab.talosctl.errors import Failure
from lab.talosctl.manifests import INVENTORY
from support.hand_built import HandBuilt, document, eventually, installer
from support.scenarios import continues
from talostack.clients import install

CLOUD = False
V13, V14 = "v1.13.9", "v1.14.1"
NODE, ADDRESS = "new-cp", "10.77.0.11"
LEGACY = "upgrade --image example/installer:v1 --legacy"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return cache.prepare(tmp_path_factory.mktemp("stand-ins") / "cache", os.environ)


@pytest.fixture
def passed_on(monkeypatch):
    """Gives the line that the real talosctl would get."""
    lines = []
    monkeypatch.setattr(real, "become", lines.append)
    monkeypatch.delenv("TALOSCONFIG", raising=False)

    def run(command, version, line):
        command(flags.parse(version, line.split()))
        return " ".join(lines.pop())

    return run


def test_talostack_finds_the_real_talosctl_up_to_1_12_and_then_a_stand_in(stand_ins, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(stand_ins))
    monkeypatch.setenv("TALOSTACK_TALOSCTL_RELEASES", "http://127.0.0.1:1")
    for talos, client in (("v1.11.6", "v1.12.6"), (V13, V13), (V14, V14)):
        binary, _ = install.find_talosctl.__wrapped__(talos)
        assert client in subprocess.check_output([binary, "version", "--client"], text=True).split()


@pytest.mark.parametrize(
    ("version", "line", "error"),
    [
        (V14, "apply-config --mode reboot", "possible options are: auto, no-reboot, staged, try"),
        (V14, "upgrade --insecure", "unknown flag: --insecure"),
        (V14, "--nodes 127.0.0.1 reset --insecure", "unknown flag: --insecure"),
        (V13, "gen config a https://a:6443 --persist=false", "unknown flag: --persist"),
        (V13, "reboot --drain", "does not simulate"),
        (
            V13,
            "upgrade-k8s --manifests-no-prune --from 1.36.3 --to 1.37.0 --upgrade-kubelet=false",
            "unsupported upgrade",
        ),
    ],
)
def test_a_version_refuses_what_it_lacks(stand_ins, version, line, error):
    done = subprocess.run([cache.binary(stand_ins, version), *line.split()], capture_output=True, text=True)
    assert (done.returncode, error in done.stderr) == (1, True), done.stderr


def test_1_13_still_applies_with_a_reboot(passed_on):
    assert passed_on(calls.apply_config, V13, "apply-config -m reboot") == "apply-config --mode=reboot"


@pytest.mark.parametrize(
    ("more", "waits"), [("--wait=false", True), ("--drain=false", True), ("--wait=false --drain=false", False)]
)
def test_a_legacy_upgrade_waits_unless_both_flags_say_no(passed_on, more, waits):
    assert passed_on(calls.upgrade, V14, f"{LEGACY} {more}") == f"upgrade --image=example/installer:v1 --wait={waits}"


@pytest.mark.parametrize(
    ("command", "version", "line", "left"),
    [
        (calls.upgrade, V13, LEGACY, b""),
        (calls.upgrade, V14, LEGACY, b"context: a"),
        (calls.image_pull, V14, "image pull a", b""),
    ],
)
def test_a_second_client_finds_a_piped_talosconfig_empty(passed_on, command, version, line, left):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        with os.fdopen(writing, "wb") as other_end:
            other_end.write(b"context: a")
        passed_on(command, version, f"{line} --talosconfig /dev/fd/{reading}")
        assert pipe.read() == left


def test_an_upgrade_without_legacy_goes_through_only_to_an_older_node(passed_on, monkeypatch):
    line = "upgrade --image a --drain=false --wait=false"
    monkeypatch.setattr(real, "run", lambda *_: "Client:\n\tTag: v1.12.6\nServer:\n\tTag: v1.12.11\n")
    assert passed_on(calls.upgrade, V13, line) == "upgrade --image=a --wait=False"
    monkeypatch.setattr(real, "run", lambda *_: f"Client:\n\tTag: v1.12.6\nServer:\n\tTag: {V13}\n")
    with pytest.raises(Failure, match="does not simulate the lifecycle calls"):
        passed_on(calls.upgrade, V13, line)


def inline(**fields):
    return document("KubeInlineManifestConfig", name="inline", **fields)


@pytest.fixture(scope="module")
def cluster(lab, tmp_path_factory):
    cluster = HandBuilt(lab, tmp_path_factory.mktemp("cluster"), ADDRESS, talos=V14, kubernetes="1.36.3")
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "inline", "namespace": "default"}}
    cluster.add(NODE, ADDRESS, "controlplane", inline(manifest=json.dumps(manifest)))
    cluster.bootstrap(NODE)
    eventually(lambda: cluster.ready_nodes() == {NODE})
    return cluster


def upgrade_k8s(cluster, old, *more):
    cluster.talosctl(NODE, "upgrade-k8s", f"--from={old}", "--to=1.37.0", "--upgrade-kubelet=false", *more)


def images(cluster):
    pods = cluster.get("pods", "--namespace=kube-system")["items"]
    return {image for pod in pods if "/kube-" in (image := pod["spec"]["containers"][0]["image"])}


@pytest.mark.thorough
def test_a_node_on_1_14_refuses_a_conflict_and_the_lifecycle_upgrade(cluster):
    refusal = cluster.patch(NODE, {"machine": {"nodeLabels": {"a": "b"}}}, check=False)
    assert ".machine.nodeLabels is already set" in refusal
    assert "does not simulate the lifecycle calls" in cluster.refusal(NODE, "upgrade", "--image=example/installer:v1")


@pytest.mark.thorough
def test_upgrade_k8s_changes_the_images_in_the_documents(cluster):
    before = cluster.spec(NODE, "machineconfig", "v1alpha1")
    upgrade_k8s(cluster, "1.36.3", "--dry-run")
    assert cluster.spec(NODE, "machineconfig", "v1alpha1") == before
    upgrade_k8s(cluster, "1.36.3")
    names = ("apiserver", "controller-manager", "scheduler", "proxy")
    assert images(cluster) == {f"registry.k8s.io/kube-{name}:v1.37.0" for name in names}
    after = cluster.spec(NODE, "machineconfig", "v1alpha1")
    assert after.replace("v1.37.0", "v1.36.3") == before


@pytest.mark.thorough
@continues(test_upgrade_k8s_changes_the_images_in_the_documents)
def test_upgrade_k8s_prunes_a_removed_manifest_unless_told_not_to(cluster):
    def exists():
        return bool(cluster.kubectl("get", "configmap", "inline", "--ignore-not-found"))

    assert "default_inline__ConfigMap" in cluster.get("configmap", INVENTORY, "--namespace=kube-system")["data"]
    cluster.patch(NODE, inline(**{"$patch": "delete"}))
    upgrade_k8s(cluster, "1.37.0", "--manifests-no-prune")
    assert exists()
    upgrade_k8s(cluster, "1.37.0")
    assert not exists()


@pytest.mark.thorough
def test_the_newer_client_upgrades_an_older_nodes_kubernetes_and_talos(lab, tmp_path):
    name, address = "old-cp", "10.77.0.12"
    cluster = HandBuilt(lab, tmp_path, address, talos="v1.12.6", kubernetes="1.34.3")
    cluster.add(name, address, "controlplane")
    cluster.bootstrap(name)
    eventually(lambda: cluster.ready_nodes() == {name})
    cluster.version = V14  # From here on it chooses only the client.
    line = ["upgrade-k8s", "--from=1.34.3", "--to=1.35.4", "--upgrade-kubelet=false", f"--endpoint={address}"]
    cluster.talosctl(name, *line)
    assert {image.rpartition(":")[2] for image in images(cluster)} == {"v1.35.4"}
    assert not cluster.kubectl("get", "configmap", INVENTORY, "--namespace=kube-system", "--ignore-not-found")
    assert "falling back to legacy" in cluster.talosctl(name, "upgrade", f"--image={installer(V13)}")
    assert cluster.spec(name, "version")["version"] == V13
