"""A lone control plane on Talos 1.14, from a Python program, whose etcd fills up."""

import pytest

from support.etcd import SMALL, quota_patch
from support.programs import PythonProgram
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues

pytestmark = pytest.mark.thorough
CLOUD = False
NODE = "lone-controlplane-1"


@pytest.fixture(scope="module")
def program(lab, tmp_path_factory):
    spec = metal_declaration("lone", 1, 0, "v1.14.1") | {"name": "lone", "workers": {}, "backup": {"to": "backups"}}
    spec["talos"]["configContract"] = "v1.14"
    spec["controlPlane"]["configPatches"] = [quota_patch()]
    rack(lab, machines_of(spec), "v1.14.1")
    program = PythonProgram(lab, tmp_path_factory.mktemp("lone"), spec)
    program.up()
    return program


def count(lab, event):
    return sum(each["event"] == event for each in lab.journal())


def backups(program):
    return sorted(program.path.glob("backups/*"))


def test_the_command_defragments_in_a_programs_folder(lab, program):
    assert program.run("defrag", "--dry-run").stdout == f"{NODE}: would be defragmented\n"
    assert program.run("defrag").stdout == f"{NODE}: defragmented\n"
    assert count(lab, "defragment-end") == 1


def test_a_plain_update_cures_what_a_defragmentation_can(lab, program):
    reboots = count(lab, "down")
    lab.fault(NODE, "etcd-fills-with-waste")
    assert f"{NODE}: defragment etcd" in program.tool("pulumi", "up", "--yes", "--non-interactive")
    assert (count(lab, "disarm"), count(lab, "down"), len(backups(program))) == (1, reboots, 1)


def test_the_command_raises_the_quota_once_confirmed_and_a_plain_update_agrees(lab, program):
    lab.fault(NODE, "etcd-fills")
    assert f"reboot {NODE} without a drain" in program.run("defrag", status=3).stderr
    assert "etcd takes writes again" in program.run("defrag", "--yes").stdout
    reboots = count(lab, "down")
    program.up()
    assert count(lab, "down") == reboots
    program.assert_settled()


@continues(test_the_command_raises_the_quota_once_confirmed_and_a_plain_update_agrees)
def test_the_backup_of_a_full_etcd_is_restored_on_a_new_machine(lab, program):
    lab.fault(NODE, "power-off")
    rack(lab, machines_of(program.spec), "v1.14.1")
    with program.editing() as spec:
        spec["nodeOverrides"] = {NODE: {"generation": 1}}
    said = program.run("restore", backups(program)[-1], "--yes").stderr
    assert f"raising etcd's quota on {NODE} to {2 * SMALL} bytes" in said
    assert "disarming etcd's alarm" in said
    program.up()
    program.assert_settled()
