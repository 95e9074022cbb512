import asyncio
from dataclasses import replace

import pytest

from lab.world.changes import Change, change_between
from lab.world.drives import drives_of
from lab.world.error_log import ErrorLog
from lab.world.faults import PendingFaults
from lab.world.jobs import Jobs
from lab.world.nova import Disks, Scratch, Server, Volume

RUNNING = Server("id", "name", running=True)
STOPPED = replace(RUNNING, running=False)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (RUNNING, replace(RUNNING, name="renamed"), None),
        (RUNNING, replace(STOPPED, interruptions=1), Change.STOP),
        (STOPPED, RUNNING, Change.START),
        (RUNNING, replace(RUNNING, interruptions=1), Change.RESTART),
        (RUNNING, replace(RUNNING, interruptions=1, hard_reboots=1), Change.HARD_REBOOT),
        (STOPPED, replace(RUNNING, interruptions=1, hard_reboots=1), Change.START),
        (STOPPED, replace(STOPPED, interruptions=1), None),
        (RUNNING, replace(RUNNING, interruptions=1, rebuilds=1), Change.REBUILD),
    ],
)
def test_what_nova_did_between_two_listings(old: Server, new: Server, change: Change | None) -> None:
    assert change_between(old, new) is change


def test_a_volume_keeps_its_name_until_a_new_flavor_needs_it() -> None:
    first, second = Volume("first", 1), Volume("second", 1)
    drives = drives_of(Disks(20, volumes=(first, second)))
    detached = drives_of(Disks(20, volumes=(second,)), drives)
    assert [(drive.name, drive.serial) for drive in detached] == [("vda", ""), ("vdc", "second")]
    resized = drives_of(Disks(20, scratch=(Scratch(30, "vfat"),), volumes=(first, second)), drives)
    assert {drive.name: drive.serial or drive.label for drive in resized[1:]} == {
        "vdb": "ephemeral0",
        "vdc": "second",
        "vdd": "first",
    }


def test_a_used_scratch_disk_stays_so_when_a_volume_comes() -> None:
    disks = Disks(20, scratch=(Scratch(30, "vfat"),))
    drives = drives_of(replace(disks, volumes=(Volume("new", 1),)), drives_of(disks, scratch_used=True))
    assert [drive.label for drive in drives] == ["", "data", ""]


def test_a_pending_fault_can_be_cleared_for_one_name() -> None:
    faults = PendingFaults()
    faults.add("prod-*", "ntp-blocked")
    faults.add("prod-2", "clear")
    assert [faults.of(name) for name in ("prod-1", "prod-2", "test-1")] == [["ntp-blocked"], [], []]


def test_a_machines_jobs_run_in_order_and_outlive_a_failure() -> None:
    done, error_log = [], ErrorLog()

    async def scenario() -> None:
        other_machine_ran = asyncio.Event()

        async def fail() -> None:
            await other_machine_ran.wait()
            done.append("failure")
            raise RuntimeError

        async def follow() -> None:
            done.append("next")

        async def elsewhere() -> None:
            other_machine_ran.set()

        jobs = Jobs(error_log)
        jobs.add("a", fail)
        jobs.add("a", follow)
        jobs.add("b", elsewhere)
        await asyncio.wait_for(jobs.finished(), 60)

    asyncio.run(scenario())
    assert done == ["failure", "next"]
    assert error_log.take() == ["RuntimeError() while working on machine a"]
