"""Which runs take a backup, and where it goes. The cluster is a stand-in that only writes a file."""

import asyncio
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pulumi
import pytest

from talostack import codec
from talostack.backup.client import age, stores
from talostack.backup.resources import backups
from talostack.backup.rules.schedule import DESTROY, UPDATE, UPGRADE, Series
from talostack.backup.steps import backup
from talostack.backup.stored import LastBackupTask, Manifest
from talostack.component import protection
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import tasks
from talostack.nodes.context import Mode, RunContext
from talostack.nodes.session import Session
from talostack.spec.parse import parse
from unit.declarations import SMALLEST
from unit.sessions import session_settings

ACCESS = SimpleNamespace(settings=session_settings(0))
PLACE = {"backup": {"to": "mine"}}


@pytest.fixture(autouse=True)
def said(monkeypatch, tmp_path):
    def take(_, order, __=None):
        age.Encryption.of(order.recipients)
        with stores.at(order.place).drafting(name := order.series.name(time.time())):
            return name

    lines = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(age.PASSPHRASE, raising=False)
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "that of the state")
    monkeypatch.setattr(backup, "take", take)
    monkeypatch.setattr(backup, "is_possible", lambda _: True)
    for level in ("info", "warn"):
        monkeypatch.setattr(pulumi.log, level, lambda words, *_, **__: lines.append(words))
    return lines


class Steps:
    """Runs each step in this process."""

    async def run(self, _verb, task, _reason):
        printed = codec.encode(backup.take_for_update(Session(task.access, print), task))
        return SimpleNamespace(stdout=SimpleNamespace(future=AsyncMock(return_value=printed)))


def upgrade(inputs):
    """Of Talos, and then of Kubernetes."""
    declaration = parse(SMALLEST | inputs, "prod")
    cluster = SimpleNamespace(
        spec=declaration.spec,
        declaration=declaration,
        identity=tasks.Identity("0123456789abcdef", 0, ""),
        renderer=SimpleNamespace(contract="v1.12"),
        owns_control_plane=True,
    )
    taker = backups.RolloutBackups(None, Steps(), declaration, protection.backup_contents(cluster), ACCESS)
    for _ in range(2):
        asyncio.run(taker.before(UPGRADE))
        taker.outdate()


def destroy(mode=Mode.DESTROY):
    task = LastBackupTask(ACCESS, Manifest("prod", "0123456789abcdef", 0, "v1.12"), "", "{}", "mine", [])
    backup.take_last(task, RunContext(mode), print)


def places(tmp_path):
    return {file.parent.name for file in tmp_path.glob("*/*.tar.age")}


@pytest.mark.parametrize(
    ("inputs", "variables", "expected"),
    [
        (PLACE, {}, {"mine"}),
        (PLACE, {backup.BY_COMMAND: "1"}, {"mine"}),
        ({}, {backup.BY_COMMAND: "1"}, {".talostack-backups"}),
        (PLACE, {backup.SKIP: "1"}, set()),
        (PLACE, {backup.SKIP: "0"}, {"mine"}),
        (PLACE | {"rollout": {"backup": False}}, {backup.BY_COMMAND: "1"}, set()),
    ],
)
def test_an_upgrade_takes_one_wherever_there_is_a_place(monkeypatch, tmp_path, inputs, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    upgrade(inputs)
    assert places(tmp_path) == expected


def test_a_program_without_a_place_is_told_once(tmp_path, said):
    upgrade({})
    assert (places(tmp_path), said) == (set(), ["No backup is taken before the upgrade. Set backup.to for one."])


@pytest.mark.parametrize("run", [lambda: upgrade(PLACE), destroy], ids=["upgrade", "destroy"])
def test_a_stack_without_any_key_is_given_ways_out_that_work(monkeypatch, tmp_path, run):
    monkeypatch.delenv("PULUMI_CONFIG_PASSPHRASE")
    with pytest.raises(TalostackError, match=rf"or {age.PASSPHRASE}\.\n.*set {backup.SKIP}=1"):
        run()
    for name, expected in ((backup.SKIP, set()), (age.PASSPHRASE, {"mine"})):
        with monkeypatch.context() as way_out:
            way_out.setenv(name, "1")
            run()
        assert places(tmp_path) == expected


def test_old_ones_go_after_a_new_one_and_a_place_that_forbids_that_stops_nothing(monkeypatch, tmp_path, said):
    def refuse(*_):
        raise TalostackError("AccessDenied")

    (tmp_path / "mine").mkdir()
    old = [tmp_path / "mine" / Series("prod", "0123456789abcdef", UPDATE).name(day * 86400) for day in range(4)]
    for file in old:
        file.touch()
    with monkeypatch.context() as bucket:
        bucket.setattr(stores.Folder, "delete", refuse)
        upgrade(PLACE)
    assert "Older backups are all kept. AccessDenied" in said
    upgrade(PLACE)
    assert [file.exists() for file in old] == [False, False, True, True]


def test_a_destroy_saves_what_a_survivor_without_quorum_has_and_does_not_wait(monkeypatch):
    saved, seen = [], SimpleNamespace(config=MachineConfig([{"version": "v1alpha1", "machine": {}}]), version="v1.12.6")
    talos = SimpleNamespace(
        machines=lambda _: {"wiped": seen, "survivor": seen},
        etcd_is_waiting=lambda address: address == "wiped",
        etcd_statuses=lambda asked: dict.fromkeys(asked, SimpleNamespace(votes=False)),
    )
    monkeypatch.setattr(backup.snapshots, "save", lambda _, address, __: saved.append(address))
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    session = SimpleNamespace(
        talos=talos, endpoints=ACCESS.settings.endpoints, deadlines=SimpleNamespace(safe=60), log=print
    )
    backup._snapshot(session, DESTROY, None)
    assert saved == ["survivor"]


def test_what_the_state_keeps_for_the_last_backup_decodes_in_every_later_release():
    text = """{"format":1,"access":{"cluster":"prod","talos_ca":{"crt":"CRT","key":"KEY"},"terms":{
    "control_planes":["10.0.0.1"],"deadlines":{"check":300,"drain":300,"node":900,"reach":180,"safe":60},
    "endpoints":["203.0.113.1"],"kubernetes_url":"","talos":"v1.12.6"}},"bundle":"certs: {}","declaration":"{}",
    "manifest":{"cluster_id":"0123456789abcdef","contract":"v1.12","created":1.5,"generations":{"os":2},"name":"prod"},
    "place":"mine","recipients":["age1"]}"""
    task = codec.decode(LastBackupTask, text)
    assert task.manifest == Manifest("prod", "0123456789abcdef", 1.5, "v1.12", {"os": 2})
    assert (task.access.settings.endpoints.control_planes, task.place, task.recipients) == (
        ["10.0.0.1"],
        "mine",
        ["age1"],
    )


def test_an_update_that_drops_the_last_backups_step_takes_none(tmp_path):
    destroy(Mode.UPDATE)
    assert places(tmp_path) == set()
