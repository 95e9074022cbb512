"""Saving an etcd that runs, and serves no client."""

import hashlib
import sys
import tempfile
from types import SimpleNamespace

import pytest

from talostack.backup.rules.schedule import DESTROY, MANUAL
from talostack.backup.steps import backup
from talostack.clients.talos import snapshots
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.machineconfig.config import MachineConfig


def copied(tmp_path, printed):
    """By a talosctl that prints the value of this expression."""
    (script := tmp_path / "talosctl").write_text(f"#!{sys.executable}\nimport os\nos.write(1, {printed})")
    script.chmod(0o755)
    with tempfile.TemporaryFile() as snapshot:
        snapshot.write(b"what another member's attempt left" * 99)
        snapshots.copy_database(Talos(Talosctl(str(script), "v1.12.6"), "context: none"), "10.0.0.1", snapshot)
        snapshot.seek(0)
        return snapshot.read()


def test_the_copy_ends_with_its_checksum_as_a_snapshot_does(tmp_path):
    content = bytes(range(256)) * 4
    assert copied(tmp_path, "bytes(range(256)) * 4") == content + hashlib.sha256(content).digest()


@pytest.mark.parametrize(
    ("printed", "words"), [("os.urandom(4096)", "changed"), ("bytes(4000)", "cut short"), ("b''", "cut short")]
)
def test_a_torn_copy_gets_none(tmp_path, printed, words):
    with pytest.raises(TalosError, match=words):
        copied(tmp_path, printed)


@pytest.mark.parametrize("kind", [MANUAL, DESTROY])
@pytest.mark.parametrize(("answering", "expected"), [([], ("copy_database", "a")), (["b"], ("save", "b"))])
def test_only_a_member_that_answers_is_asked_for_a_snapshot(monkeypatch, kind, answering, expected):
    done, seen = [], SimpleNamespace(config=MachineConfig([{"version": "v1alpha1", "machine": {}}]), version="v1.12.6")
    talos = SimpleNamespace(
        machines=lambda _: {"a": seen, "b": seen},
        etcd_is_waiting=lambda _: False,
        etcd_statuses=lambda _: dict.fromkeys(answering, SimpleNamespace(votes=False)),
    )
    for way in ("save", "copy_database"):
        monkeypatch.setattr(snapshots, way, lambda _, address, __, way=way: done.append((way, address)))
    endpoints, deadlines = SimpleNamespace(control_planes=[]), SimpleNamespace(safe=0)
    backup._snapshot(SimpleNamespace(talos=talos, endpoints=endpoints, deadlines=deadlines, log=print), kind, None)
    assert done == [expected]
