"""A change of a running node's encryption is a rebuild or a refusal, and never a config that would not mount."""

from dataclasses import replace

import pytest

from support.encryption import volume_patch
from support.model_cluster import KUBERNETES, SHAPE, TALOS, config, host, look, wanted
from talostack.machineconfig import volume_keys
from talostack.machineconfig.config import MachineConfig
from talostack.plan import encryption, wording
from talostack.plan.actions import Simple
from talostack.plan.node_work import config_work
from talostack.plan.observed import Machine
from talostack.plan.planner import DesiredCluster, decide

NODE_ID, WORD = {"nodeID": {}}, {"static": {"passphrase": "hunter2"}}
KMS, SAME_KMS, OTHER_KMS = ({"kms": {"endpoint": f"https://{at}"}} for at in ("a.io", "A.io:443", "b.io"))
METAL = replace(SHAPE, source="metal")
PARTITION = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "ETCD", "provisioning": {"maxSize": "8GiB"}}


def having(*documents, **settings):
    return MachineConfig([*config(**settings).documents, *documents])


def ephemeral(*keys, **settings):
    return having(volume_patch("EPHEMERAL", *((slot, key) for slot, key in enumerate(keys) if key)), **settings)


def older(*keys):
    section = volume_keys.settings(ephemeral(*keys), "EPHEMERAL")
    return having().with_values({volume_keys.OLDER_PLACE: {"ephemeral": section}})


def plan(old, new, held=None, name="w0", source=SHAPE, mode="auto", to_adopt=(), **more):
    live = look({"cp0": host(), "w0": host(machine_spec=source)})
    live.machines[name] = replace(live.machines[name], config=old)
    nodes = {"cp0": wanted("cp0"), "w0": wanted("w0")} | {
        name: wanted(name, config=new, **{"machine_spec": source} | more)
    }
    live = replace(live, to_adopt=dict.fromkeys(to_adopt, False))
    return decide(DesiredCluster(list(nodes.values()), KUBERNETES, apply_mode=mode), live, held)


NEW_DISK = {
    "on": (having(), ephemeral(NODE_ID), "none -> EPHEMERAL by nodeId"),
    "on, the old way": (having(), older(NODE_ID), "none -> EPHEMERAL by nodeId"),
    "off": (ephemeral(WORD), having(), "EPHEMERAL by passphrase -> none"),
    "off, the old way": (older(NODE_ID, KMS), having(), "EPHEMERAL by kms+nodeId -> none"),
    "STATE": (having(), having(volume_patch("STATE", (0, KMS))), "none -> STATE by kms"),
    "another key": (older(NODE_ID), ephemeral(KMS), "EPHEMERAL by nodeId -> EPHEMERAL by kms"),
    "another KMS": (ephemeral(KMS), ephemeral(OTHER_KMS), "EPHEMERAL by kms -> other keys"),
    "another slot": (ephemeral(NODE_ID), ephemeral(None, NODE_ID), "EPHEMERAL by nodeId -> other keys"),
    "a lock": (ephemeral(WORD), ephemeral(WORD | {"lockToState": True}), "EPHEMERAL by passphrase -> other keys"),
    "etcd's partition": (
        having(PARTITION),
        having(PARTITION | volume_patch("ETCD", (0, NODE_ID))),
        "none -> ETCD by nodeId",
    ),
}
changes = pytest.mark.parametrize(("old", "new", "words"), NEW_DISK.values(), ids=NEW_DISK)


@changes
def test_a_server_is_rebuilt(old, new, words):
    for mode in ("auto", "staged", "noReboot"):
        rolling = plan(old, new, mode=mode)
        assert wording.of_node(rolling.nodes["w0"]).startswith(f"rebuild for encryption {words}: drain")
        assert (rolling.problems, rolling.data_losses) == ((), {"w0": "rebuild"})
        assert rolling.nodes["w0"].server_changes == (encryption.ENCRYPTION,)
    assert not plan(new, new).has_work


@changes
def test_a_held_node_keeps_its_encryption_and_takes_the_rest(old, new, words):
    for held in (plan(old, new, held="paused"), plan(old, new, hold=True, mode="staged")):
        node = held.nodes["w0"]
        assert (held.problems, node.actions, node.server_changes, node.diff) == ((), (), (), ())
        assert words in wording.of_actions(node.deferred)
    edited = new.with_values({"machine.sysctls.a": "2"})
    assert plan(old, edited, held="paused").nodes["w0"].actions == (Simple.APPLY_CONFIG,)
    sent = config_work(edited, Machine(TALOS, None, old), None, "auto").config
    assert sent.flatten() == old.with_values({"machine.sysctls.a": "2"}).flatten()


@changes
def test_a_machine_is_wiped_only_with_a_new_generation(old, new, words):
    for held in (None, "paused"):
        refused = plan(old, new, held, source=METAL)
        assert not refused.nodes["w0"].actions
        assert "raising its generation, which wipes the machine" in refused.problems[0].fix
    raised = plan(old, new, source=METAL, machine_spec=replace(METAL, generation="1"))
    assert (raised.problems, words in wording.of_node(raised.nodes["w0"])) == ((), True)
    for waiting in (plan(old, new, source=METAL, hold=True), plan(old, new, "locked", source=METAL, to_adopt=["w0"])):
        assert (waiting.problems, waiting.has_work, len(waiting.nodes["w0"].deferred)) == ((), False, 1)


def test_the_only_control_plane_is_not_rebuilt():
    old, new = having(api=KUBERNETES), ephemeral(NODE_ID, api=KUBERNETES)
    assert "the only etcd member" in plan(old, new, name="cp0").problems[0].cause


def test_a_pod_is_not_rebuilt_for_a_patch_that_talos_ignores_there():
    software = replace(wanted("w0").software, in_container=True)
    live, node = look({"w0": host()}), replace(wanted("w0", config=ephemeral(NODE_ID)), software=software)
    assert not decide(DesiredCluster([node], KUBERNETES), replace(live, is_worker_pool=True)).has_work


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ephemeral(NODE_ID), ephemeral(NODE_ID, KMS)),
        (ephemeral(NODE_ID, KMS), ephemeral(None, KMS)),
        (ephemeral(KMS), ephemeral(SAME_KMS)),
        (older(NODE_ID), ephemeral(NODE_ID)),
    ],
)
def test_a_change_that_keeps_a_slot_takes_a_reboot(old, new):
    rolling = plan(old, new)
    assert (wording.of_node(rolling.nodes["w0"]), rolling.problems) == ("stage the config (drain and reboot)", ())


def test_a_data_volume_may_not_lose_every_key():
    old, new = (having(volume_patch("data", (0, key)) | {"kind": "UserVolumeConfig"}) for key in (WORD, KMS))
    (problem,) = plan(old, new).problems
    assert ("every key of u-data" in problem.cause, "another slot" in problem.fix) == (True, True)


def test_new_nodes_that_are_rebooted_for_their_kms_join_in_turn():
    def first_waves(*documents):
        nodes = [wanted(name, config=having(volume_patch("STATE", (0, KMS)), *documents)) for name in ("w0", "w1")]
        return decide(DesiredCluster(nodes, KUBERNETES), None).first

    assert first_waves() == (("w0", "w1"),)
    assert first_waves({"kind": "TrustedRootsConfig", "name": "a"}) == (("w0",), ("w1",))


@pytest.mark.parametrize(
    ("uuid", "is_usable"),
    [
        ("8d1f6a52-7c3e-4b09-9f41-2ab6c0de5731", True),
        ("", False),
        ("00000000-0000-0000-0000-ac1f6b1c2d3e", False),
        ("03000200-0400-0500-0006-000700080009", False),
        ("12345678-1234-5678-90AB-CDDEEFAABBCC", False),
    ],
)
def test_a_node_id_key_needs_a_real_uuid(uuid, is_usable):
    assert (encryption.uuid_refusal("m", uuid) is None) == is_usable
    assert [encryption.needs_uuid(each) for each in (ephemeral(NODE_ID), ephemeral(NODE_ID, KMS))] == [True, False]


@pytest.mark.parametrize(("talos", "is_refused"), [("v1.10.9", True), ("v1.11.6", False)])
def test_a_machine_is_not_wiped_for_keys_that_its_installed_talos_cannot_read(talos, is_refused):
    live = look({"w0": host(machine_spec=METAL)})
    live.machines["w0"] = replace(live.machines["w0"], version=talos)
    node = wanted("w0", config=ephemeral(WORD | {"lockToState": True}), machine_spec=replace(METAL, generation="1"))
    node = replace(node, software=replace(node.software, version="v1.11.6"))
    found = decide(DesiredCluster([node], KUBERNETES), replace(live, is_worker_pool=True)).problems
    assert any(f"keeps Talos {talos} through its wipe" in each.cause for each in found) == is_refused
