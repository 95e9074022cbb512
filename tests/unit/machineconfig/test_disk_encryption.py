"""The input diskEncryption: the keys that it renders, how it meets patches, and what a preview refuses."""

import pytest

from support.encryption import volume_patch
from talostack.machineconfig import diff, encryption, redact, volume_keys
from talostack.machineconfig.config import MachineConfig
from talostack.spec import bundle, documents, worker_pool
from talostack.spec.encryption import DiskEncryption
from talostack.spec.join_token import JoinToken
from unit.declarations import CONTROL_PLANE, WITH_WORKER, WORKER, configs, declare, patched, problems, run_preflight

ON = {"talos": {"diskEncryption": {}}}
NODE_ID, TPM = {"nodeID": {}}, {"tpm": {}}


def kinds(config):
    return {name: [key.kind for key in sorted(keys)] for name, keys in volume_keys.keys(config).items()}


def passphrase(config):
    (key,) = volume_keys.keys(config)["EPHEMERAL"]
    assert key.is_locked_to_state
    return key.value


KEYS = {
    "the defaults": ("{}", "{}", "nodeID", "static"),
    "a KMS": ("{kmsEndpoint: kms.example}", "{}", "kms", "static"),
    "a KMS for EPHEMERAL": ("{kmsEndpoint: kms.example, state: nodeId, ephemeral: kms}", "{}", "nodeID", "kms"),
    "a pool that keeps the cluster's KMS": ("{kmsEndpoint: kms.example}", "{ephemeral: nodeid}", "kms", "nodeID"),
    "only a pool": ("{enabled: false}", "{}", "nodeID", "static"),
}


@pytest.mark.parametrize(("cluster", "pool", "state", "ephemeral"), KEYS.values(), ids=KEYS)
def test_each_volume_gets_its_key(cluster, pool, state, ephemeral):
    rendered = configs(
        f"talos: {{diskEncryption: {cluster}}}\nworkers: {{general: {{flavor: x, diskEncryption: {pool}}}}}"
    )
    assert kinds(rendered[WORKER]) == {"STATE": [state], "EPHEMERAL": [ephemeral]}
    assert bool(kinds(rendered[CONTROL_PLANE])["STATE"]) == ("false" not in cluster)


def test_a_pool_can_stay_unencrypted():
    rendered = configs(ON, "workers: {general: {flavor: x, diskEncryption: {enabled: false}}}")
    assert "luks2" in rendered[CONTROL_PLANE].dump()
    assert "luks2" not in rendered[WORKER].dump()


@pytest.mark.parametrize("contract", ["v1.9", "v1.10", "v1.11", "v1.12"])
def test_the_contract_decides_the_form_and_talos_writes_it_back_unchanged(contract, talosctl):
    config = configs(ON, {"talos": {"configContract": contract}})[CONTROL_PLANE]
    is_older = contract in ("v1.9", "v1.10")
    assert kinds(config) == {"STATE": ["nodeID"], "EPHEMERAL": ["nodeID" if is_older else "static"]}
    assert bool(config.of_kind("VolumeConfig")) != is_older
    # upgrade-k8s sends a node the config that it has read, and any difference would be drift.
    written = talosctl.patch(config.dump(), ["cluster: {clusterName: prod}"], [])
    assert diff.changes(config, MachineConfig.parse(written)) == ()


def test_an_upgraded_cluster_of_an_old_contract_may_ask_for_a_generated_key():
    config = configs("talos: {configContract: v1.10, diskEncryption: {ephemeral: generated}}")[CONTROL_PLANE]
    assert (len(passphrase(config)), list(config.get(volume_keys.OLDER_PLACE))) == (64, ["state"])


def test_the_generated_key_depends_on_the_clusters_identity_alone(secrets_bundle, talosctl):
    other = talosctl.gen_secrets("v1.12")
    rotated = documents.dump([bundle.parse(other) | {"cluster": bundle.parse(secrets_bundle)["cluster"]}])
    first, second, third = (
        passphrase(configs(ON, {"talos": {"secretsBundle": each}})[CONTROL_PLANE])
        for each in (secrets_bundle, rotated, other)
    )
    assert first == second != third


def test_the_generated_key_never_changes_with_the_release():
    expected = "986172144102449a72c99e028bcb346622d89d13c508e6e18cc0ba6e50d8e9e9"
    assert encryption.passphrase(declare().spec, "cluster: {secret: c2VjcmV0}") == expected


def test_the_generated_key_is_never_shown():
    config = configs(ON)[CONTROL_PLANE]
    lines = diff.describe(diff.changes(MachineConfig([]), MachineConfig(config.of_kind("VolumeConfig"))), ())
    for shown in ("\n".join(lines), redact.redact_config(config).dump()):
        assert "passphrase" in shown
        assert passphrase(config) not in shown


def pool_of(cluster, secrets_bundle, **marks):
    config = configs({"talos": {"secretsBundle": secrets_bundle}})[CONTROL_PLANE]
    inherited = worker_pool.inherited(declare(cluster, **marks), "subnet-id")
    ways = "https://10.0.0.9:6443", ["https://203.0.113.9:6443"], ["203.0.113.1"], ["10.0.0.1"]
    token = JoinToken("prod", "id", *ways, config.worker_secrets, "", "", inherited).encode()
    given = {"joinToken": token, "talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}, "flavor": "x"}
    return worker_pool.parse_pool(given, "gpu")


def test_a_worker_pool_is_encrypted_like_its_cluster_whatever_its_throwaway_bundle(secrets_bundle):
    spec = pool_of(ON, secrets_bundle).spec
    assert spec.talos.disk_encryption == DiskEncryption()
    assert encryption.passphrase(spec, "cluster: {secret: a}") == encryption.passphrase(declare().spec, secrets_bundle)
    assert pool_of("talos: {diskEncryption: {enabled: false}}", secrets_bundle).spec.talos.disk_encryption is None


def test_a_secret_endpoint_is_not_passed_on_and_the_pool_gets_no_weaker_key(secrets_bundle):
    cluster, path = "talos: {diskEncryption: {kmsEndpoint: kms.example}}", ("talos", "diskEncryption", "kmsEndpoint")
    assert pool_of(cluster, secrets_bundle).spec.talos.disk_encryption.kms_endpoint == "https://kms.example"
    assert pool_of(cluster, secrets_bundle, secret=[path]).spec.talos.disk_encryption == DiskEncryption(state="kms")


def test_it_combines_with_an_ephemeral_disk_and_with_patches_of_the_volume():
    disk = {"workers": {"general": {"flavor": "x", "ephemeralDisk": {"source": "flavor"}}}}
    heading = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL"}
    patches = (
        heading | {"provisioning": {"maxSize": "15GiB"}},
        heading | {"encryption": {"provider": "luks2", "blockSize": 4096}},
    )
    older = {"machine": {"systemDiskEncryption": {"state": {"provider": "luks2", "keys": [{"slot": 1} | TPM]}}}}
    config = configs(ON, disk, patched(*patches, older))[WORKER]
    flat = config.flatten()
    assert "/dev/vdb" in flat["VolumeConfig/EPHEMERAL.provisioning.diskSelector.match"]
    assert flat["VolumeConfig/EPHEMERAL.provisioning.maxSize"] == "15GiB"
    assert flat["VolumeConfig/EPHEMERAL.encryption.blockSize"] == "4096"
    assert kinds(config) == {"STATE": ["nodeID", "tpm"], "EPHEMERAL": ["static"]}


def test_a_patch_with_the_same_keys_changes_nothing(secrets_bundle):
    patches = patched(*(volume_patch(name, (0, NODE_ID)) for name in ("STATE", "EPHEMERAL")))
    common, by_input = {"talos": {"secretsBundle": secrets_bundle}}, "talos: {diskEncryption: {ephemeral: nodeId}}"
    found = (configs(common, *each)[CONTROL_PLANE].digest() for each in ([patches], [patches, by_input], [by_input]))
    assert len(set(found)) == 1


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (volume_patch("EPHEMERAL", (0, NODE_ID)), "another key in slot 0"),
        (volume_patch("STATE", (1, {"static": {"passphrase": "hunter2hunter2"}})), "gives STATE a passphrase"),
    ],
)
def test_a_patch_that_works_against_the_input_is_refused_and_alone_it_is_not(patch, cause):
    (problem,) = run_preflight(ON, WITH_WORKER, patched(patch)).problems
    assert (problem.path, cause in problem.cause, "hunter2" in str(problem)) == (
        ("talos", "configPatches", 0),
        True,
        False,
    )
    assert run_preflight(patched(patch)).problems == []


@pytest.mark.parametrize(
    ("selector", "is_refused"),
    [("!system_disk", True), ("system_disk", False), ('!system_disk && disk.serial == ""', False)],
)
def test_a_system_volume_may_not_outlive_its_server_on_a_data_volume(selector, is_refused):
    patch = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL"}
    patch["provisioning"] = {"diskSelector": {"match": selector}}
    pool = {"flavor": "x", "dataVolumes": {"a": {"sizeGb": 30}}, "configPatches": [patch]}
    found = run_preflight(ON, {"workers": {"general": pool}}).problems
    assert ["may go on a data volume" in problem.cause for problem in found] == [True] * is_refused


NEWEST = {"talos": {"version": "v1.14.1"}, "kubernetes": {"version": "1.34.3"}}
PARTITION = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "ETCD", "provisioning": {"maxSize": "8GiB"}}


@pytest.mark.usefixtures("newer_talosctls")
@pytest.mark.parametrize("contract", ["v1.10", "v1.13", "v1.14"])
def test_a_partition_that_holds_a_part_of_ephemeral_gets_its_key(contract):
    folder = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "LOG", "trim": {"enabled": True}}
    result = run_preflight(ON, NEWEST, {"talos": {"configContract": contract}}, patched(PARTITION, folder))
    key = ["nodeID" if contract == "v1.10" else "static"]
    assert result.problems == []
    assert kinds(result.configs[CONTROL_PLANE]) == {"STATE": ["nodeID"], "EPHEMERAL": key, "ETCD": key}
    assert volume_keys.settings(result.configs[CONTROL_PLANE], "LOG") == {}


@pytest.mark.usefixtures("newer_talosctls")
def test_patches_that_leave_etcds_partition_out_get_a_warning():
    assert run_preflight(NEWEST, patched(PARTITION)).problems == []
    (problem,) = run_preflight(NEWEST, patched(PARTITION, volume_patch("EPHEMERAL", (0, NODE_ID)))).problems
    assert (problem.warning, problem.path[-1], "etcd's data" in problem.cause) == (True, 0, True)


def kms(endpoint):
    return f"talos: {{diskEncryption: {{kmsEndpoint: '{endpoint}'}}}}"


MACHINE = "workers: {a: {machines: {m: {address: 192.0.2.21, installDisk: /dev/sda}}}}"
REFUSED = {
    "a passphrase for STATE": (["talos: {diskEncryption: {state: generated}}"], "state: Talos would write"),
    "no endpoint": (["talos: {diskEncryption: {state: kms}}"], "talos.diskEncryption.state: a KMS key needs"),
    "none for a pool": (["controlPlane: {diskEncryption: {ephemeral: kms}}"], "controlPlane.diskEncryption.ephemeral"),
    "an old Talos": (["talos: {version: v1.10.9, diskEncryption: {ephemeral: generated}}"], "1.11 or later"),
    "pods": ([ON, "workers: {a: {pods: {}}}"], "workers.a.diskEncryption: Talos encrypts no volume in a pod"),
    "a Service": ([kms("kms.vault.svc.cluster.local")], "on the node or in its cluster"),
    "the node itself": ([kms("grpc://127.0.0.1:4050")], "on the node or in its cluster"),
    "a Service's address": ([kms("grpc://10.96.0.50:4050")], "in kubernetes.serviceCidrs"),
    "a machine": ([kms("192.0.2.21:4050"), MACHINE], "an address of this cluster"),
    "the ingress": ([kms("203.0.113.7"), "openstack: {ingress: {floatingIp: 203.0.113.7}}"], "of this cluster"),
    "the API's name": ([kms("api.example:4050"), "kubernetes: {endpoint: api.example}"], "of this cluster"),
    "the tailnet": ([kms("kms.a.ts.net"), "tailscale: {authKey: tskey-auth-a}"], "on the tailnet"),
    "http": ([kms("http://kms.example")], "not the address of a KMS"),
    "no port": ([kms("grpc://kms.example")], "not the address of a KMS"),
    "a path": ([kms("https://kms.example/v1")], "not the address of a KMS"),
    "a login": ([kms("https://me:hunter2@kms.example")], "not the address of a KMS"),
}


@pytest.mark.parametrize(("changes", "words"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_work_is_refused(changes, words):
    (problem,) = (each for each in problems(*changes) if "diskEncryption" in each)
    assert words in problem
    assert "hunter2" not in problem


def test_an_endpoint_may_be_unknown_in_a_preview():
    change = "talos: {diskEncryption: {state: kms, kmsEndpoint: null}}"
    assert run_preflight(change, unknown=[("talos", "diskEncryption", "kmsEndpoint")]).problems == []
