"""A move of EPHEMERAL that is cut off at any call, and run again."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.clients.talos.disks import Volume
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import disks, waiting
from talostack.nodes.tasks import Target
from talostack.plan.disks import EPHEMERAL, Disk, Ephemeral, WrongDisk, holder
from talostack.plan.observed import Machine
from talostack.spec.limits import GIB

WANTED, TARGET = Ephemeral("flavor", 30, by_wipe=True), Target("worker", "10.0.0.5", control_plane=False)


class Killed(BaseException):
    pass


class Worker:
    """Stands for the client. `mishaps` holds what happens once, just before or after a call takes effect."""

    def __init__(self):
        self.boot = Disk("/dev/vda", 20 * GIB, system=True, content="gpt", partitions=(EPHEMERAL,))
        self.second = Disk("/dev/vdb", 30 * GIB, content="ext4", label="ephemeral0")
        self.version, self.done, self.mishaps = "v1.12.6", [], {}

    def disks(self, *_):
        return self.boot, self.second

    def ephemeral(self, *_):
        if not holder(self.disks()) and self.second.blank:
            self.second = replace(self.second, content="gpt", partitions=(EPHEMERAL,))
        found = holder(self.disks())
        return Volume("ready", found.path, "") if found else Volume("failed", None, "wrong format")

    def ask_consent(self, *_, wipes):
        if wipes and (mishap := self.mishaps.pop("before consent", None)):
            raise mishap

    def wipe(self, *_):
        self._do("wipe", second=replace(self.second, content="", label=""))

    def reset(self, _, *volumes):
        assert volumes == (EPHEMERAL,)
        self._do("reset", boot=replace(self.boot, partitions=()))

    def _do(self, call, **effect):
        if mishap := self.mishaps.pop(f"before {call}", None):
            raise mishap
        vars(self).update(effect)
        self.done.append(call)
        if mishap := self.mishaps.pop(f"after {call}", None):
            raise mishap


@pytest.fixture
def worker(monkeypatch):
    node = Worker()
    monkeypatch.setattr(disks, "talos_disks", node)
    monkeypatch.setattr(disks, "read_machine", lambda *_: Machine(node.version, None, MachineConfig([])))
    monkeypatch.setattr(disks.health, "wait_until_serving", lambda *_: None)
    monkeypatch.setattr(disks.maintenance, "uncordon", lambda *_: node.done.append("give back"))
    monkeypatch.setattr(disks.consent, "require", node.ask_consent)
    return node


def converge(wanted=WANTED):
    def until(what, attempt):
        return waiting.until(print, what, 1, attempt)

    session = SimpleNamespace(talos=disks.talos_disks, log=print, until=until, retry=until)
    disks.provide(session, TARGET, wanted)
    if disks.must_move(session, TARGET, wanted):
        disks.move(session, TARGET, wanted)


@pytest.mark.parametrize("moment", ["before wipe", "after wipe", "before reset", "after reset"])
def test_a_killed_move_finishes_with_one_wipe_and_one_reboot(worker, moment):
    worker.mishaps[moment] = Killed
    with pytest.raises(Killed):
        converge()
    converge()
    converge()
    assert (worker.done, worker.ephemeral().disk) == (["wipe", "reset"], "/dev/vdb")


@pytest.mark.parametrize("moment", ["after wipe", "after reset"])
def test_a_call_whose_answer_was_lost_is_not_repeated(worker, moment):
    worker.mishaps[moment] = TalosError("code = Unavailable desc = error reading from server: EOF")
    converge()
    assert worker.done == ["wipe", "reset"]


def test_a_disk_in_use_keeps_the_node_as_it_is_and_in_service(worker):
    worker.mishaps["before wipe"] = TalosError('code = FailedPrecondition desc = block device "vdb" is mounted')
    with pytest.raises(TalostackError, match="refused to wipe /dev/vdb"):
        converge()
    assert worker.done == ["give back"]


def test_an_older_talos_is_not_wiped(worker):
    worker.version = "v1.11.6"
    with pytest.raises(TalostackError, match="or later"):
        converge()
    assert worker.done == ["give back"]


def test_a_foreign_disk_is_refused_before_the_node_is_taken_out(worker):
    worker.second = replace(worker.second, label="data")
    with pytest.raises(WrongDisk):
        converge()
    assert worker.done == []


def test_a_running_node_that_waits_for_its_rebuild_is_left_alone(worker):
    converge(replace(WANTED, by_wipe=False))
    assert worker.done == []


def test_a_local_volume_without_consent_stops_the_move_before_the_drain_and_after_it(worker):
    session = SimpleNamespace(talos=worker, retry=lambda _, attempt: attempt())
    for moment in (disks.must_move, disks.move):
        worker.mishaps["before consent"] = TalostackError("The run needs your consent")
        with pytest.raises(TalostackError, match="consent"):
            moment(session, TARGET, WANTED)
    assert worker.done == ["give back"]
