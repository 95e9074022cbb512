"""Encryption on the oldest and the newest config formats."""

import pytest

from support.encryption import BY_DEFAULT, failed_mounts, keys_of
from support.rack import machines_of, metal_declaration, rack
from support.stack import Stack

CLOUD = False
pytestmark = pytest.mark.thorough


def test_an_old_contract_keeps_its_keys_through_upgrades(lab, tmp_path):
    spec, node = metal_declaration("old", 1, 0, "v1.9.6", "1.32.4") | {"workers": {}}, "old-controlplane-1"
    spec["talos"]["diskEncryption"] = {}
    rack(lab, machines_of(spec), "v1.9.6")
    stack = Stack(lab, tmp_path, {"old": spec})
    stack.up()
    spec["talos"]["version"] = "v1.11.6"
    stack.up()
    stack.save_credentials()
    assert (stack.who("upgrade"), failed_mounts(lab)) == ([node, node], [])
    assert keys_of(stack, node) == {"STATE": ["nodeID"], "EPHEMERAL": ["nodeID"]}
    stack.assert_settled()
    stack.destroy()


def test_talos_1_14_encrypts_its_further_partitions_also_after_a_reset(lab, tmp_path):
    def partition(name):
        return {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": name, "provisioning": {"maxSize": "4GiB"}}

    spec, head, worker = metal_declaration("new", 1, 1, "v1.14.1"), "new-controlplane-1", "new-general-1"
    spec["talos"] |= {"configContract": "v1.14", "diskEncryption": {}, "configPatches": [partition("EPHEMERAL")]}
    spec["controlPlane"]["configPatches"] = [partition("ETCD")]
    spec["workers"]["general"]["configPatches"] = [partition("KUBELET")]
    rack(lab, machines_of(spec), "v1.14.1")
    stack = Stack(lab, tmp_path, {"new": spec})
    stack.up()
    spec["nodeOverrides"][worker] = {"generation": 1}
    stack.up()
    stack.save_credentials()
    for node, name in ((head, "ETCD"), (worker, "KUBELET")):
        assert keys_of(stack, node, [*BY_DEFAULT, name]) == BY_DEFAULT | {name: ["static"]}
    assert (stack.who("reset"), failed_mounts(lab)) == ([worker], [])
    stack.assert_settled()
