"""EPHEMERAL on a disk of its own. The tests share one cluster.

The move by a wipe is in test_interruptions.py.
"""

import pytest

from support.disks import ephemeral_disk, wipes
from support.stack import Stack, declaration
from support.workloads import assert_converged, running_cluster

pytestmark = pytest.mark.thorough
GENERAL = ["disks-general-1", "disks-general-2"]


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(control_planes=1)
    spec["workers"]["general"] |= {"flavor": "scratch", "ephemeralDisk": {"source": "flavor"}}
    with running_cluster(Stack(lab, tmp_path_factory.mktemp("disks"), {"disks": spec})) as made:
        yield made


def test_a_running_pool_moves_to_volumes_by_a_rebuild_and_no_other_disk_is_touched(stack):
    """The scratch disk has the volume's size, and the data volume is blank."""
    stack.spec["workers"]["general"] |= {
        "ephemeralDisk": {"source": "volume", "sizeGb": 30},
        "dataVolumes": {"data": {"sizeGb": 10}},
    }
    stack.up()
    steps = [event for _, event in stack.events("cordon", "delete", "up")]
    assert steps == ["cordon", "delete", "up"] * 2
    for node in GENERAL:
        assert (ephemeral_disk(stack, node), wipes(stack, node)) == ("/dev/vdc", 0)
    assert_converged(stack)


def test_a_new_node_gets_the_scratch_disk_wiped_unless_it_holds_something_else(lab, stack):
    used, blank = "disks-used-1", "disks-blank-1"
    lab.fault(used, "scratch-disk-used")
    for pool in ("used", "blank"):
        stack.spec["workers"][pool] = {"count": 1, "flavor": "scratch", "ephemeralDisk": {"source": "flavor"}}
    output = stack.up("--continue-on-error", ok=False)
    assert f"/dev/vdb of {used} is not the flavor's blank scratch disk: its filesystem has the label 'data'" in output
    assert wipes(stack, used) == 0

    stack.talosctl(used, "wipe", "disk", "vdb")
    stack.resume()
    for node in (used, blank):
        assert (ephemeral_disk(stack, node), wipes(stack, node)) == ("/dev/vdb", 1)
    assert stack.events("cordon", "down") == []
    assert_converged(stack)
