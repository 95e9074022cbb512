import hashlib
import io
import random
import subprocess
import tarfile
from pathlib import Path

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from lab.install import servers
from talostack import codec
from talostack.backup.client import age, age_passphrase, archive
from talostack.backup.client.age import Encryption, Keys, Unreadable
from talostack.backup.stored import Contents, Manifest
from talostack.errors import TalostackError
from talostack.spec import bundle, checks
from talostack.spec.parse import parse

PASSPHRASE = "correct hörse"
CONTENTS = Contents(
    Manifest("prod", "0123456789abcdef", 1.5, "v1.12", {"os": 2}, 2.5, "1.34.3", {"prod-controlplane-1": "v1.12.6"}),
    "cluster: {secret: the-bundles-secret}\n",
    {"name": "prod", "controlPlane": {"count": 3}},
)
DATA = random.Random(0).randbytes(200 * 1024)
SNAPSHOT = DATA + hashlib.sha256(DATA).digest()
CHUNK = 64 * 1024


@pytest.fixture(autouse=True)
def cheap_passphrase(monkeypatch):
    monkeypatch.setattr(age_passphrase, "_WORK", 4)
    monkeypatch.setenv(age.PASSPHRASE, PASSPHRASE)


@pytest.fixture(params=["passphrase", "recipient"])
def lock(request):
    return Encryption.of([str(pyrage.x25519.Identity.generate().to_public())] * (request.param == "recipient"))


def written(lock, snapshot=SNAPSHOT):
    archive.write(sealed := io.BytesIO(), lock, CONTENTS, io.BytesIO(snapshot))
    return sealed.getvalue()


def test_a_backup_gives_back_what_was_put_in_and_shows_none_of_it(lock):
    sealed, snapshot = written(lock), io.BytesIO()
    assert archive.read(io.BytesIO(sealed), lock.keys, snapshot) == CONTENTS
    assert snapshot.getvalue() == SNAPSHOT
    assert not any(part in sealed for part in (b"the-bundles-secret", b"prod-controlplane", DATA[:16]))


def test_every_cut_and_every_changed_byte_is_refused(lock):
    sealed = written(lock)
    payload = sealed.index(b"\n", sealed.index(b"\n--- ") + 1) + 17
    between_chunks = range(payload, len(sealed), CHUNK + 16)
    places = [*range(payload + 2), *between_chunks, len(sealed) // 2, len(sealed) - 1]
    cut = [sealed[:place] for place in places]
    changed = [sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :] for place in places]
    for damaged in (*cut, *changed, sealed + b"\n", sealed.replace(b"\n", b"\r\n")):
        with pytest.raises(Unreadable):
            archive.read(io.BytesIO(damaged), lock.keys)


def test_a_snapshot_that_etcd_does_not_vouch_for_is_refused(lock):
    for snapshot in (SNAPSHOT[:-1], b"x" + SNAPSHOT[1:], hashlib.sha256().digest(), b""):
        with pytest.raises(Unreadable, match="etcd's own checksum"):
            archive.read(io.BytesIO(written(lock, snapshot)), lock.keys)


def test_a_later_format_and_other_files_are_named_as_such(lock, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(codec, "FORMAT", 2)
        sealed = written(lock)
    with pytest.raises(Unreadable, match="format 2, which takes a newer Talostack"):
        archive.read(io.BytesIO(sealed), lock.keys)
    age.encrypt(lambda plain: plain.write(DATA), other := io.BytesIO(), lock)
    with pytest.raises(Unreadable, match="not a backup of Talostack's"):
        archive.read(other, lock.keys)
    with pytest.raises(Unreadable, match="not an age file"):
        archive.read(io.BytesIO(SNAPSHOT), lock.keys)


def test_a_missing_or_wrong_key_is_told_apart_from_damage(lock):
    strangers = Keys("another", [pyrage.x25519.Identity.generate()])
    for keys, words in ((Keys(), "is not set|no --identity"), (strangers, "not its passphrase|none of its recipients")):
        with pytest.raises(Unreadable, match=words):
            archive.read(io.BytesIO(written(lock)), keys)


def test_there_is_no_backup_without_a_key(monkeypatch):
    monkeypatch.setenv(age.PASSPHRASE, "")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")
    with pytest.raises(TalostackError, match="always encrypted"):
        Encryption.of([])


def test_the_states_passphrase_locks_a_backup_that_has_no_key_of_its_own(tmp_path):
    (tmp_path / "file").write_text("that of the state\n")
    own, in_file = {age.PASSPHRASE: PASSPHRASE}, {"PULUMI_CONFIG_PASSPHRASE_FILE": str(tmp_path / "file")}
    for state in ({"PULUMI_CONFIG_PASSPHRASE": "that of the state"}, in_file):
        sealed = written(Encryption.of([], state))
        for keys in (Keys("that of the state"), Keys.of(state), Keys.of(state | own)):
            assert archive.read(io.BytesIO(sealed), keys) == CONTENTS
        with pytest.raises(Unreadable, match="not its passphrase"):
            archive.read(io.BytesIO(written(Encryption.of([], state | own))), Keys.of(state))


@pytest.mark.parametrize("size", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK])
def test_the_passphrase_stream_is_what_rage_reads(size):
    age_passphrase.encrypt(io.BytesIO(DATA[:size]), sealed := io.BytesIO(), PASSPHRASE)
    assert pyrage.passphrase.decrypt(sealed.getvalue(), PASSPHRASE) == DATA[:size]


@pytest.mark.thorough
def test_the_passphrase_stream_reads_what_rage_wrote():
    """rage makes its key take seconds, whatever the machine."""
    sealed = io.BytesIO(pyrage.passphrase.encrypt(DATA[: 2 * CHUNK], PASSPHRASE))
    age_passphrase.decrypt(sealed, plain := io.BytesIO(), PASSPHRASE)
    assert plain.getvalue() == DATA[: 2 * CHUNK]


def test_each_recipient_opens_it_here_and_with_age_and_tar(tmp_path):
    own, ssh = tmp_path / "age.key", tmp_path / "ssh.key"
    subprocess.run([servers.age() / "age-keygen", "-o", own], check=True, capture_output=True)
    key, openssh = ed25519.Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH
    ssh.write_bytes(key.private_bytes(serialization.Encoding.PEM, openssh, serialization.NoEncryption()))
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    sealed = written(
        Encryption.of([str(age.identities(own.read_text())[0].to_public()), public.decode() + " me@laptop"])
    )
    for file in (own, ssh):
        keys = Keys(identities=age.identities(file.read_text().replace("\n", "\r\n")))
        assert archive.read(io.BytesIO(sealed), keys) == CONTENTS
        done = subprocess.run([servers.age() / "age", "-d", "-i", file], input=sealed, check=True, capture_output=True)
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tar:
            assert tar.getnames() == ["manifest.json", "secrets.yaml", "declaration.json", "etcd.snapshot"]
            assert tar.extractfile("etcd.snapshot").read() == SNAPSHOT


def test_a_backup_of_the_first_format_opens_whole():
    """`talostack backup` wrote it, of a cluster in the lab that is long gone. It is never written again."""
    file, snapshot = Path(__file__).parents[2] / "fixtures/backups/format-1.tar.age", io.BytesIO()
    contents = archive.read(io.BytesIO(file.read_bytes()), Keys("the passphrase of the backups"), snapshot)
    manifest = contents.manifest
    assert (manifest.name, manifest.cluster_id[:8], manifest.contract) == ("bare", "6e483d38", "v1.12")
    assert (manifest.kubernetes, manifest.talos) == ("1.34.3", {"bare-controlplane-1": "v1.12.6"})
    assert (manifest.generations, manifest.created < manifest.taken) == ({"os": 1, "k8s": 1}, True)
    assert all(bundle.ca(contents.bundle, kind).key for kind in bundle.CAS)
    declaration = parse(contents.declaration, manifest.name)
    assert (checks.check(declaration), declaration.spec.backup.to) == ([], "backups")
    assert b"/registry/secrets/default/kept" in snapshot.getvalue()


def test_a_backup_that_3332ccc_wrote_opens_whole():
    """Of a cluster on the lab's OpenStack, which is long gone. It is never written again."""
    file, snapshot = Path(__file__).parents[2] / "fixtures/backups/3332ccc.tar.age", io.BytesIO()
    contents = archive.read(io.BytesIO(file.read_bytes()), Keys("the passphrase of the backups"), snapshot)
    manifest = contents.manifest
    assert (manifest.name, manifest.contract, manifest.generations) == ("prod", "v1.12", {"os": 1, "k8s": 1})
    assert (manifest.kubernetes, manifest.talos) == ("1.34.3", {"prod-controlplane-1": "v1.12.6"})
    assert manifest.created < manifest.taken
    assert all(bundle.ca(contents.bundle, kind).key for kind in bundle.CAS)
    declaration = parse(contents.declaration, manifest.name)
    spec = declaration.spec
    assert (declaration.problems, spec.backup.to, spec.rollout.backup) == ((), "backups", True)
    assert (spec.deletion_protection, spec.workers["general"].data_volumes["db"].size_gb) == (True, 1)
    assert b"/registry/secrets/default/kept" in snapshot.getvalue()
