"""Clusters of one node shed their keys: an adopted one from before Talos 1.3, and one with the newest contract."""

import json
import shutil

import pytest
import yaml

from support import keys
from support.command import Folder
from support.hand_built import HandBuilt, eventually
from support.manual import Reader, snippet
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack
from talostack.backup.client import age, archive
from talostack.machineconfig.config import MachineConfig

CLOUD = False
pytestmark = pytest.mark.thorough
TALOS, HEAD, ADDRESS = "v1.14.1", "old-cp1", "192.0.2.31"
AES = "b2xkIGtleSBvZiB0aGlydHktdHdvIGJ5dGVzLi4uLi4="


@pytest.fixture(scope="module")
def old(lab, tmp_path_factory):
    """Most of its Secrets are under an AES-CBC key, and a later one is under a secretbox key."""
    cluster = HandBuilt(lab, tmp_path_factory.mktemp("old"), ADDRESS, talos="v1.11.6", kubernetes="1.34.3")
    cluster.version = "v1.12.6"
    settings = {"aescbcEncryptionSecret": AES, "secretboxEncryptionSecret": {"$patch": "delete"}}
    install = {"install": {"image": "ghcr.io/siderolabs/installer:v1.12.6"}}
    cluster.add(HEAD, ADDRESS, "controlplane", {"cluster": settings, "machine": install})
    cluster.bootstrap(HEAD)
    eventually(cluster.ready_nodes)
    keys.add_secrets(cluster)
    assert keys.stored(cluster, ADDRESS)["default/note-0"].startswith(b"k8s:enc:aescbc:v1:key1:")
    secrets = yaml.safe_load((cluster.folder / "secrets.yaml").read_text())
    cluster.patch(HEAD, {"cluster": {"secretboxEncryptionSecret": secrets["secrets"]["secretboxencryptionsecret"]}})
    secrets["secrets"]["aescbcencryptionsecret"] = AES
    cluster.bundle = yaml.safe_dump(secrets)
    return cluster


@pytest.fixture(scope="module")
def prod(lab, old, tmp_path_factory):
    prod = Folder(lab, tmp_path_factory.mktemp("prod"))
    prod.run("adopt", old.folder / "talosconfig", "--endpoint", ADDRESS)
    with prod.editing() as spec:
        spec["adoption"] |= {"locked": False, "mayReset": True}
        spec["timeouts"] = dict(TIMEOUTS)
    prod.run("converge")
    old.kubectl("create", "secret", "generic", "later", "--from-literal=word=later")
    old.tokens, prod.backup = keys.tokens(old), prod.run("backup", "--to", old.folder).stdout.strip()
    return prod


def saved_bundle(prod):
    """Returns the state's bundle, as a new backup has it."""
    passphrase = yaml.safe_load((prod.path / "secrets.yaml").read_text())["state"]["passphrase"]
    with (prod.path / prod.run("backup").stdout.strip()).open("rb") as file:
        return archive.read(file, age.Keys.of({age.PASSPHRASE: passphrase})).bundle


def assert_rotated(old, prod):
    config = MachineConfig.parse(old.spec(HEAD, "machineconfig", "v1alpha1"))
    keys.assert_only_new_keys(old, old.bundle, saved_bundle(prod), [config], ADDRESS)
    assert (AES in config.dump(), "later" in keys.words(old)) == (False, True)
    assert keys.are_accepted(old, old.tokens) == [False, False]
    assert "cluster: unchanged" in prod.run("plan").stdout


def test_an_old_talos_is_refused_and_after_its_upgrade_both_old_keys_go(old, prod):
    with prod.editing() as spec:
        spec["certificates"] = keys.GENERATIONS | {"restartPods": False}
    assert "Upgrade the control planes to Talos 1.14" in prod.run("plan", status=2).stderr

    with prod.editing() as spec:
        spec["talos"]["version"] = TALOS
        for holder in (spec["talos"], spec["controlPlane"]):
            holder.pop("installer", None)
    prod.run("converge", status=1)
    assert "has to get Talos 1.14 first" in prod.transcript[-1]
    boots = len(old.events(HEAD, "down"))
    prod.run("converge")
    assert len(old.events(HEAD, "down")) == boots
    assert_rotated(old, prod)


@continues(test_an_old_talos_is_refused_and_after_its_upgrade_both_old_keys_go)
def test_a_recovery_from_the_older_backup_takes_the_keys_from_the_nodes(old, prod):
    applies = len(old.events(HEAD, "apply"))
    shutil.rmtree(prod.path / ".talostack")
    prod.run("recover", prod.backup)
    assert len(old.events(HEAD, "apply")) == applies
    assert_rotated(old, prod)


@continues(test_a_recovery_from_the_older_backup_takes_the_keys_from_the_nodes)
def test_the_older_backup_restores_and_its_secrets_move_to_the_new_key(lab, old, prod):
    lab.fault(HEAD, "power-off")
    rack(lab, {HEAD: {"address": ADDRESS}}, TALOS)
    with prod.editing() as spec:
        spec["nodeOverrides"] = {HEAD: {"generation": 1}}
    assert "its Secrets get new tokens" in prod.run("restore", prod.backup, "--yes").stderr
    prod.run("converge")
    assert_rotated(old, prod)


def test_one_update_replaces_every_ca_and_key_that_can_change_under_the_newest_contract(lab, tmp_path):
    spec = metal_declaration("new", 1, 1, TALOS)
    spec["talos"]["configContract"] = "v1.14"
    rack(lab, machines_of(spec), TALOS)
    stack = Stack(lab, tmp_path, {"new": spec})
    stack.up()
    before = stack.save_credentials()["secretsBundle"]
    keys.add_secrets(stack)
    tokens = keys.tokens(stack)

    spec |= yaml.safe_load(snippet("certificates.md#rotate-a-key"))
    spec["certificates"] |= yaml.safe_load(snippet("certificates.md#rotate-a-ca"))["certificates"]
    stack.preview()
    Reader(lab, stack.folder).follow("certificates.md#rotate-a-key", timeout=1500)
    after = stack.save_credentials()["secretsBundle"]
    running = json.loads(stack.talosctl("new-controlplane-1", "get", "machineconfig", "v1alpha1", "-o", "json"))
    keys.assert_only_new_keys(stack, before, after, [MachineConfig.parse(running["spec"])], "192.0.2.11")
    assert keys.are_accepted(stack, tokens) == [False, False]
    stack.assert_settled()
