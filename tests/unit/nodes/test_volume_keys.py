"""What a node's step checks before it takes a key away, and while it waits for a KMS."""

from types import SimpleNamespace

import pytest

from support.encryption import volume_patch
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import encryption
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet

TARGET = Target("worker", "10.0.0.5", control_plane=False)
NODE_ID, KMS = {"nodeID": {}}, {"kms": {"endpoint": "https://kms.example"}}
UNTRIED, ADDED = ({"configuredEncryptionKeys": kinds} for kinds in (["nodeID"], ["kms", "nodeID"]))
FAILED = ADDED | {"encryptionFailedSyncs": ["error adding key slot 1 *keys.KMSKeyHandler: timeout"]}


@pytest.fixture
def node(monkeypatch):
    """Stands for the session. `boots` holds a volume's status in this boot, and in the next."""
    made = SimpleNamespace(boots=[], done=[])
    made.talos = SimpleNamespace(get=lambda *_: [{"phase": "ready"} | made.boots[made.done.count("reboot")]])
    made.retry = made.until = lambda _, attempt: attempt()
    monkeypatch.setattr(encryption.restart, "restart_drained", lambda *_: made.done.append("reboot"))
    monkeypatch.setattr(encryption.maintenance, "uncordon", lambda *_: made.done.append("uncordon"))
    return made


def removal(volume):
    return (MachineConfig([volume_patch(volume, *keys)]) for keys in ([(0, NODE_ID), (1, KMS)], [(1, KMS)]))


@pytest.mark.parametrize(
    ("volume", "boots", "done"),
    [
        ("EPHEMERAL", [ADDED], []),
        ("EPHEMERAL", [FAILED, ADDED], ["reboot"]),
        ("EPHEMERAL", [UNTRIED, ADDED], ["reboot"]),
        ("STATE", [{}, {}], ["reboot"]),
    ],
)
def test_a_node_reboots_first_unless_the_remaining_key_has_its_slot(node, volume, boots, done):
    node.boots = boots
    encryption.enrol_remaining_keys(node, TARGET, *removal(volume))
    assert node.done == done


def test_a_node_that_still_cannot_add_the_key_keeps_the_old_one_and_serves_again(node):
    node.boots = [UNTRIED, FAILED]
    with pytest.raises(TalostackError, match="keeps its keys"):
        encryption.enrol_remaining_keys(node, TARGET, *removal("STATE"))
    assert node.done == ["reboot", "uncordon"]


def test_no_removal_is_staged_for_a_node_that_has_not_booted_with_the_new_key(node):
    node.boots = [UNTRIED]
    with pytest.raises(TalostackError, match="keeps its keys"):
        encryption.require_remaining_keys(node, TARGET, *removal("STATE"))


def test_a_node_whose_keys_stay_is_not_asked(node):
    running, _ = removal("STATE")
    encryption.enrol_remaining_keys(node, TARGET, running, running)
    encryption.wait_for_kms(node, TARGET, running.dump())
    assert node.done == []


def test_a_wait_for_the_kms_shows_talos_error_and_leaves_a_missing_disk_to_the_next_check(node):
    config = MachineConfig([volume_patch("EPHEMERAL", (0, KMS))]).dump()
    node.boots = [{"phase": "failed", "errorMessage": "no disks matched"}]
    encryption.wait_for_kms(node, TARGET, config)
    node.boots = [{"phase": "failed", "parentLocation": "/dev/vda", "errorMessage": "i/o timeout"}]
    with pytest.raises(NotYet, match="EPHEMERAL is not open: i/o timeout"):
        encryption.wait_for_kms(node, TARGET, config)
