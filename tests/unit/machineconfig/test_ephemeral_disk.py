"""The input ephemeralDisk: what a preview refuses, and a selector that is never true of a data volume."""

import pytest

from lab.hardware import GIB, Drive
from lab.talos.drives import disk_spec
from lab.talos.rules.selectors import matches
from talostack.plan.disks import Disk, desired_by, suits
from talostack.sources.openstack.rules.requirements import check_disk_bus
from unit.declarations import WORKER, configs, declare, problems

ROOT = Drive("vda", 30 * GIB)
SCRATCH = Drive("vdb", 100 * GIB)
OWN_VOLUME, DATA_VOLUME = Drive("vdc", 30 * GIB, serial="own"), Drive("vdb", 100 * GIB, serial="data")


@pytest.mark.parametrize(("disk", "meant"), [({}, SCRATCH), ({"source": "volume", "sizeGb": 30}, OWN_VOLUME)])
def test_talos_and_the_step_pick_the_same_one_disk(disk, meant):
    change = {"workers": {"general": {"flavor": "large", "ephemeralDisk": disk}}}
    (volume,) = configs(change)[WORKER].of_kind("VolumeConfig")
    wanted = desired_by(declare(change).spec.workers["general"], scratch_gb=100)
    for drive in (ROOT, SCRATCH, OWN_VOLUME, DATA_VOLUME):
        system = drive == ROOT
        by_talos = matches(volume["provisioning"]["diskSelector"]["match"], disk_spec(drive), system_disk=system)
        by_step = suits(Disk(f"/dev/{drive.name}", drive.size, serial=drive.serial, system=system), wanted)
        assert by_talos == by_step == (drive == meant)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("controlPlane: {ephemeralDisk: {source: flavor}}", "etcd keeps its data on EPHEMERAL"),
        ("workers: {a: {flavor: x, ephemeralDisk: {source: volume}}}", "sizeGb: a volume needs it"),
        ("workers: {a: {flavor: x, ephemeralDisk: {source: volume, sizeGb: 30, switchBy: wipe}}}", "Use rebuild"),
        ("workers: {a: {flavor: x, talosVersion: v1.11.6, ephemeralDisk: {switchBy: wipe}}}", "before 1.12"),
    ],
)
def test_a_disk_that_cannot_work_is_refused(change, words):
    (problem,) = problems(change)
    assert words in problem


def test_a_scratch_disk_on_another_bus_than_virtio_gets_a_warning():
    spec = declare("workers: {a: {flavor: x, ephemeralDisk: {source: flavor}}, b: {flavor: x}}").spec
    found = {bus: list(check_disk_bus(spec, {"hw_disk_bus": bus})) for bus in (None, "virtio", "scsi")}
    assert found[None] == found["virtio"] == []
    assert [problem.path for problem in found["scsi"]] == [("workers", "a", "ephemeralDisk")]
