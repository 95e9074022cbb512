"""The rotation of the API servers' keys on three control planes with an old contract. The tests share a cluster."""

import json

import pytest

from support import keys, leaks, stored_secrets
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import KINDS, SECRETS_KEY
from talostack.spec import bundle

CLOUD = False
pytestmark = pytest.mark.thorough
TALOS, WORKER = "v1.14.1", "prod-general-1"
HEADS = {f"prod-controlplane-{number}": f"192.0.2.1{number}" for number in (1, 2, 3)}
FIRST, SECOND, THIRD = HEADS


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("prod", workers=1, talos=TALOS)
    spec["talos"]["configContract"] = "v1.11"
    rack(lab, machines_of(spec), TALOS)
    variables = {"TALOSTACK_BACKUP_PASSPHRASE": "the passphrase of the backups"}
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec}, env=variables)
    stack.up()
    stack.first_bundle = stack.save_credentials()["secretsBundle"]
    keys.add_secrets(stack)
    stack.first_tokens = keys.tokens(stack)
    return stack


def configs(stack):
    answers = (stack.talosctl(name, "get", "machineconfig", "v1alpha1", "-o", "json") for name in HEADS)
    return [MachineConfig.parse(json.loads(answer)["spec"]) for answer in answers]


def kill_after(stack, applies):
    stack.up_until(lambda: len(stack.who("apply")) >= applies)


def assert_every_api_server_reads_everything(stack, more=()):
    for address in HEADS.values():
        listing = stack.kubectl("get", "secrets", "-o", "name", "--server", f"https://{address}:6443")
        assert {f"secret/{name}" for name in (*keys.NOTES, *more)} <= set(listing.split())


def assert_rotated(stack):
    new = stack.outputs()["secretsBundle"]
    keys.assert_only_new_keys(stack, stack.first_bundle, new, running := configs(stack), HEADS[FIRST])
    assert [config.of_kind(*(kind.document for kind in KINDS.values())) for config in running] == [[], [], []]
    assert keys.are_accepted(stack, stack.first_tokens) == [False, False]
    return new


def test_in_the_middle_of_the_switch_every_api_server_reads_what_any_writes(stack):
    stack.spec["certificates"] = dict(keys.GENERATIONS)
    assert "First rotate the Secrets key, the service account key and the aggregator CA" in stack.preview()
    kill_after(stack, 2)
    kill_after(stack, 3)
    for name, address in HEADS.items():
        literal, server = f"--from-literal=word={name}", f"--server=https://{address}:6443"
        stack.kubectl("create", "secret", "generic", name, literal, server)
    assert_every_api_server_reads_everything(stack, HEADS)
    found, old = keys.stored(stack, HEADS[FIRST]), bundle.parse(stack.first_bundle)["secrets"]
    is_old = [stored_secrets.is_under(found[f"default/{name}"], old["secretboxencryptionsecret"]) for name in HEADS]
    assert (is_old[0], is_old[2]) == (False, True)
    stack.backup = stack.run("talostack", "backup", "--to", "backups").stdout.strip()


@continues(test_in_the_middle_of_the_switch_every_api_server_reads_what_any_writes)
def test_the_brake_holds_it_and_a_control_plane_that_is_rebuilt_meanwhile_gets_both_keys(stack):
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake=on")
    stack.up()
    assert stack.who("apply") == []
    assert "rotate the Secrets key" in stack.outputs()["waiting"][0]
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")

    stack.spec["nodeOverrides"][THIRD] = {"generation": 1}
    assert "Run `pulumi up` again" in stack.up(ok=False)
    assert len(SECRETS_KEY.read(configs(stack)[2]).accepted) == 2
    assert_every_api_server_reads_everything(stack, HEADS)


@continues(test_the_brake_holds_it_and_a_control_plane_that_is_rebuilt_meanwhile_gets_both_keys)
def test_after_a_kill_in_each_later_stage_only_the_new_keys_are_left(lab, stack):
    seen = len(lab.journal())
    stack.up_until("encrypting every Secret again")
    stack.up_until((WORKER, "cordon"))
    assert keys.are_accepted(stack, stack.first_tokens) == [False, True]
    kill_after(stack, 2)
    stack.up()
    assert sorted(entry["node"] for entry in lab.journal()[seen:] if entry["event"] == "down") == [*HEADS, WORKER]
    new = assert_rotated(stack)
    stack.assert_settled()
    assert leaks.leaked(leaks.needles(new), {"state": stack.export(), "output": "".join(stack.transcript)}) == []

    stack.spec["certificates"]["secretsKeyGeneration"] = 1
    output = stack.preview(ok=False)
    stack.spec["certificates"]["secretsKeyGeneration"] = 2
    assert "certificates.secretsKeyGeneration" in output


@continues(test_after_a_kill_in_each_later_stage_only_the_new_keys_are_left)
def test_the_backup_from_the_middle_restores_and_brings_no_old_key_back(lab, stack):
    for name in (SECOND, THIRD):
        lab.fault(name, "power-off")
        stack.spec["nodeOverrides"][name] = {"generation": 2}
    rack(lab, {name: {"address": HEADS[name]} for name in (SECOND, THIRD)}, TALOS)
    stack.run("talostack", "restore", stack.backup, "--yes", timeout=1200)
    assert_every_api_server_reads_everything(stack, HEADS)
    assert_rotated(stack)
    stack.up()
    assert stack.events("down") == []
    stack.assert_settled()
