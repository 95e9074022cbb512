"""An encrypted, dual-stack cluster on OpenStack is created, upgraded, has a node rebuilt, and is destroyed."""

import pytest

from support import leaks
from support.disks import ephemeral_disk
from support.encryption import BY_DEFAULT, failed_mounts, keys_of, passphrase_of
from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import assert_converged, started

PROFILE = "dual-stack"
pytestmark = pytest.mark.thorough
HEAD, FIRST, SECOND = NODES = ["sealed-controlplane-1", "sealed-general-1", "sealed-general-2"]


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(control_planes=1, talos="v1.11.6")
    spec["talos"]["diskEncryption"] = {}
    spec["openstack"]["network"] = {"ipv6": {}}
    spec["controlPlane"]["diskEncryption"] = {"kmsEndpoint": "https://kms.example"}
    spec["workers"]["general"] |= {"flavor": "scratch", "ephemeralDisk": {"source": "flavor"}}
    return started(Stack(lab, tmp_path_factory.mktemp("sealed"), {"sealed": spec}))


def assert_encrypted_and_dual_stack(lab, stack):
    assert_converged(stack)
    outputs = stack.outputs()["nodes"]
    for name, node in stack.nodes().items():
        own = [each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP"]
        assert own == [outputs[name]["address"], outputs[name]["ipv6Address"]]
        assert [":" in cidr for cidr in node["spec"]["podCIDRs"]] == [False, True]
    assert [keys_of(stack, node) for node in NODES] == [BY_DEFAULT | {"STATE": ["kms"]}, BY_DEFAULT, BY_DEFAULT]
    assert [ephemeral_disk(stack, node) for node in (FIRST, SECOND)] == ["/dev/vdb"] * 2
    assert failed_mounts(lab) == []


def test_it_is_created(lab, stack):
    # The control plane's links are in its config, so it has shown that it reaches the KMS without them.
    assert stack.who("down") == [HEAD]
    assert_encrypted_and_dual_stack(lab, stack)


@continues(test_it_is_created)
def test_it_is_upgraded_on_the_same_servers(lab, stack):
    before, stack.spec["talos"]["version"] = stack.server_ids(), "v1.12.6"
    stack.up()
    assert (stack.who("upgrade"), stack.server_ids()) == (NODES, before)
    assert_encrypted_and_dual_stack(lab, stack)


@continues(test_it_is_upgraded_on_the_same_servers)
def test_a_node_is_rebuilt(lab, stack):
    stack.spec["nodeOverrides"][FIRST] = {"generation": 1}
    stack.up()
    assert stack.events("cordon", "delete", "up") == [(FIRST, "cordon"), (FIRST, "delete"), (FIRST, "up")]
    assert_encrypted_and_dual_stack(lab, stack)


@continues(test_a_node_is_rebuilt)
def test_it_is_destroyed_and_its_key_was_never_shown(stack):
    needles = leaks.needles(stack.outputs()["secretsBundle"], passphrase_of(stack, FIRST))
    state = stack.export()
    stack.destroy()
    assert stack.servers() == {}
    assert leaks.leaked(needles, {"state": state, "output": "".join(stack.transcript)}) == []
