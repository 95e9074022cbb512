"""Only the flavor's blank scratch disk is ever wiped."""

from dataclasses import replace

import pytest

from talostack.plan.disks import Disk, Ephemeral, WrongDisk, disk_to_wipe, why_not_move
from talostack.spec.limits import GIB

FLAVOR, VOLUME = Ephemeral("flavor", 30), Ephemeral("volume", 30)
BOOT = Disk("/dev/vda", 30 * GIB, system=True, content="gpt", partitions=("META", "STATE", "EPHEMERAL"))
SCRATCH = Disk("/dev/vdb", 30 * GIB, content="ext4", label="ephemeral0")
DATA = Disk("/dev/vdc", 100 * GIB, serial="1234")


@pytest.mark.parametrize("disk", [SCRATCH, replace(SCRATCH, content="vfat", label="EPHEMERAL0")])
def test_the_scratch_disk_as_nova_made_it_is_wiped(disk):
    assert disk_to_wipe("node", (BOOT, disk, DATA), FLAVOR) == disk


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"label": "data"}, "has the label 'data'"),
        ({"label": ""}, "has the label ''"),
        ({"content": "lvm2-pv"}, "holds lvm2-pv"),
        ({"content": "swap"}, "holds swap"),
        ({"size": 31 * GIB}, "it has 31 GiB, and the flavor's has 30 GiB"),
        ({"content": "gpt", "partitions": ("",)}, "it has partitions"),
        ({"serial": "1234"}, "no scratch disk at /dev/vdb"),
        ({"system": True}, "no scratch disk at /dev/vdb"),
        ({"path": "/dev/sdb"}, "set ephemeralDisk.source to volume"),
    ],
)
def test_any_other_disk_is_refused_with_the_reason(change, why):
    with pytest.raises(WrongDisk, match="Nothing was wiped") as refusal:
        disk_to_wipe("node", (BOOT, replace(SCRATCH, **change), DATA), FLAVOR)
    assert why in str(refusal.value)


@pytest.mark.parametrize(
    "state", [{"content": ""}, {"content": "gpt"}, {"content": "gpt", "partitions": ("EPHEMERAL",)}]
)
def test_a_disk_that_an_earlier_run_wiped_is_not_wiped_again(state):
    assert disk_to_wipe("node", (BOOT, replace(SCRATCH, label="", **state)), FLAVOR) is None


def test_with_a_volume_nothing_is_wiped_even_a_scratch_disk_of_its_size():
    assert disk_to_wipe("node", (BOOT, SCRATCH, replace(DATA, size=30 * GIB)), VOLUME) is None
    with pytest.raises(WrongDisk, match=r"no blank volume of 30 GiB.*/dev/vdc \(100 GiB, blank\)"):
        disk_to_wipe("node", (BOOT, SCRATCH, DATA), VOLUME)


def test_only_a_worker_from_talos_1_12_on_moves_by_a_wipe():
    assert why_not_move("node", False, "v1.12.0") is None
    assert "switchBy to rebuild" in why_not_move("node", False, "v1.11.6")
    assert "etcd" in why_not_move("node", True, "v1.12.6")


def test_where_the_cloud_does_not_tell_the_size_the_other_checks_decide():
    unsized = Ephemeral("flavor", None)
    assert disk_to_wipe("node", (BOOT, SCRATCH), unsized) == SCRATCH
    with pytest.raises(WrongDisk):
        disk_to_wipe("node", (BOOT, replace(SCRATCH, label="data")), unsized)
