"""What must hold after a round. It asks the cluster and the cloud, and trusts nothing that the product reports."""

import re
from collections import Counter
from dataclasses import dataclass, field

import yaml

from chaos.desired import LABEL, SYSCTL, rack_address
from chaos.inventory import RULE, SERVER
from support import leaks
from support.hand_built import eventually
from support.rack import in_maintenance_mode
from support.workloads import wait_until_guarded

_DISTURBING = ("boot", "cordon", "down", "upgrade", "reset", "detach", "bootstrap", "etcd-leave", "delete")


@dataclass
class Observation:
    """The cloud's inventory before and after some runs, and the journal between."""

    before: dict
    after: dict = field(default_factory=dict)
    entries: list = field(default_factory=list)


def reaches_the_declaration(harness, outputs):
    desired, stack = harness.desired, harness.stack

    def nodes_match():
        seen = {name: _summary(node) for name, node in stack.nodes().items()}
        expected = {
            node: ("True", False, f"Talos ({pool.talos})", f"v{desired.kubernetes}", str(pool.live_setting))
            for pool in desired.pools
            for node in pool.nodes
        }
        assert seen == expected, f"the Nodes are {seen}, not {expected}"
        return True

    eventually(nodes_match, 15)
    members = stack.members(desired.control_plane.nodes[0])
    assert members == sorted(desired.control_plane.nodes), f"etcd's members are {members}"
    for pool in desired.pools:
        for node in pool.nodes:
            machine = stack.live_config(node)["machine"]
            settings = machine["sysctls"][SYSCTL], machine["udev"]["rules"]
            assert settings == (str(pool.live_setting), [pool.udev_rule]), f"{node} runs with {settings}"
    assert all(node["inSync"] for node in outputs["nodes"].values()), f"the output `nodes` is {outputs['nodes']}"
    if harness.cloud:
        servers = sorted(
            (each.name, each.status, each.flavor.original_name) for each in harness.cloud.compute.servers()
        )
        expected = sorted((node, "ACTIVE", pool.flavor) for pool in desired.pools for node in pool.nodes)
        assert servers == expected, f"the servers are {servers}"
    wait_until_guarded(stack, "web", 2)


def wiped_what_was_asked(round_, repaired, entries):
    wiped = {entry["node"] for entry in entries if entry["event"] in ("delete", "reset")}
    asked = {edit.subject for edit in round_.edits if edit.kind in ("rebuild", "retire", "shrink")}
    assert asked <= wiped, f"{asked - wiped} was not wiped"
    kept = set(round_.before.nodes if round_.before else ()) - asked - set(repaired)
    assert not kept & wiped, f"{kept & wiped} was wiped unasked"


def leaks_no_resource(harness):
    if not harness.cloud:
        gone = harness.racked - set(harness.desired.nodes)
        held = [node for node in gone if not in_maintenance_mode(harness.lab, rack_address(node))]
        assert not held, f"{held} was removed, and is not in maintenance mode"
        return
    state_knows_everything(harness.inventory.take(), harness.team.original.known_ids(), harness.inventory.project)


def state_knows_everything(resources, known, project):
    untracked = [resource for key, resource in resources.items() if key not in known and resource.kind != RULE]
    assert not untracked, f"the state does not know {untracked}"
    assert not (foreign := [each for each in resources.values() if each.project != project]), (
        f"another project has {foreign}"
    )


def has_every_server(resources, nodes):
    assert not (missing := set(nodes) - set(_servers(resources).values())), f"{sorted(missing)} has no server"


def lost_only(at_stake, seen):
    """Asserts that no other server was lost. It compares ids, so a server that was recreated counts as lost."""
    lost = {name for key, name in _servers(seen.before).items() if key not in seen.after}
    lost |= {entry["node"] for entry in seen.entries if entry["event"] in ("delete", "reset")}
    assert lost <= at_stake, f"{sorted(lost - at_stake)} was deleted or wiped"


def doubled_none(seen):
    doubled = [name for name, count in Counter(_servers(seen.after).values()).items() if count > 1]
    assert not doubled, f"several servers are named {doubled}"


def disturbed_only(nodes, entries):
    """Talos takes a config that it has already as no change."""
    events = [(each["node"], each["event"]) for each in entries if each["event"] in _DISTURBING or each.get("changed")]
    assert not (others := [each for each in events if each[0] not in nodes]), f"the nodes lived through {others}"


def cloud_is_the_same(before, after):
    came, went = ([one[key] for key in one.keys() - other.keys()] for one, other in ((after, before), (before, after)))
    assert not (came or went), f"the cloud has gained {came}, and lost {went}"


def _servers(resources):
    return {key: resource.name for key, resource in resources.items() if resource.kind == SERVER}


def leaks_no_secret(harness, outputs):
    clients = [
        outputs["clientConfiguration"]["clientKey"],
        yaml.safe_load(outputs["kubeconfig"])["users"][0]["user"]["client-key-data"],
    ]
    needles = leaks.needles(outputs["secretsBundle"], *(key[-100:-50] for key in clients))
    assert leaks.leaked(needles, outputs["machineConfigs"]), "the search would not find a secret"
    places = harness.samples | {"the output": "".join(harness.stack.transcript)}
    places |= leaks.files_under(harness.disk / "backend", harness.disk / "tmp", harness.disk / "home/talostack")
    assert not (found := leaks.leaked(needles, places)), f"a secret is in {found}"


def previews_nothing(harness):
    output = harness.stack.preview("--expect-no-changes")
    assert not re.search("Outputs:|warning: ", output), output


def _summary(node):
    info, ready = (
        node["status"]["nodeInfo"],
        (c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready"),
    )
    cordoned, setting = bool(node["spec"].get("unschedulable")), node["metadata"]["labels"].get(LABEL)
    return next(ready, None), cordoned, info["osImage"], info["kubeletVersion"], setting
