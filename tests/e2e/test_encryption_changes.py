"""Encryption is turned on and off for running servers. The tests share one cluster."""

import pytest

from support.encryption import BY_DEFAULT, PLAIN, failed_mounts, keys_of, reboot, volume_patch
from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import assert_converged, started

pytestmark = pytest.mark.thorough
HEADS = [f"turn-controlplane-{n}" for n in (1, 2, 3)]
FIRST, HELD = "turn-general-1", "turn-general-2"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    return started(Stack(lab, tmp_path_factory.mktemp("turn"), {"turn": declaration()}))


def test_turning_it_on_rebuilds_the_servers_in_turn_also_after_a_kill_and_a_held_one_still_boots(lab, stack):
    before = stack.server_ids()
    stack.spec["talos"] |= {"diskEncryption": {}, "configPatches": [{"machine": {"sysctls": {"vm.swappiness": "7"}}}]}
    stack.spec["nodeOverrides"][HELD] = {"hold": True}
    assert f"{FIRST}: rebuild for encryption none -> STATE by nodeId and EPHEMERAL by passphrase" in stack.preview()
    stack.up_until((HEADS[1], "delete"))
    stack.resume("--refresh")
    assert (stack.who("delete"), stack.server(HELD).id) == ([*HEADS, FIRST], before[HELD])
    stack.save_credentials()
    assert [keys_of(stack, node) for node in (*HEADS, FIRST)] == [BY_DEFAULT] * 4
    assert stack.live_config(HELD)["machine"]["sysctls"] == {"vm.swappiness": "7"}
    reboot(stack, HELD)
    assert (keys_of(stack, HELD), failed_mounts(lab)) == (PLAIN, [])

    del stack.spec["nodeOverrides"][HELD]
    stack.up()
    assert (stack.who("delete"), keys_of(stack, HELD)) == ([HELD], BY_DEFAULT)
    assert_converged(stack)


@continues(test_turning_it_on_rebuilds_the_servers_in_turn_also_after_a_kill_and_a_held_one_still_boots)
def test_turning_it_off_and_a_patch_rebuild_them_again(lab, stack):
    stack.spec["workers"]["general"]["diskEncryption"] = {"enabled": False}
    stack.spec["nodeOverrides"][FIRST] = {"configPatches": [volume_patch("EPHEMERAL", (0, {"nodeID": {}}))]}
    stack.up()
    assert stack.who("delete") == [FIRST, HELD]
    assert [keys_of(stack, node) for node in (FIRST, HELD)] == [PLAIN | {"EPHEMERAL": ["nodeID"]}, PLAIN]
    assert failed_mounts(lab) == []
    assert_converged(stack)
