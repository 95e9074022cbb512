"""A state that a full disk cut short, under the real Pulumi."""

import asyncio
import errno
import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pulumi
import pytest

from lab import environment
from talostack.clients import state_files
from talostack.errors import Locked, TalostackError
from talostack.project.engine import Engine
from talostack.resources import safekeeping
from talostack.resources.saved_state import SavedState

SECRET = "the key of a CA"
STRANGER = {"pid": 7, "username": "me", "hostname": "laptop", "timestamp": "2026-03-01T10:00:00Z"}


@pytest.fixture
def engine(tmp_path):
    variables = environment.for_pulumi(tmp_path) | {"PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS": "true"}
    (tmp_path / "Pulumi.yaml").write_text("name: project\nruntime: python\n")
    return Engine((shutil.which("pulumi", path=variables["PATH"]), "3.246.0"), tmp_path, variables, ())


@pytest.fixture
def stacks(tmp_path):
    return tmp_path / "pulumi-backend/.pulumi/stacks/project"


def store_a_secret(engine):
    engine.create("dev")
    engine.up("dev", lambda: pulumi.export("key", pulumi.Output.secret(SECRET)), print, [])


def rewrite(file, data):
    """As Pulumi does it."""
    file.with_name("draft").write_bytes(data)
    file.with_name("draft").replace(file)


def cut(*files):
    for file in files:
        rewrite(file, file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    ("variable", "name"), [("PLAIN", "dev.json"), ("GZIP", "dev.json.gz"), ("ZSTD", "dev.json.zst")]
)
def test_a_state_that_is_cut_short_is_named_never_taken_for_none_and_repaired(engine, stacks, variable, name):
    store_a_secret(engine := engine.with_variables({f"PULUMI_DIY_BACKEND_{variable}": "true"}))
    cut(stacks / name, stacks / f"{name}.bak")
    assert list(engine.stacks()) == ["dev"]
    with pytest.raises(TalostackError, match=r"cut short, as a full disk leaves it.*`talostack sweep`"):
        engine.snapshot("dev")
    engine.repair("dev")
    assert (engine.snapshot("dev").outputs, engine.was_repaired("dev")) == ({"key": SECRET}, True)
    assert not any(SECRET.encode() in file.read_bytes() for file in stacks.iterdir())
    engine.forget("dev", force=True)
    assert [*stacks.glob("*.whole"), *stacks.glob("*.cut")] == []


def test_a_repair_waits_for_a_lock_that_may_be_alive_and_unlock_leads_on(engine, stacks):
    store_a_secret(engine)
    cut(stacks / "dev.json")
    lock = stacks.parents[1] / "locks/organization/project/dev/theirs.json"
    lock.write_text(json.dumps(STRANGER))
    with pytest.raises(Locked, match=r"me@laptop.*`talostack unlock`"):
        engine.repair("dev")
    assert state_files.read(stacks / "dev.json") is None
    engine.unlock("dev")
    engine.repair("dev")
    assert engine.snapshot("dev").outputs == {"key": SECRET}


def test_a_lock_and_notes_that_were_never_written_are_no_obstacle(engine, stacks):
    engine.create("dev")
    (stacks.parents[1] / "locks/organization/project/dev/ours.json.1a.tmp").touch()
    (stacks / "dev.json.attrs").write_text("")
    with pytest.raises(TalostackError, match="cut short"):
        engine.snapshot("dev")
    engine.repair("dev")
    store_a_secret(engine)
    assert not engine.was_repaired("dev")


def test_without_any_whole_copy_the_way_out_is_a_backup(engine, stacks):
    engine.create("dev")
    cut(*stacks.glob("dev.json*"))
    with pytest.raises(TalostackError, match=r"no whole copy.*`talostack recover`"):
        engine.repair("dev")


def test_the_add_ons_states_are_repaired_too_and_no_other_clusters(engine, stacks):
    for name in ("dev.flux", "developer"):
        engine.create(name)
        shutil.copy(stacks / f"{name}.json", stacks / f"{name}.json.bak")
    cut(stacks / "dev.flux.json", stacks / "developer.json")
    replace(engine, inline_project=engine.folder).repair("dev")
    assert (engine.was_repaired("dev.flux"), engine.was_repaired("developer")) == (True, False)


def written(second, *urns):
    latest = {"manifest": {"time": f"2026-03-01T10:00:{second:02}.123456789Z"}, "resources": [{"urn": u} for u in urns]}
    return json.dumps({"checkpoint": {"latest": latest}}).encode()


def test_the_copy_is_the_newest_whole_state_and_never_goes_back(tmp_path):
    state, spare = state_files.StateFile(tmp_path / "dev.json", tmp_path / "backups"), tmp_path / "dev.json.bak"
    for own, pulumis, kept in (
        (written(2), written(1), written(2)),
        (b"", written(1), written(2)),
        (b"{", written(3), written(3)),
        (b"", b"", written(3)),
    ):
        rewrite(state.path, own)
        rewrite(spare, pulumis)
        state.keep()
        assert state.copy.read_bytes() == kept
    state.backups.mkdir()
    for name, content in (("dev.1.json", written(1)), ("dev.2.json", written(4)), ("dev.3.json", b"")):
        (state.backups / name).write_bytes(content)
    rewrite(spare, written(2))
    assert state.repair()
    assert state.path.read_bytes() == written(4)


@pytest.fixture
def require_stored(tmp_path, monkeypatch):
    """As in an update of a program whose file names a backend by a relative path."""
    (tmp_path / "Pulumi.yaml").write_text("name: project\nbackend: {url: 'file://./state?metadata=skip'}")
    (tmp_path / "state/.pulumi/stacks/project").mkdir(parents=True)
    (tmp_path / "state/.pulumi/meta.yaml").write_text("version: 1")
    (tmp_path / "program").mkdir()
    monkeypatch.chdir(tmp_path / "program")
    monkeypatch.delenv("PULUMI_BACKEND_URL", raising=False)
    monkeypatch.setattr(pulumi, "get_project", lambda: "project")
    monkeypatch.setattr(pulumi, "get_stack", lambda: "dev")
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: False)
    monkeypatch.setattr(state_files.StateFile, "keep_until", lambda *_: None)
    step = SimpleNamespace(urn=SimpleNamespace(future=lambda: asyncio.sleep(0, "secrets")))

    def run():
        safekeeping._state_file.cache_clear()
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(safekeeping.require_stored(None, step))
        finally:
            loop.close()
            safekeeping._state_file.cache_clear()

    return run


def test_the_work_stops_unless_the_secrets_are_safely_stored(require_stored, tmp_path, monkeypatch):
    state = tmp_path / "state/.pulumi/stacks/project/dev.json"
    with pytest.raises(TalostackError, match="Set PULUMI_BACKEND_URL"):
        require_stored()
    rewrite(state, written(1))
    with pytest.raises(TalostackError, match="the work stops"):
        require_stored()
    rewrite(state, written(2, "secrets"))

    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TalostackError, match=r"No space left.*Make room"):
        patch.setattr(os, "fsync", no_room)
        require_stored()
    require_stored()
    assert state.with_suffix(".json.whole").read_bytes() == written(2, "secrets")


def test_another_backend_is_trusted_unless_it_is_told_to_save_last(require_stored, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://bucket")
    require_stored()
    monkeypatch.setenv("PULUMI_SKIP_CHECKPOINTS", "true")
    saved = SavedState({"secrets": None})
    monkeypatch.setattr(SavedState, "read", lambda _: asyncio.sleep(0, saved))
    require_stored()
    saved.children.clear()
    with pytest.raises(TalostackError, match=r"PULUMI_SKIP_CHECKPOINTS.*Unset it"):
        require_stored()
