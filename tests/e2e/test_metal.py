"""What only machines can do, and do wrong. The tests share one cluster."""

import copy
import json

import pytest
import yaml

from lab.hardware import GIB, Drive
from support import leaks
from support.consent import allow
from support.hand_built import HandBuilt, eventually
from support.rack import in_maintenance_mode, machines_of, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack, secret

CLOUD = False
DISKS = [
    Drive("nvme0n1", 500 * GIB, "Fast 500", "F1", transport="nvme"),
    Drive("sda", 4000 * GIB, "Big", "B1", transport="sata"),
]
OWN = {"version": "v1alpha1", "machine": {"type": "worker", "sysctls": {"fs.file-max": "777777"}}}


def machine(number, **more):
    return {"address": f"192.0.2.{number}", "installDisk": "/dev/nvme0n1", **more}


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = {
        "talos": {"version": "v1.12.6", "configPatches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]},
        "kubernetes": {"version": "1.34.3", "endpoint": "192.0.2.11"},
        "controlPlane": {"machines": {"iron-a": machine(11)}},
        "workers": {
            "general": {"machines": {"iron-b": {"address": "192.0.2.12", "installDiskSelector": {"model": "Fast*"}}}},
            "own": {"machines": {"iron-c": machine(13)}, "config": yaml.safe_dump(OWN)},
        },
        "timeouts": TIMEOUTS | {"reach": "20s"},
    }
    spec["workers"]["general"]["extensions"] = ["siderolabs/iscsi-tools"]
    rack(lab, machines_of(spec), disks=DISKS)
    return Stack(lab, tmp_path_factory.mktemp("iron"), {"iron": spec})


def general(stack):
    return stack.spec["workers"]["general"]["machines"]


def in_sync(stack):
    return {name: node["inSync"] for name, node in stack.save_credentials()["nodes"].items()}


def test_every_wrong_machine_is_named_before_any_is_changed(lab, stack, tmp_path):
    other = HandBuilt(lab, tmp_path, "192.0.2.90", talos="v1.12.6", kubernetes="1.34.3")
    other.add("theirs", "192.0.2.90", "controlplane")
    rack(lab, {"spare-1": machine(21), "spare-2": machine(22), "spare-3": machine(23)}, disks=DISKS)
    rack(lab, {"spare-4": machine(24)}, disks=DISKS, secure_boot=True)
    eventually(lambda: other.talosctl("theirs", "version"))
    stack.spec["workers"]["wrong"] = {
        "machines": {
            "taken": machine(90),
            "absent": machine(99),
            "diskless": machine(21, installDisk="/dev/sdz"),
            "impostor": machine(22, certFingerprint=lab.fingerprint("spare-1")),
            "swapped": machine(23, uuid="00000000-0000-0000-0000-000000000001"),
            "guarded": machine(24),
        }
    }
    stack.spec["timeouts"]["reach"] = "1s"
    output = stack.up(ok=False)
    stack.spec["timeouts"]["reach"] = "20s"
    del stack.spec["workers"]["wrong"]
    for words in (
        "6 problems",
        "machines.taken.address: the machine at 192.0.2.90 belongs to another cluster",
        "machines.absent.address: Talos does not answer at 192.0.2.99",
        "machines.diskless.installDisk: the machine has no disk /dev/sdz. Pick one of its disks: /dev/nvme0n1 (537 GB",
        "machines.impostor.certFingerprint: the machine at 192.0.2.22 has a certificate with another fingerprint",
        "machines.swapped.uuid: another machine answers at 192.0.2.23",
        "workers.wrong.secureBoot: guarded has Secure Boot on",
    ):
        assert words in output
    assert [entry["node"] for entry in lab.journal() if entry["event"] == "apply"] == ["theirs"]


@pytest.mark.thorough
def test_a_machine_whose_installation_failed_gets_its_config_again_and_no_other_in_its_place(lab, tmp_path):
    spec = {
        "talos": {"version": "v1.12.6", "installer": "registry.example/missing"},
        "kubernetes": {"version": "1.34.3", "endpoint": "192.0.2.50"},
        "controlPlane": {"machines": {"retry-a": machine(50)}},
        "timeouts": TIMEOUTS | {"node": "10s"},
    }
    rack(lab, machines_of(spec), disks=DISKS)
    stack = Stack(lab, tmp_path, {"retry": spec})
    assert "as after a failed installation" in stack.up(ok=False)
    stack.up(ok=False)
    assert stack.who("apply") == ["retry-a"]
    rack(lab, {"retry-b": machine(50)}, disks=DISKS)
    assert "is not the one that was retry-a" in stack.up(ok=False)
    assert stack.who("apply") == []


def test_a_killed_first_up_gives_no_machine_its_first_config_twice(lab, stack):
    general(stack)["iron-b"]["certFingerprint"] = lab.fingerprint("iron-b")
    stack.up_until(("iron-b", "apply"))
    stack.resume()
    assert in_sync(stack) == {"iron-a": True, "iron-b": True, "iron-c": True}
    assert sorted(stack.who("apply")) == ["iron-a", "iron-b", "iron-c"]
    assert stack.who("upgrade") == []
    assert "iscsi-tools" in stack.talosctl("iron-b", "get", "extensions")
    assert "nvme0n1" in stack.talosctl("iron-b", "get", "systemdisk")
    stack.assert_settled()
    found = leaks.needles(stack.outputs()["secretsBundle"])
    assert leaks.leaked(found, {"state": stack.export(), "output": "".join(stack.transcript)}) == []


@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_a_pool_runs_its_own_config_and_changes_with_it(stack):
    assert stack.live_config("iron-c")["machine"]["sysctls"] == {"fs.file-max": "777777"}
    assert stack.live_config("iron-b")["machine"]["sysctls"] == {"vm.swappiness": "1"}
    whole = list(yaml.safe_load_all(stack.outputs()["machineConfigs"]["iron-c"]))
    whole[0]["machine"]["sysctls"]["fs.file-max"] = "888888"
    del whole[0]["machine"]["nodeLabels"]
    stack.spec["talos"]["secretsBundle"] = secret(stack.outputs()["secretsBundle"])
    stack.spec["workers"]["own"]["config"] = yaml.safe_dump_all(whole)
    assert '~ machine.sysctls.fs.file-max: "777777" -> "888888"' in stack.up()
    assert stack.events("apply", "down") == [("iron-c", "apply")]
    stack.assert_settled()


@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_a_renamed_component_does_not_take_over_machines_that_the_old_one_would_reset(stack):
    stack.clusters = {"renamed": stack.spec | {"name": "iron"}}
    assert f"Add the alias '{stack.urn('iron')}'" in stack.preview(ok=False)
    stack.clusters = {"iron": stack.spec}


@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_a_node_that_answers_at_anothers_address_is_not_given_that_ones_config(stack):
    declared = copy.deepcopy(stack.spec["workers"])
    general(stack)["iron-b"]["address"] = "192.0.2.13"
    stack.spec["workers"]["own"]["machines"]["iron-c"]["address"] = "192.0.2.12"
    assert "iron-c answers at the address of iron-b" in stack.up(ok=False)
    assert stack.events() == []
    stack.spec["workers"] = declared


@pytest.mark.thorough
@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_a_machine_that_moves_is_followed_and_is_reset_there_for_a_new_generation(lab, stack):
    lab.move_machine("iron-b", "192.0.2.32")
    general(stack)["iron-b"] = machine(32)
    eventually(lambda: stack.run("talosctl", "--talosconfig", "talosconfig", "-n", "192.0.2.32", "version"))
    stack.up()
    assert stack.story("iron-b", "apply", "reset") == ["apply"]
    stack.spec["nodeOverrides"] = {"iron-b": {"generation": 1}}
    stack.up()
    assert stack.story("iron-b", "cordon", "reset", "apply") == ["cordon", "reset", "apply"]
    assert all(in_sync(stack).values())
    stack.assert_settled()


@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_another_machine_at_a_known_address_is_left_alone_even_by_a_removal(lab, stack, tmp_path):
    other = HandBuilt(lab, tmp_path, "192.0.2.13", talos="v1.12.6", kubernetes="1.34.3")
    other.add("newcomer", "192.0.2.13", "controlplane")
    eventually(lambda: other.talosctl("newcomer", "version"))
    assert "iron-c does not answer as a node of this cluster" in stack.preview()
    del stack.spec["workers"]["own"]
    allow(stack, "pool/own")
    assert "iron-c does not answer, so it may not be reset" in stack.up()
    assert sorted(stack.nodes()) == ["iron-a", "iron-b"]
    assert len(other.events("newcomer", "apply", "reset")) == 1


@pytest.mark.thorough
@continues(test_every_wrong_machine_is_named_before_any_is_changed)
@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_an_address_may_be_the_output_of_a_resource_that_is_yet_to_be_made(stack):
    stack.resources["order"] = {"type": "command:local:Command", "properties": {"create": "echo 192.0.2.21"}}
    general(stack)["spare-1"] = machine(21, address="${order.stdout}")
    made = dict.fromkeys(("order", "spare-1-claim", "spare-1"), "create")
    assert stack.changes() == made | {"iron-serial": "update"}
    stack.up()
    assert in_sync(stack)["spare-1"]


@continues(test_a_killed_first_up_gives_no_machine_its_first_config_twice)
def test_a_destroy_resets_the_machines_from_a_home_that_never_ran_the_program(lab, stack):
    addresses = [node["address"] for node in stack.outputs()["nodes"].values()]
    stack.run("sh", "-c", 'rm -r "$PULUMI_HOME/talostack"')
    stack.destroy()
    assert [in_maintenance_mode(lab, address) for address in addresses] == [True] * len(machines_of(stack.spec))
    assert json.loads(stack.export())["deployment"].get("resources", []) == []
