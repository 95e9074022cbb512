"""When etcd is defragmented, and in which order."""

import contextlib
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from talostack.errors import NotConfirmed, TalostackError
from talostack.nodes.defragment import Defragmented
from talostack.operations import etcd_upkeep
from talostack.plan.etcd import Etcd, EtcdMember
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.rescue import Rescue
from talostack.plan.stored import BRAKE
from talostack.project.reporter import Reporter
from talostack.spec.cluster import ClusterSpec

MIB = 2**20
NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
BASE = {"talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}, "controlPlane": {"flavor": "large"}}
CLOSED = {"rollout": {"windows": [{"cron": "0 2 * * *", "duration": "1h"}]}}
HELD = {"nodeOverrides": {"cp2": {"hold": True}}}


def spec(**inputs):
    return ClusterSpec.model_validate(BASE | inputs)


def seen(size=1000, in_use=100, count=3, alarms=(), third=None, **more):
    """cp1 leads. The sizes are in MiB."""
    members = [
        EtcdMember(f"cp{n}", f"at{n}", True, True, n == 1, size * MIB, in_use * MIB, 2048 * MIB)
        for n in range(1, count + 1)
    ]
    members[-1] = replace(members[-1], **third or {})
    return Observation(NOON, etcd=Etcd(tuple(members), alarms), **more)


@pytest.mark.parametrize(
    ("size", "in_use", "count", "is_due"),
    [
        (1000, 540, 3, True),
        (1000, 560, 3, False),
        (100, 1, 3, False),
        (1700, 1450, 3, True),
        (1700, 1600, 3, False),
        (1000, 100, 1, False),
        (1700, 1450, 1, True),
    ],
)
def test_what_is_worth_a_defragmentation(size, in_use, count, is_due):
    assert bool(etcd_upkeep.due(seen(size, in_use, count), spec())) == is_due


@pytest.mark.parametrize(
    ("observed", "inputs"),
    [
        (seen(), CLOSED),
        (seen(), {"rollout": {"paused": True}}),
        (seen(), {"etcd": {"defragment": False}}),
        (seen(annotations={BRAKE: ""}), {}),
        (seen(kubernetes_problem="timed out"), {}),
        (seen(third={"votes": False}), {}),
        (seen(nodes={"cp3": ObservedNode("cp3", control_plane=True, in_maintenance=True)}), {}),
        (seen(alarms=("CORRUPT",)), {}),
        (seen(alarms=("CORRUPT", "NOSPACE")), {}),
        (seen(alarms=("NOSPACE",), annotations={BRAKE: ""}), {}),
        (seen(alarms=("NOSPACE",)), {"rollout": {"paused": True}}),
    ],
)
def test_what_stops_the_task(observed, inputs):
    assert etcd_upkeep.due(observed, spec(**inputs)) is None


def test_a_window_opens_the_way_and_a_full_etcd_needs_none():
    assert etcd_upkeep.due(replace(seen(), time=NOON - 9.5 * 3600), spec(**CLOSED))
    assert etcd_upkeep.due(seen(alarms=("NOSPACE",)), spec(**CLOSED, etcd={"defragment": False})) == "etcd is full"


class Cluster:
    """It stands for the project, the watched cluster and the reporter."""

    def __init__(self):
        self.seen, self.spec, self.done, self.said, self.shrinks = seen(), spec(), [], [], True
        self.deployed, self.in_pause = SimpleNamespace(is_adoption_locked=False), lambda: None
        self.log = self.write = self.said.append

    def look(self, _=None):
        return self.seen

    def session(self, _=None):
        return self

    def change(self, name, **changes):
        members = tuple(replace(each, **changes) if each.name == name else each for each in self.seen.etcd.members)
        self.seen = replace(self.seen, etcd=replace(self.seen.etcd, members=members))

    def defragment(self, _, name, __):
        self.done.append(name)
        self.change(name, **{"size": 100 * MIB} if self.shrinks else {})
        return Defragmented(name, 0, 0)

    def sleep(self, _):
        self.done.append("pause")
        self.in_pause()

    def run(self):
        return etcd_upkeep.run(self, self, self.seen)

    def by_hand(self, reporter=None, force=False, dry_run=False):
        project = SimpleNamespace(deployed=lambda: None, log=self.log)
        etcd_upkeep.by_hand(project, reporter or self, force=force, dry_run=dry_run)


@pytest.fixture
def cluster(monkeypatch):
    found = Cluster()
    monkeypatch.setattr(etcd_upkeep, "time", found)
    monkeypatch.setattr(etcd_upkeep.defragment, "member", found.defragment)
    monkeypatch.setattr(etcd_upkeep.leasing, "held", lambda *_: contextlib.nullcontext(lambda: None))
    monkeypatch.setattr(etcd_upkeep.Watched, "of", lambda *_: found)
    monkeypatch.setattr(Defragmented, "record", lambda *_: None)
    return found


def test_the_leader_is_last_with_a_pause_between_members(cluster):
    assert cluster.run() is False
    assert cluster.done == ["cp2", "pause", "cp3", "pause", "cp1"]
    assert etcd_upkeep.due(cluster.seen, cluster.spec) is None


def test_a_new_leader_is_last_too(cluster):
    cluster.in_pause = lambda: (cluster.change("cp1", is_leader=False), cluster.change("cp3", is_leader=True))
    cluster.run()
    assert cluster.done[::2] == ["cp2", "cp1", "cp3"]


@pytest.mark.parametrize("change", [{"annotations": {BRAKE: ""}}, {"etcd": seen(third={"votes": False}).etcd}])
def test_the_brake_or_a_failed_member_stops_it_between_two_members(cluster, change):
    cluster.in_pause = lambda: setattr(cluster, "seen", replace(cluster.seen, **change))
    with contextlib.suppress(TalostackError):
        cluster.run()
    assert cluster.done == ["cp2", "pause"]


def test_a_member_with_a_hold_is_left_out(cluster):
    cluster.spec = spec(**HELD)
    cluster.run()
    assert cluster.done[::2] == ["cp3", "cp1"]


def test_a_defragmentation_that_frees_nothing_fails_so_that_watch_backs_off(cluster):
    cluster.shrinks = False
    with pytest.raises(TalostackError, match="no smaller"):
        cluster.run()
    assert cluster.done[::2] == ["cp2", "cp3", "cp1"]


@pytest.mark.parametrize("edit", [HELD, {"rollout": {"paused": True}}])
def test_a_new_pause_or_hold_stops_a_cure_between_two_members(cluster, monkeypatch, edit):
    def free_etcd(_, plan, __, before_each):
        for name in plan.defragments:
            before_each()
            cluster.done.append(name)
            cluster.spec = spec(**edit)

    cluster.seen, cluster.spec = seen(alarms=("NOSPACE",)), spec(rollout={"backup": False})
    monkeypatch.setattr(etcd_upkeep, "_plan_cure", lambda *_: Rescue(frees_etcd=True, defragments=("cp1", "cp2")))
    monkeypatch.setattr(etcd_upkeep.rescue, "free_etcd", free_etcd)
    with pytest.raises(TalostackError, match="a pause or a hold"):
        cluster.run()
    assert cluster.done == ["cp1"]


def test_by_hand_it_needs_no_window_and_no_waste_and_keeps_to_holds(cluster):
    cluster.seen, cluster.spec = seen(10, 10), spec(**CLOSED, **HELD)
    cluster.by_hand(dry_run=True)
    assert cluster.said == ["cp2: left alone, as it has a hold", *(f"cp{n}: would be defragmented" for n in (3, 1))]
    cluster.by_hand()
    assert cluster.done[::2] == ["cp3", "cp1"]


def test_force_passes_the_brake_and_holds_but_no_unhealthy_member(cluster):
    cluster.seen, cluster.spec = seen(annotations={BRAKE: ""}), spec(**HELD)
    with pytest.raises(TalostackError, match=r"the brake is on.*give --force"):
        cluster.by_hand()
    cluster.by_hand(force=True)
    cluster.change("cp3", votes=False)
    with pytest.raises(TalostackError, match="cp3 is not healthy"):
        cluster.by_hand(force=True)
    assert cluster.done[::2] == ["cp2", "cp3", "cp1"]


def test_by_hand_a_reboot_has_to_be_confirmed(cluster, monkeypatch):
    cluster.seen = seen(alarms=("NOSPACE",))
    monkeypatch.setattr(etcd_upkeep, "_plan_cure", lambda *_, **__: Rescue(configs={"cp1": None}, frees_etcd=True))
    with pytest.raises(NotConfirmed, match="reboot cp1 without a drain"):
        cluster.by_hand(Reporter())
