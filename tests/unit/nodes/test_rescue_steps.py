"""The work through Talos alone, by a clock of the test's own."""

from types import SimpleNamespace

import pytest

from talostack.clients.talos import snapshots
from talostack.clients.talos.queries import EtcdStatus
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import defragment, events, rescue, waiting
from talostack.nodes.tasks import Target
from talostack.plan.full_etcd import Rules
from talostack.plan.observed import Machine, Member
from talostack.plan.rescue import Rescue
from talostack.plan.room import Room
from talostack.plan.services import Container, StaticPods

OLD, NEW = MachineConfig([{"machine": {}}]), MachineConfig([{"machine": {}}]).with_raised_etcd_quota(2**32)
FIRST, NO_SPACE = Target("cp1", "cp1", True), "memberID:1 alarm:NOSPACE "


class Cluster:
    """It stands for the session, Talos and the clock."""

    def __init__(self):
        self.now, self.done, self.talos = 0.0, [], self
        self.deadlines, self.endpoints = SimpleNamespace(safe=10, reach=40, node=120), SimpleNamespace(owner="")
        self.container, self.writes_files = lambda _: Container("new", ready=True), True
        self.healthy, self.alarms, self.alarms_after = {"cp1", "cp2", "cp3"}, [NO_SPACE], []
        self.running, self.sizes, self.in_use, self.free = OLD, {}, 0, None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def log(self, _=None):
        pass

    require_lease = log

    def until(self, what, attempt, seconds=120):
        return waiting.until(self.log, what, seconds, attempt)

    retry = until

    def ask_control_plane(self, ask):
        return ask("cp1")

    def members(self):
        return [Member(name, name, name) for name in ("cp1", "cp2", "cp3")]

    def etcd(self):
        return self.members(), self.healthy

    def machine(self, _):
        return Machine("v1.12.6", None, self.running)

    def machines(self, nodes):
        return {name: self.machine(name) for name in nodes}

    def boot_id(self, _):
        return self.done.count("reboot")

    def reboot(self, _):
        self.done.append("reboot")

    def room(self, _):
        return Room(free=self.free)

    def defragment_etcd(self, node, _):
        self.done.append(f"defragment {node}")
        self.sizes[node] = self.in_use

    def etcd_statuses(self, nodes):
        return {name: self.etcd_status(name) for name in nodes}

    def apply(self, _, config, mode):
        self.done.append((config, mode))

    def static_pods(self, _):
        settings = str(1 + len(self.done))
        return StaticPods({}, "1", settings if self.writes_files else "1", (settings,), self.container(self.now))

    def is_healthy(self, *_):
        return True

    def etcd_status(self, node):
        return EtcdStatus(node, "cp2", False, tuple(self.alarms), self.sizes.get(node, 0), self.in_use)

    def healthy_voters(self, _):
        return {"cp1": False} if self.etcd_status("cp1").votes else {}

    def disarm_etcd(self, _):
        self.done.append("disarm")
        self.alarms = self.alarms_after

    def renew_revision(self):
        self.done.append("write")


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(waiting, "time", found := Cluster())
    monkeypatch.setattr(waiting, "random", SimpleNamespace(uniform=lambda *_: 1))
    return found


def test_a_repaired_api_server_has_to_outlast_talos_next_check(cluster):
    cluster.container = lambda now: Container("new", ready=True) if now > 30 else Container("old", False, restarts=9)
    rescue.repair_api_server(cluster, FIRST, NEW)
    assert cluster.done == [(NEW, "no-reboot")]
    assert cluster.now > 45


def test_one_that_is_ready_at_every_check_but_never_the_same_gets_its_config_back(cluster):
    cluster.container = lambda now: Container(str(now // 15), ready=True)
    with pytest.raises(TalostackError, match="previous config again"):
        rescue.repair_api_server(cluster, FIRST, NEW)
    assert cluster.done == [(NEW, "no-reboot"), (OLD, "no-reboot")]


def test_so_does_one_whose_new_settings_talos_cannot_write(cluster):
    cluster.writes_files = False
    with pytest.raises(TalostackError, match=r"(?s)has not written.*previous config again"):
        rescue.repair_api_server(cluster, FIRST, NEW)


def test_no_quota_is_staged_while_another_member_is_down(cluster):
    cluster.healthy = {"cp1", "cp2"}
    with pytest.raises(TalostackError, match="quorum is at risk"):
        rescue.raise_quota(cluster, FIRST, NEW)
    assert cluster.done == []


@pytest.mark.parametrize(("running", "reboots"), [(OLD, 1), (NEW, 0)], ids=["alone", "another run was first"])
def test_a_member_is_rebooted_only_if_it_still_lacks_the_quota(cluster, running, reboots):
    cluster.running = running
    rescue.raise_quota(cluster, FIRST, NEW)
    assert cluster.done == [(NEW, "staged"), *["reboot"] * reboots]


def test_the_events_of_a_cure_follow_the_first_write(cluster, monkeypatch):
    monkeypatch.setattr(events, "record", lambda _, reason, *__, **___: cluster.done.append(reason))
    cluster.sizes = {"cp1": 2**31, "cp2": 2**31}
    rescue.free_etcd(cluster, Rescue(frees_etcd=True, defragments=("cp1", "cp2")), "metal", lambda: None)
    recorded = ["EtcdDefragmented", "EtcdDefragmented", "EtcdAlarmDisarmed"]
    assert cluster.done == ["defragment cp1", "defragment cp2", "disarm", "write", *recorded]


def test_the_alarm_stays_if_a_defragmentation_frees_too_little(cluster):
    cluster.sizes, cluster.in_use = {"cp1": 2**31}, 2**31 - 2**20
    with pytest.raises(TalostackError, match="cp1 still has no room"):
        rescue.free_etcd(cluster, Rescue(frees_etcd=True, defragments=("cp1",)), "metal", lambda: None)
    assert cluster.done == ["defragment cp1"]


def test_no_snapshot_is_read_during_a_defragmentation(cluster):
    cluster.defragment_etcd = lambda *_: cluster.done.append(snapshots.IN_PROGRESS.locked())
    defragment.member(cluster, "cp1", "cp1")
    assert (cluster.done, snapshots.IN_PROGRESS.locked()) == ([True], False)


def test_no_member_is_defragmented_on_a_disk_that_cannot_take_the_copy(cluster):
    cluster.in_use = cluster.free = 2**30
    with pytest.raises(TalostackError, match=r"cp1 needs 1\.2 GiB free on its disk, and has 1\.0 GiB"):
        rescue.free_etcd(cluster, Rescue(frees_etcd=True, defragments=("cp1",)), "metal", lambda: None)
    assert cluster.done == []


def test_another_alarm_leaves_nothing_to_do(cluster):
    cluster.alarms.append("memberID:2 alarm:CORRUPT ")
    found = rescue.observe(cluster, (), Rules())
    assert (found.proceeds, "CORRUPT" in found.cause) == (False, True)


def test_a_write_proves_the_disarming(cluster):
    rescue.disarm(cluster)
    assert cluster.done == ["disarm", "write"]


def test_an_alarm_that_comes_back_is_named(cluster):
    cluster.alarms_after = [NO_SPACE]
    with pytest.raises(TalostackError, match="NOSPACE again"):
        rescue.disarm(cluster)


def test_a_corrupt_members_alarm_is_never_disarmed(cluster):
    cluster.alarms.append("memberID:2 alarm:CORRUPT ")
    with pytest.raises(TalostackError, match="CORRUPT, which Talostack leaves alone"):
        rescue.disarm(cluster)
    assert cluster.done == []
