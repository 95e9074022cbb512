"""What must hold after a round. It asks the cluster and the cloud, and takes the product's word for nothing."""

import re
from collections import Counter
from dataclasses import dataclass, field

import yaml

from chaos.census import RULE, SERVER
from chaos.wanted import LABEL, SYSCTL, rack_address
from support import leaks
from support.hand_built import eventually
from support.rack import in_maintenance_mode
from support.workloads import wait_until_guarded

_DISTURBING = ("boot", "cordon", "down", "upgrade", "reset", "detach", "bootstrap", "etcd-leave", "delete")


@dataclass
class Observation:
    """The census before and after some runs, and the journal between."""

    before: dict
    after: dict = field(default_factory=dict)
    entries: list = field(default_factory=list)


def reaches_the_declaration(arena, outputs):
    wanted, stack = arena.wanted, arena.stack

    def nodes_match():
        seen = {name: _summary(node) for name, node in stack.nodes().items()}
        expected = {
            node: ("True", False, f"Talos ({pool.talos})", f"v{wanted.kubernetes}", str(pool.live_setting))
            for pool in wanted.pools
            for node in pool.nodes
        }
        assert seen == expected, f"the Nodes are {seen}, not {expected}"
        return True

    eventually(nodes_match, 15)
    members = stack.members(wanted.control_plane.nodes[0])
    assert members == sorted(wanted.control_plane.nodes), f"etcd's members are {members}"
    for pool in wanted.pools:
        for node in pool.nodes:
            machine = stack.live_config(node)["machine"]
            settings = machine["sysctls"][SYSCTL], machine["udev"]["rules"]
            assert settings == (str(pool.live_setting), [pool.udev_rule]), f"{node} runs with {settings}"
    assert all(node["inSync"] for node in outputs["nodes"].values()), f"the output `nodes` is {outputs['nodes']}"
    if arena.cloud:
        servers = sorted((each.name, each.status, each.flavor.original_name) for each in arena.cloud.compute.servers())
        expected = sorted((node, "ACTIVE", pool.flavor) for pool in wanted.pools for node in pool.nodes)
        assert servers == expected, f"the servers are {servers}"
    wait_until_guarded(stack, "web", 2)


def wiped_what_was_asked(round_, repaired, entries):
    wiped = {entry["node"] for entry in entries if entry["event"] in ("delete", "reset")}
    asked = {edit.subject for edit in round_.edits if edit.kind in ("rebuild", "retire", "shrink")}
    assert asked <= wiped, f"{asked - wiped} was not wiped"
    kept = set(round_.before.nodes if round_.before else ()) - asked - set(repaired)
    assert not kept & wiped, f"{kept & wiped} was wiped unasked"


def leaks_no_resource(arena):
    if not arena.cloud:
        gone = arena.racked - set(arena.wanted.nodes)
        held = [node for node in gone if not in_maintenance_mode(arena.lab, rack_address(node))]
        assert not held, f"{held} was removed, and is not in maintenance mode"
        return
    state_knows_everything(arena.census.take(), arena.team.original.known_ids(), arena.census.project)


def state_knows_everything(things, known, project):
    strays = [thing for key, thing in things.items() if key not in known and thing.kind != RULE]
    assert not strays, f"the state does not know {strays}"
    assert not (abroad := [each for each in things.values() if each.project != project]), (
        f"another project has {abroad}"
    )


def has_every_server(things, nodes):
    assert not (missing := set(nodes) - set(_servers(things).values())), f"{sorted(missing)} has no server"


def lost_only(at_stake, seen):
    """Servers go by their ids, so one that was deleted and made again is lost."""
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


def _servers(things):
    return {key: thing.name for key, thing in things.items() if thing.kind == SERVER}


def leaks_no_secret(arena, outputs):
    clients = [
        outputs["clientConfiguration"]["clientKey"],
        yaml.safe_load(outputs["kubeconfig"])["users"][0]["user"]["client-key-data"],
    ]
    needles = leaks.needles(outputs["secretsBundle"], *(key[-100:-50] for key in clients))
    assert leaks.leaked(needles, outputs["machineConfigs"]), "the search would not find a secret"
    places = arena.glimpses | {"the output": "".join(arena.stack.transcript)}
    places |= leaks.files_under(arena.disk / "backend", arena.disk / "tmp", arena.disk / "home/talostack")
    assert not (found := leaks.leaked(needles, places)), f"a secret is in {found}"


def previews_nothing(arena):
    output = arena.stack.preview("--expect-no-changes")
    assert not re.search("Outputs:|warning: ", output), output


def _summary(node):
    info, ready = (
        node["status"]["nodeInfo"],
        (c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready"),
    )
    cordoned, setting = bool(node["spec"].get("unschedulable")), node["metadata"]["labels"].get(LABEL)
    return next(ready, None), cordoned, info["osImage"], info["kubeletVersion"], setting
