"""Encrypted machines: their keys through rotations, a lost state and a restore. The tests share one cluster."""

import base64

import pytest

from support.certificates import in_base64
from support.encryption import BY_DEFAULT, PLAIN, failed_mounts, keys_of, passphrase_of, reboot, volume_patch
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack, secret

CLOUD = False
pytestmark = pytest.mark.thorough
HEAD, WORKER = "vault-controlplane-1", "vault-general-1"
KMS = {"kms": {"endpoint": "https://kms.example"}}
ROTATIONS = {"talosCaGeneration": 2, "kubernetesCaGeneration": 2, "restartPods": False}
VARIABLES = {"TALOSTACK_BACKUP_PASSPHRASE": "the passphrase of the backups"}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("vault", 1, 1) | {"backup": {"to": "backups"}, "issueJoinToken": True}
    spec["talos"]["diskEncryption"] = {}
    spec["workers"]["general"]["diskEncryption"] = {"enabled": False}
    rack(lab, machines_of(spec))
    made = Stack(lab, tmp_path_factory.mktemp("vault"), {"vault": spec}, env=VARIABLES)
    made.up()
    made.save_credentials()
    return made


def test_a_machine_is_encrypted_only_once_its_generation_is_raised(lab, stack):
    assert (keys_of(stack, HEAD), keys_of(stack, WORKER)) == (BY_DEFAULT, PLAIN)
    del stack.spec["workers"]["general"]["diskEncryption"]
    assert "by raising its generation, which wipes the machine" in stack.up(ok=False)
    assert stack.events() == []
    stack.spec["nodeOverrides"][WORKER] = {"generation": 1}
    stack.up()
    assert (stack.who("reset"), keys_of(stack, WORKER), failed_mounts(lab)) == ([WORKER], BY_DEFAULT, [])


@continues(test_a_machine_is_encrypted_only_once_its_generation_is_raised)
def test_states_key_is_replaced_without_a_wipe_but_not_by_one_that_has_no_slot(lab, stack):
    pool = stack.spec["workers"]["general"]
    pool["configPatches"] = [volume_patch("STATE", (1, KMS))]
    stack.up()
    assert stack.who("down") == [WORKER]
    pool["diskEncryption"] = {"kmsEndpoint": KMS["kms"]["endpoint"]}
    lab.fault(WORKER, "kms-blocked")
    assert f"{WORKER} keeps its keys" in stack.up(ok=False)
    assert stack.ready_nodes() == [HEAD, WORKER]

    lab.fault(WORKER, "clear")
    stack.up()
    del pool["configPatches"]
    stack.resume()
    reboot(stack, WORKER)
    assert (keys_of(stack, WORKER), stack.who("reset")) == (BY_DEFAULT | {"STATE": ["kms"]}, [])
    assert failed_mounts(lab) == []
    stack.assert_settled()


def test_the_generated_key_outlasts_a_rotation_and_a_lost_state_and_a_restore_keeps_the_encryption(lab, stack):
    key, stack.spec["certificates"] = passphrase_of(stack, HEAD), ROTATIONS
    stack.up()
    file = stack.run("talostack", "backup").stdout.strip()
    stack.run("pulumi", "stack", "rm", "--force", "--yes", stack.name)
    stack.run("pulumi", "stack", "init", stack.name)
    stack.run("talostack", "recover", file)
    stack.save_credentials()
    stack.assert_settled()

    stack.spec["controlPlane"]["diskEncryption"] = {"enabled": False}
    with lab.harmed_on_purpose():
        stack.talosctl(
            HEAD, "reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=EPHEMERAL"
        )
        eventually(lambda: stack.story(HEAD, "reset", "boot")[-2:] == ["reset", "boot"])
    stack.run("talostack", "restore", file, "--yes")
    assert (keys_of(stack, HEAD), passphrase_of(stack, HEAD), failed_mounts(lab)) == (BY_DEFAULT, key, [])
    del stack.spec["controlPlane"]["diskEncryption"]
    stack.up()
    stack.assert_settled()


def test_a_worker_pool_is_encrypted_and_a_kms_that_needs_its_config_stops_the_first_node(lab, stack, tmp_path):
    machines = numbered("vault-extra", 1, 31)
    (node,), outputs = machines, stack.save_credentials()
    rack(lab, machines)
    spec = {"joinToken": secret(outputs["joinToken"]), "machines": machines, "timeouts": dict(TIMEOUTS)}
    spec |= {"talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}}
    pool = Stack(lab, tmp_path, {"extra": spec})
    pool.up()
    pool.assert_settled()
    stack._addresses[node] = machines[node]["address"]
    assert (keys_of(stack, node), passphrase_of(stack, node)) == (BY_DEFAULT, passphrase_of(stack, HEAD))

    own_ca = base64.b64decode(in_base64(days_old=1, days_left=30)).decode()
    spec["talos"] |= {"trustedCas": [own_ca], "diskEncryption": {"state": "kms", "kmsEndpoint": "private-kms.example"}}
    spec |= {"nodeOverrides": {node: {"generation": 1}}, "timeouts": TIMEOUTS | {"node": "45s"}}
    assert "A node asks STATE's KMS before it can read its config" in pool.up(ok=False)
    assert [(name, "unknown authority" in problem) for name, problem in failed_mounts(lab)] == [(node, True)]
