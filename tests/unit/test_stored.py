"""Pins what Talostack stores in users' state, clusters, clouds and backups, and the keys of `-o json`.

A Python name may change, but a file in tests/golden/stored may only gain a field. Children's names, and which verb each
child has, are pinned by the golden children.
"""

import ast
import base64
import hashlib
import importlib
import io
import json
import pkgutil
import tarfile
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

import talostack
from talostack import codec
from talostack.addons.openstack.stored import Credential, Task
from talostack.addons.rancher.stored import Entry, Imported, Membership
from talostack.addons.stored import WaitTask
from talostack.backup.client import age, archive
from talostack.backup.rules.schedule import Series
from talostack.backup.stored import Keys, LastBackupTask
from talostack.cli import printing
from talostack.cli.printing import Format
from talostack.nodes import tasks
from talostack.nodes.destroy_check import LeaseCheckTask
from talostack.operations.health import Verdict
from talostack.plan import awaited_pods, fixed, repairs, serial
from talostack.plan.binding import Shown
from talostack.plan.observed import KubeNode
from talostack.plan.stored import REPAIRS, Record, decode_digests, encode_digests
from talostack.plan.summary import Summary
from talostack.sources.commands import Link
from talostack.sources.openstack import stored
from talostack.sources.openstack.commands.hooks import CloudFacts
from talostack.sources.openstack.commands.images import BootImage
from talostack.sources.openstack.stored import DestroyTask
from talostack.spec.children import Child
from talostack.spec.join_token import JoinToken
from unit.declarations import declare

GOLDEN = Path(__file__).parents[1] / "golden" / "stored"


def rewriter(kind):
    return lambda text: codec.encode(codec.decode(kind, text))


def rewrite_join_token(text):
    token = JoinToken.decode("talostack-join-" + base64.b64encode(text.encode()).decode()).encode()
    return base64.b64decode(token.removeprefix("talostack-join-"), validate=True).decode()


def rewrite_awaited_pods(text):
    return awaited_pods.recorded(KubeNode("node", maintenance="cordoned by talostack", awaited=text)).encode()


# For each golden file, a function that reads a stored text and writes it again.
RECORDS = {
    "stdin-secrets": rewriter(tasks.SecretsTask),
    "stdin-authority": rewriter(tasks.CaTask),
    "stdin-bootstrap": rewriter(tasks.BootstrapTask),
    "stdin-claim": rewriter(tasks.ClaimTask),
    "stdin-converge": rewriter(tasks.NodeTask),
    "stdin-walk": rewriter(tasks.UpgradeTask),
    "stdin-rotate": rewriter(tasks.RotateTask),
    "stdin-new-key": rewriter(tasks.KeyTask),
    "stdin-rotate-keys": rewriter(tasks.RotateKeysTask),
    "stdin-prune": rewriter(tasks.PruneTask),
    "stdin-kubeconfig": rewriter(tasks.Access),
    "stdin-kubeconfig-recovered": rewriter(tasks.RecoveredAccess),
    "stdin-note-adoption": rewriter(tasks.AdoptionMode),
    "stdin-check-destroy": rewriter(DestroyTask),
    "stdin-check-lease": rewriter(LeaseCheckTask),
    "stdin-back-up": rewriter(LastBackupTask),
    "stdin-rancher-import": rewriter(Entry),
    "stdin-rancher-join": rewriter(Membership),
    "stdin-keep-credential": rewriter(Task),
    "stdin-wait-for-pods": rewriter(WaitTask),
    "stdout-secrets": rewriter(tasks.Identity),
    "stdout-authority": rewriter(tasks.NewCa),
    "stdout-new-key": rewriter(tasks.NewKey),
    "backup-keys": rewriter(Keys),
    "stdout-claim": rewriter(tasks.Claimed),
    "stdout-walk": rewriter(tasks.Progress),
    "stdout-rotate": rewriter(tasks.Rotated),
    "stdout-kubeconfig": rewriter(tasks.Credentials),
    "stdout-rancher-import": rewriter(Imported),
    "stdout-keep-credential": rewriter(Credential),
    "terms-for-command": rewriter(tasks.SessionSettings),
    "serial": rewriter(serial.Serial),
    "previewed-plan": rewriter(Shown),
    "join-token": rewrite_join_token,
    "node-record": lambda text: Record.decode(text, "node").encode(),
    "node-awaited-pods": rewrite_awaited_pods,
    "repairs": lambda text: repairs.encode(repairs.decode({REPAIRS: text})),
    "manifest-digests": lambda text: encode_digests(decode_digests(text)),
}


def golden(name):
    """Returns three texts: one with no default value, one with only the required keys, and that one written again."""
    return (GOLDEN / f"{name}.jsonl").read_text().splitlines()


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_is_written_back_byte_for_byte(name):
    full, _, _ = golden(name)
    assert RECORDS[name](full) == full


@pytest.mark.parametrize("name", RECORDS)
def test_keys_that_an_older_record_lacks_keep_their_defaults(name):
    _, least, with_defaults = golden(name)
    assert RECORDS[name](least) == with_defaults


@pytest.mark.parametrize(
    ("name", "kind"), [("bootstrap", tasks.BootstrapTask), ("claim", tasks.ClaimTask), ("converge", tasks.NodeTask)]
)
def test_the_state_keeps_the_same_part_of_a_task_that_goes_over_the_socket(name, kind):
    full, least, _ = golden(f"stdin-{name}")
    assert [
        tasks.with_ticket(tasks.saved_part(codec.decode(kind, text)), "ticket") for text in (full, least)
    ] == golden(f"stub-{name}")


def test_a_backup_keeps_its_members_and_its_manifest(monkeypatch):
    monkeypatch.setattr(age, "encrypt", lambda write, sealed, _: write(sealed))
    monkeypatch.setattr(age, "decrypted", lambda sealed, _: io.BytesIO(sealed.read()))
    members = {
        "manifest.json": (GOLDEN / "backup-manifest.json").read_bytes().rstrip(),
        "secrets.yaml": b"certs: {}",
        "declaration.json": b'{\n  "name": "prod"\n}',
        "etcd.snapshot": b"etcd" + hashlib.sha256(b"etcd").digest(),
    }
    stored, snapshot, written = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=stored, mode="w") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    archive.write(written, None, archive.read(stored, None, snapshot), snapshot)
    with tarfile.open(fileobj=io.BytesIO(written.getvalue())) as tar:
        assert [(entry.name, tar.extractfile(entry).read()) for entry in tar] == list(members.items())


def test_a_backup_keeps_its_file_name():
    assert Series("prod", "0123456789abcdef", "manual").name(86400) == "prod-19700102T000000Z-manual-01234567.tar.age"


def test_the_fixed_settings_keep_their_keys_and_values():
    assert fixed.fixed_settings(declare().spec) == {
        "name": "prod",
        "kubernetes.podCidrs": "10.244.0.0/16",
        "kubernetes.serviceCidrs": "10.96.0.0/12",
        "controlPlane": "the source openstack",
        "openstack.nodeFloatingIps": "controlPlane",
        "tailscale.tailnet": "none",
        "adoption": "none",
        "joinToken": "none",
    }
    adopted = fixed.fixed_settings(declare({"adoption": {"clusterName": "old"}}).spec)
    assert (adopted["adoption"], adopted["adoption.clusterName"]) == ("this section", "old")


def test_the_serial_keeps_its_annotation_and_its_digest():
    assert serial.Serial.parse("7-token").annotation == "7-token"
    inputs = {"openstack": {"externalNetwork": "public"}, "controlPlane": {"antiAffinity": "hard"}}
    pool = {"dataVolumes": {"a": {"sizeGb": 1}}, "extraNetworks": {"b": {}}, "addressPairs": ["10.0.0.9"], "count": 2}
    assert serial.cloud_digest(inputs | {"workers": {"general": pool}}) == "bd615428"


def test_cloud_resources_keep_their_tags_and_names():
    place = stored.stack_tags("prod", "my project", "dev")
    assert place == ["talostack:cluster=prod", "talostack:project=my_project~dff9bd4a", "talostack:stack=dev"]
    assert stored.cluster_metadata("prod") == {"talostack_cluster": "prod"}
    assert (stored.id_tag("abc"), stored.uploader_tag("abc")) == ("talostack:id=abc", "talostack:uploaded-by=abc")
    assert stored.name_in_cloud("prod", "abc") == "prod-ba7816bf"
    assert (stored.rule_name("prod"), stored.rule_name("prod", "abc", 443)) == (
        "prod-allow-nodes",
        "prod-allow-443-ba7816bf",
    )
    assert stored.first_contact_group("prod") == "prod-first-contact"
    assert stored.server_group_name("prod", "general", "soft") == "prod-general-soft"


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | tuple | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_stored_word_is_still_spelled_the_same():
    """Looks among the provider's string literals and constants, so that a word may move to another module."""
    found = {child.of("") for child in Child}
    for each in pkgutil.walk_packages(talostack.__path__, "talostack."):
        module = importlib.import_module(each.name)
        tree = ast.parse(Path(module.__file__).read_text())
        found |= {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        found |= set(strings_in([value for name, value in vars(module).items() if name.isupper()]))
    words = json.loads((GOLDEN / "words.json").read_text())
    assert [(place, word) for place, group in words.items() for word in group if word not in found] == []


def example(kind):
    """Builds a value of the type in which every nested record is present."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{each.name: example(hints[each.name]) for each in fields(kind)})
    if type(None) in arguments:
        return example(arguments[0])
    if origin in (list, tuple):
        return [example(arguments[0])]
    return {"KEY": example(arguments[1])} if origin else None


@pytest.mark.parametrize(
    ("name", "kind"),
    [("plan", Summary), ("check", Verdict), ("doctor-link", Link), ("doctor-cloud", CloudFacts), ("image", BootImage)],
)
def test_json_output_keeps_its_keys(name, kind, capsys):
    printing.emit(example(kind), Format.JSON)
    assert json.loads(capsys.readouterr().out) == json.loads((GOLDEN / "json-output.json").read_text())[name]
