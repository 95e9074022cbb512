"""Backups and restores across the rotation of a key."""

import hashlib
import io
from types import SimpleNamespace

import pytest

from talostack.backup.client import age, archive
from talostack.backup.rules import keys
from talostack.backup.rules.restore import Etcd, Observation
from talostack.backup.steps import restore
from talostack.backup.steps.restore import Restore
from talostack.backup.stored import Contents, Manifest
from talostack.errors import TalostackError
from talostack.machineconfig.keys import AGGREGATOR_CA, KINDS, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring
from talostack.nodes.tasks import Target
from unit.api_server_keys import AES, CONTRACT, NEW, OLD, bundle_of, config_with

BOTH = Keyring(SECRETS_KEY, NEW[SECRETS_KEY], (OLD[SECRETS_KEY],))


def backup(given, running=None):
    secrets = bundle_of(given)
    used = keys.in_snapshot(secrets, [config_with(running or given)])
    return Contents(Manifest("prod", "id", 0, CONTRACT), secrets, {}, used)


def work(contents, current, rotated=(), declared=None):
    return keys.work(contents, bundle_of(current), rotated, [config_with(declared or current)], CONTRACT, ())


def test_a_backup_from_the_middle_of_a_rotation_holds_both_keys(monkeypatch):
    monkeypatch.setattr(age, "encrypt", lambda write, sealed, _: write(sealed))
    monkeypatch.setattr(age, "decrypted", lambda sealed, _: io.BytesIO(sealed.read()))
    contents, file = backup(OLD, OLD | {SECRETS_KEY: BOTH}), io.BytesIO()
    archive.write(file, None, contents, io.BytesIO(b"etcd" + hashlib.sha256(b"etcd").digest()))
    assert (archive.read(file, None).keys, backup(OLD).keys) == (list(BOTH.accepted), [])
    assert work(contents, OLD).borrowed == (NEW[SECRETS_KEY],)
    assert work(contents, NEW).borrowed == (OLD[SECRETS_KEY],)


@pytest.mark.parametrize("rotated", [KINDS, ()], ids=["by this state", "before a recovery"])
def test_an_older_backup_lends_only_its_key_for_secrets(rotated):
    old = OLD | {SECRETS_KEY: f"aescbc:key1:{AES}"}
    own, signers = Keyring(SECRETS_KEY, NEW[SECRETS_KEY]), (SERVICE_ACCOUNT_KEY, AGGREGATOR_CA)
    assert work(backup(old), NEW, rotated) == keys.KeyWork(CONTRACT, own, (old[SECRETS_KEY],), signers)


def test_a_cluster_that_never_rotated_is_left_alone_even_with_keys_from_a_patch():
    patched = OLD | {SECRETS_KEY: f"secretbox:mine:{AES}"}
    assert (work(backup(OLD), OLD), work(backup(OLD, patched), OLD, declared=patched)) == (None, None)


def test_a_control_plane_that_cannot_hold_two_keys_is_refused():
    needed, seen = work(backup(OLD), NEW), [Observation("cp1", "metal", Etcd.GONE)]
    keys.require_room(needed, seen, "v1.14.1")
    with pytest.raises(TalostackError, match=r"would run Talos v1\.13\.9, which cannot hold both"):
        keys.require_room(needed, seen, "v1.13.9")


def test_a_state_with_older_keys_than_the_backup_is_refused():
    assert "new tokens" in keys.rotation_warning({}, {SERVICE_ACCOUNT_KEY.name: 2})
    with pytest.raises(TalostackError, match="newer Secrets key than the state"):
        keys.rotation_warning({SECRETS_KEY.name: 2}, {})


@pytest.mark.parametrize("ring", [Keyring(SECRETS_KEY, NEW[SECRETS_KEY]), BOTH], ids=["ended", "in its switch"])
def test_a_survivor_of_a_rotation_that_the_state_has_missed_gets_the_backups_key(ring):
    def with_survivor(ring):
        seen = [Observation("cp1", "metal", Etcd.DATA, secrets_key=ring), Observation("cp2", "metal", Etcd.GONE)]
        return keys.work(backup(OLD), bundle_of(OLD), (), [config_with(OLD)], CONTRACT, seen)

    own = Keyring(SECRETS_KEY, OLD[SECRETS_KEY])
    assert (with_survivor(ring), with_survivor(own)) == (keys.KeyWork(CONTRACT, own), None)


def test_the_workers_rejoin_before_a_secret_is_written_as_they_run_the_admission_webhooks(monkeypatch):
    story, nodes = [], [Target("cp1", "", control_plane=True), Target("w1", "", control_plane=False)]
    for name in ("_disarm", "_revive_etcd", "_renew_manifests", "_set_mark"):
        monkeypatch.setattr(Restore, name, lambda *_: None)
    monkeypatch.setattr(Restore, "_correct_nodes", lambda *_: [])
    monkeypatch.setattr(Restore, "_rejoin", lambda _, target, __: story.append(target.name))
    monkeypatch.setattr(restore.health, "wait_until_serving", lambda *_: None)
    monkeypatch.setattr(restore.keys, "finish", lambda *_: story.append("keys"))
    session = SimpleNamespace(deadlines=SimpleNamespace(node=1, safe=1), close=lambda: None)
    Restore(session, io.BytesIO(), nodes, work(backup(OLD), NEW)).finish({}, "1.34.3")
    assert story == ["cp1", "w1", "keys"]
