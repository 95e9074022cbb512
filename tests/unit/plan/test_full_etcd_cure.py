"""What is done about a full etcd."""

from dataclasses import replace

import pytest

from talostack.machineconfig import diff, reboots
from talostack.machineconfig.config import ETCD_QUOTA, MachineConfig
from talostack.plan import binding, full_etcd, wording
from talostack.plan.binding import Shown
from talostack.plan.full_etcd import Rules
from talostack.plan.observed import Machine
from talostack.plan.rescue import ControlPlane
from talostack.plan.room import Room

GIB = 2**30
AMPLE = Room(32 * GIB, 80 * GIB, 100 * GIB)
DISARM = "Disarm etcd's alarm"


def config(quota=None, role="controlplane", **machine):
    return MachineConfig([{"machine": {"type": role, **machine}}]).with_values({ETCD_QUOTA: quota and str(quota)})


def member(name="cp1", running=None, desired=None, size=2 * GIB, in_use=None, room=AMPLE, **more):
    machine = Machine("v1.12.6", None, running or config())
    return ControlPlane(name, machine, desired, True, size, in_use or size, room=room, **more)


def plan(*members, lacking=(), **rules):
    return full_etcd.plan(members, lacking, Rules(**rules))


def quotas(found):
    return {name: int(each.etcd_quota) / GIB for name, each in found.configs.items()}


def test_a_defragmentation_that_makes_room_goes_before_any_reboot_and_takes_the_leader_last():
    wasteful = member(in_use=GIB, desired=config(4 * GIB))
    found = plan(replace(wasteful, leads=True), replace(wasteful, name="cp2"), member("cp3", size=GIB))
    assert wording.of_rescue(found) == ["cp2: defragment etcd", "cp1: defragment etcd", DISARM]


def test_a_dead_member_does_not_keep_the_others_from_being_defragmented():
    assert plan(member(in_use=GIB), member("cp2", in_use=GIB), lacking=["cp3"]).defragments == ("cp1", "cp2")


@pytest.mark.parametrize(("size", "in_use"), [(2, 1.85), (1.81, 1.79)], ids=["history", "already defragmented"])
def test_if_a_defragmentation_would_free_too_little_the_quota_is_doubled_on_every_member(size, in_use):
    found = plan(member(size=int(size * GIB), in_use=int(in_use * GIB)), member("cp2", size=GIB))
    assert (quotas(found), found.defragments) == ({"cp1": 4, "cp2": 4}, ())


@pytest.mark.parametrize(
    ("quota", "room", "raised"),
    [(6, AMPLE, 8), (2, replace(AMPLE, memory=6 * GIB), 3), (2, replace(AMPLE, free=14 * GIB), 3)],
    ids=["etcd's advice", "memory", "disk"],
)
def test_the_new_quota_keeps_to_what_the_smallest_member_allows(quota, room, raised):
    first = member(running=config(quota * GIB), size=quota * GIB)
    assert quotas(plan(first, replace(first, name="cp2", room=room))) == {"cp1": raised, "cp2": raised}


@pytest.mark.parametrize(
    ("node", "rules", "why", "advised"),
    [
        (member(running=config(8 * GIB), size=8 * GIB), {}, "etcd advises at most 8.0 GiB", 10),
        (member(room=replace(AMPLE, memory=4 * GIB)), {}, "cp1 has only 4.0 GiB of memory", 3),
        (member(room=replace(AMPLE, free=5 * GIB)), {}, "cp1 has only 5.0 GiB free", 3),
        (member(room=Room(32 * GIB)), {}, "cp1 does not report", 3),
        (member(), {"raises_quota": False}, "etcd.raiseQuota is false", 3),
        (member(), {"braked": None}, "whether the brake is on", 3),
    ],
)
def test_where_nothing_safe_is_left_the_advice_has_a_quota_that_works(node, rules, why, advised):
    found = plan(node, **rules)
    assert not found.proceeds
    assert why in found.cause
    assert f'set {ETCD_QUOTA} to "{advised * GIB}"' in found.cause
    assert quotas(plan(replace(node, desired=config(advised * GIB)), **rules)) == {"cp1": advised}


def test_an_interrupted_cure_goes_on_with_the_same_quota_even_if_kubernetes_is_down():
    done = member(running=plan(member()).configs["cp1"])
    assert quotas(plan(done, member("cp2", room=Room()), braked=None)) == {"cp2": 4}
    assert wording.of_rescue(plan(done, braked=None)) == [DISARM]
    assert quotas(plan(replace(done, etcd_size=4 * GIB, etcd_in_use=4 * GIB))) == {"cp1": 8}


def test_a_declared_quota_is_sent_alone_and_only_to_a_member_that_lacks_it():
    wanted = config(3 * GIB, sysctls={"a": "1"})
    nodes = [member(running=config(3 * GIB), desired=wanted), member("cp2", desired=wanted)]
    found = plan(*nodes)
    assert wording.of_rescue(found) == ["cp2: stage etcd's new quota (reboot without a drain)", DISARM]
    assert [each.path for each in diff.changes(config(), found.configs["cp2"])] == [ETCD_QUOTA]


@pytest.mark.parametrize("quota", [2 * GIB + 1000, "4Gi", "04294967296"])
def test_a_declared_quota_that_leaves_no_room_or_is_no_number_is_not_sent(quota):
    assert quotas(plan(member(desired=config(quota)))) == {"cp1": 4}


@pytest.mark.parametrize("in_use", [GIB, 2 * GIB], ids=["defragment", "raise"])
@pytest.mark.parametrize(
    ("hold", "rules", "reason"),
    [(True, {}, "cp1 has a hold"), (False, {"paused": True}, "rollout.paused"), (False, {"braked": True}, "brake")],
)
def test_a_hold_the_pause_and_the_brake_stop_the_cure_and_name_the_way_out(in_use, hold, rules, reason):
    found = plan(member(in_use=in_use, hold=hold), **rules)
    assert not found.proceeds
    assert reason in found.cause
    assert "`talostack defrag --force`" in found.cause


@pytest.mark.parametrize("in_use", [GIB, 2 * GIB])
def test_a_declared_quota_passes_the_brake(in_use):
    assert quotas(plan(member(desired=config(3 * GIB), in_use=in_use), braked=True)) == {"cp1": 3}


@pytest.mark.parametrize("desired", [None, config(4 * GIB)])
@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({"lacking": ["cp2"]}, "cp2 is not healthy"),
        ({"paused": True}, "rollout.paused"),
        ({"apply_mode": "noReboot"}, "applyMode is noReboot"),
        ({"apply_mode": "staged"}, "applyMode is staged"),
    ],
)
def test_what_keeps_the_reboots_back_does_not_keep_the_alarm_armed(desired, rules, reason):
    found = plan(member(desired=desired), **rules)
    assert (found.proceeds, reason in found.cause) == (False, True)
    assert wording.of_rescue(plan(member(running=config(4 * GIB)), **rules)) == [DISARM]


def test_a_disk_that_cannot_take_the_copy_stops_the_defragmentation():
    found = plan(member(in_use=GIB, room=replace(AMPLE, free=GIB)))
    assert (found.proceeds, "cp1 needs 1.2 GiB free" in found.cause) == (False, True)


def test_a_disarming_needs_no_showing_but_a_reboot_does():
    assert binding.rescue_beyond(Shown(), plan(member(running=config(4 * GIB)))) == []
    assert binding.rescue_beyond(Shown(), plan(member()))


def test_a_raised_quota_stays_until_the_declaration_has_as_much_and_then_needs_no_reboot():
    running = plan(member()).configs["cp1"]
    raised = running.raised_etcd_quota
    for declared in (config(), config(3 * GIB)):
        assert diff.changes(running, full_etcd.keeping_quota(declared, raised)) == ()
    for declared in (config(4 * GIB), config(5 * GIB), config(-1), config(role="worker")):
        assert full_etcd.keeping_quota(declared, raised) is declared
    assert reboots.needs_reboot(running, config(4 * GIB), "v1.12.6") == []
    assert config(4 * GIB).raised_etcd_quota == running.with_values({ETCD_QUOTA: "5"}).raised_etcd_quota == 0


def test_a_restore_gets_a_quota_that_its_snapshot_fits():
    running = config()
    assert full_etcd.for_snapshot(running, GIB) is running
    assert [full_etcd.for_snapshot(running, n * GIB).raised_etcd_quota / GIB for n in (2, 5)] == [4, 8]
