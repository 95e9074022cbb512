"""How a simulated node encrypts and opens a volume."""

from dataclasses import replace

import pytest

from lab.talos.config import MachineConfig
from lab.talos.rules.luks import Content, Locked, Machine, open_volume, settings_of

NODE_ID, PASSPHRASE = {"nodeID": {}}, {"static": {"passphrase": "word"}, "lockToState": True}
KMS, OTHER_KMS = ({"kms": {"endpoint": f"https://{host}"}} for host in ("a.example", "b.example"))
MACHINE = Machine("8d1f6a52-7c3e-4b09-9f41-2ab6c0de5731", "salt", lambda endpoint: endpoint)


def away(_):
    raise Locked("i/o timeout")


def slots(*keys):
    return {"provider": "luks2", "keys": [{"slot": slot} | key for slot, key in enumerate(keys) if key]}


def made(settings):
    return open_volume("EPHEMERAL", None, settings, MACHINE)[0]


LOCKED = {
    "turned on": ({}, slots(NODE_ID), {}, "block dev type mismatch: xfs != luks"),
    "turned off": (slots(NODE_ID), {}, {}, "filesystem type mismatch: luks != xfs"),
    "another key": (slots(NODE_ID), slots(KMS), {}, "no handlers"),
    "another slot": (slots(NODE_ID), slots(None, NODE_ID), {}, "no handlers"),
    "another machine": (slots(NODE_ID), slots(NODE_ID), {"uuid": MACHINE.uuid[::-1]}, "no handlers"),
    "another STATE": (slots(PASSPHRASE), slots(PASSPHRASE), {"salt": "other"}, "no handlers"),
    "no STATE": (slots(PASSPHRASE), slots(PASSPHRASE), {"salt": None}, "salt not available"),
    "another KMS": (slots(KMS), slots(OTHER_KMS), {}, "no handlers"),
    "no KMS": (slots(KMS), slots(KMS), {"ask_kms": away}, "i/o timeout"),
}


@pytest.mark.parametrize(("old", "new", "machine", "problem"), LOCKED.values(), ids=LOCKED)
def test_a_volume_opens_only_as_it_was_made(old, new, machine, problem):
    assert open_volume("EPHEMERAL", made(old), old, MACHINE)[0] == made(old)
    with pytest.raises(Locked, match=problem):
        open_volume("EPHEMERAL", made(old), new, replace(MACHINE, **machine))


@pytest.mark.parametrize("uuid", ["", "00000000-0000-0000-0000-ac1f6b1c2d3e"])
def test_a_poor_uuid_makes_no_key(uuid):
    with pytest.raises(Locked, match="machine UUID"):
        open_volume("STATE", None, slots(NODE_ID), replace(MACHINE, uuid=uuid))


def test_one_working_key_brings_the_other_slots_in_line():
    both, status = open_volume("EPHEMERAL", made(slots(NODE_ID)), slots(NODE_ID, KMS), MACHINE)
    assert (status["encryptionSlot"], status["configuredEncryptionKeys"]) == (0, ["kms", "nodeID"])
    assert open_volume("EPHEMERAL", both, slots(None, KMS), MACHINE)[0] == Content({1: both.slots[1]})


def test_a_key_that_cannot_be_had_is_reported_and_gets_no_slot():
    before = made(slots(NODE_ID))
    after, status = open_volume("EPHEMERAL", before, slots(NODE_ID, KMS), replace(MACHINE, ask_kms=away))
    assert (after, status["encryptionFailedSyncs"][0][:23]) == (before, "error adding key slot 1")


def test_the_keys_are_read_from_either_place():
    text = (
        "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [a]}}}\n---\n"
        "{kind: VolumeConfig, name: EPHEMERAL, encryption: {provider: luks2, keys: [b]}}"
    )
    found = [settings_of(MachineConfig.parse(text), label).get("keys") for label in ("STATE", "EPHEMERAL", "ETCD")]
    assert found == [["a"], ["b"], None]
