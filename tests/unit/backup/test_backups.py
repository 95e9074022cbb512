"""What backups are called, which are kept, and when an update takes one."""

from dataclasses import replace

import pytest

from support.model_cluster import SHAPE, host, plan_for, wanted
from talostack.backup.rules import schedule
from talostack.backup.rules.schedule import Series

NOW, HOUR = 1_800_000_000, 3600
SERIES = Series("prod", "0123456789abcdef", schedule.SCHEDULED)
NAMES = ["cp0", "cp1", "cp2", "w0"]


def test_a_name_tells_the_cluster_the_time_and_the_kind():
    assert SERIES.name(NOW) == "prod-20270115T080000Z-scheduled-01234567.tar.age"


def test_only_the_oldest_of_the_same_series_are_surplus():
    ours = [SERIES.name(NOW - age * HOUR) for age in (2, 0, 3, 1)]
    kin = [
        replace(SERIES, kind=schedule.MANUAL),
        replace(SERIES, cluster_id="f" * 16),
        replace(SERIES, cluster="a-prod"),
    ]
    others = [*(series.name(0) for series in kin), ours[2] + ".copy", ours[2].replace("0115", "1345"), "notes.txt"]
    assert SERIES.surplus([*others, *ours], NOW, keep=2) == [ours[0], ours[2]]


def test_one_from_the_future_neither_stops_the_schedule_nor_ousts_a_true_one():
    names = [SERIES.name(NOW + HOUR), SERIES.name(NOW - HOUR)]
    assert (SERIES.times(names, NOW), SERIES.surplus(names, NOW, keep=1)) == ([NOW - HOUR], [])


def test_the_retries_of_a_stuck_upgrade_do_not_oust_the_backup_from_before_it():
    series = replace(SERIES, kind=schedule.UPDATE)
    hours_ago = (0, 1, 2, 3, 4, 24, 25, 240, 480)
    names = {age: series.name(NOW - age * HOUR) for age in hours_ago}
    others = [replace(series, kind=kind).name(0) for kind in (schedule.MANUAL, schedule.DESTROY, "rollout")]
    others.append(replace(series, cluster_id="f" * 16).name(0))
    assert series.outdated([*others, *names.values()], NOW) == [names[age] for age in (3, 24, 480)]


def test_wiping_a_control_planes_etcd_counts_as_its_removal():
    plan = plan_for({name: host() for name in NAMES}, [wanted(name) for name in NAMES])
    wiped = {name: replace(plan.nodes[name], server_changes=("ephemeral",)) for name in ("cp1", "w0")}
    assert schedule.first_reason(replace(plan, nodes=plan.nodes | wiped), ()) == "the removal of cp1"


@pytest.mark.parametrize(
    ("leaving", "rebuilt", "reason"),
    [
        ((), (), None),
        (("w0",), (), None),
        ((), ("w0",), None),
        (("cp1", "cp2"), (), "the removal of cp2, cp1"),
        ((), ("cp1",), "the removal of cp1"),
    ],
)
def test_only_the_loss_of_a_control_plane_takes_a_backup(leaving, rebuilt, reason):
    shapes = {name: replace(SHAPE, generation="1") if name in rebuilt else SHAPE for name in NAMES}
    declared = [wanted(name, machine_spec=shapes[name]) for name in NAMES if name not in leaving]
    assert schedule.first_reason(plan_for({name: host() for name in NAMES}, declared), ()) == reason


def test_a_kubernetes_upgrade_takes_one():
    plan = plan_for({name: host() for name in NAMES}, [wanted(name) for name in NAMES], "1.34.3")
    assert schedule.first_reason(plan, ()) == schedule.UPGRADE
