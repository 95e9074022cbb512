"""The life of a cluster that plain talosctl commands built with contract 1.14. The tests share the cluster."""

import pytest
import yaml

from support import leaks
from support.adopted import assert_adopted_untouched, configs
from support.command import Folder
from support.hand_built import HandBuilt, document, eventually
from support.rack import rack
from support.scenarios import continues
from talostack.machineconfig.config import MachineConfig

CLOUD = False
pytestmark = pytest.mark.thorough
VIP, PASSWORD, TOKEN = "192.0.2.10", "the-registrys-password", "the-manifests-token"
CP, WORKER = "new-cp1", "new-w1"
METADATA = {"name": "inline", "namespace": "default"}
MANIFEST = {"apiVersion": "v1", "kind": "Secret", "metadata": METADATA, "stringData": {"word": TOKEN}}
EVERYWHERE = (
    document("SysctlConfig", params={"vm.max_map_count": "262144"}),
    document("RegistryAuthConfig", name="registry.example", username="robot", password=PASSWORD),
    document("KubeletConfig", config={"maxPods": 200}),
    document("KubeNetworkConfig", podSubnets=["10.42.0.0/16"]),
)
CONTROL_PLANE = (
    document("Layer2VIPConfig", name=VIP, link="enp1s0"),
    document("KubeAPIServerConfig", certExtraSANs=["api.example.com"], extraArgs={"event-ttl": "2h"}),
    document("KubeInlineManifestConfig", name="inline", manifest=yaml.safe_dump(MANIFEST)),
    document("KubeNodeConfig", taints={"$patch": "delete"}),
)


@pytest.fixture(scope="module")
def old(lab, tmp_path_factory):
    cluster = HandBuilt(lab, tmp_path_factory.mktemp("old"), VIP, talos="v1.14.1", kubernetes="1.33.5")
    cluster.add(CP, "192.0.2.11", "controlplane", *EVERYWHERE, *CONTROL_PLANE)
    cluster.add(WORKER, "192.0.2.21", "worker", *EVERYWHERE, document("KubeNodeConfig", labels={"rack": "a"}))
    cluster.bootstrap(CP)
    eventually(lambda: cluster.ready_nodes() == {CP, WORKER})
    cluster.kubectl("create", "secret", "generic", "older", "--from-literal=word=kept")
    return cluster


@pytest.fixture(scope="module")
def prod(lab, old, tmp_path_factory):
    prod = Folder(lab, tmp_path_factory.mktemp("prod"))
    prod.run("adopt", old.folder / "controlplane.yaml", "--endpoint", "192.0.2.11")
    return prod


def renew_credentials(old, prod):
    for name in ("talosconfig", "kubeconfig"):
        (old.folder / name).write_text(prod.run(name).stdout)


def assert_runs(old, prod):
    eventually(lambda: old.ready_nodes() == {CP, WORKER})
    assert old.get("secret", "older")["data"] == {"word": "a2VwdA=="}
    assert prod.run("plan").stdout == "cluster: unchanged\n"


def test_it_is_adopted_with_no_change_and_its_secrets_apart(lab, old, prod):
    text = (prod.path / "cluster.yaml").read_text()
    assert yaml.safe_load(text)["talos"]["configContract"] == "v1.14"
    assert_adopted_untouched(lab, old, prod)
    needles = leaks.needles((old.folder / "secrets.yaml").read_text(), PASSWORD, TOKEN)
    places = leaks.files_under(prod.path) | {"output": "".join(prod.transcript)}
    assert leaks.leaked(needles, places) == [str(prod.path / "secrets.yaml")]


@continues(test_it_is_adopted_with_no_change_and_its_secrets_apart)
def test_a_patch_in_the_old_format_is_refused_and_its_document_applies(lab, old, prod):
    with prod.editing() as spec:
        spec["controlPlane"]["configPatches"].append({"cluster": {"apiServer": {"extraArgs": {"event-ttl": "3h"}}}})
    assert "kind: KubeAPIServerConfig" in prod.run("converge", status=2).stderr
    with prod.editing() as spec:
        spec["controlPlane"]["configPatches"][-1] = document("KubeAPIServerConfig", extraArgs={"event-ttl": "3h"})
    start = len(lab.journal())
    prod.run("converge")
    assert [each["node"] for each in lab.journal()[start:] if each["event"] == "boot" or each.get("changed")] == [CP]
    assert configs(old)[CP].of_kind("KubeAPIServerConfig")[0]["extraArgs"] == {"event-ttl": "3h"}
    assert_runs(old, prod)


@continues(test_it_is_adopted_with_no_change_and_its_secrets_apart)
def test_its_cas_are_rotated(old, prod):
    before = configs(old)
    with prod.editing() as spec:
        spec["certificates"] = {"talosCaGeneration": 2, "kubernetesCaGeneration": 2, "restartPods": False}
    prod.run("converge", "--yes")
    stale = old.run("kubectl", "--insecure-skip-tls-verify", "get", "nodes", check=False)
    assert "logged in" in stale.stderr
    assert old.refusal(CP, "version")
    renew_credentials(old, prod)
    after = {name: config.of_kind("KubeAPIServerCAConfig")[0] for name, config in configs(old).items()}
    issuer = after[CP]["issuingCA"]
    assert issuer != before[CP].of_kind("KubeAPIServerCAConfig")[0]["issuingCA"]
    assert (after[WORKER]["acceptedCAs"], "issuingCA" in after[WORKER]) == ([issuer["cert"]], False)
    assert_runs(old, prod)


@continues(test_it_is_adopted_with_no_change_and_its_secrets_apart)
def test_a_backup_is_restored_on_a_blank_machine(lab, old, prod):
    with prod.editing() as spec:
        spec["adoption"]["mayReset"] = True
    prod.run("converge")
    file = prod.run("backup").stdout.strip()
    old.kubectl("delete", "secret", "older")
    lab.fault(CP, "power-off")
    rack(lab, {CP: {"address": "192.0.2.11"}}, "v1.14.1")
    with prod.editing() as spec:
        spec["nodeOverrides"] = {CP: {"generation": 1}}
    prod.run("restore", file, "--yes")
    prod.run("converge")
    assert_runs(old, prod)


@continues(test_it_is_adopted_with_no_change_and_its_secrets_apart)
def test_kubernetes_is_upgraded(old, prod):
    with prod.editing() as spec:
        spec["kubernetes"]["version"] = "1.34.3"
    prod.run("converge")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in old.get("nodes")["items"]} == {"v1.34.3"}
    assert configs(old)[CP].of_kind("KubeAPIServerConfig")[0]["image"].endswith(":v1.34.3")
    assert_runs(old, prod)


@continues(test_it_is_adopted_with_no_change_and_its_secrets_apart)
def test_it_is_released_with_the_configs_that_its_nodes_run(old, prod, tmp_path):
    prod.run("release", tmp_path / "released", "--yes")
    for name, config in configs(old).items():
        assert config.claimant is None
        assert MachineConfig.parse((tmp_path / f"released/nodes/{name}.yaml").read_text()) == config
