"""Plans, carried out on a model cluster from random states."""

import random
from dataclasses import replace

from hypothesis import assume, given
from hypothesis import strategies as st

from support.model_cluster import SHAPE, Run, host, is_control_plane, look, minor, wanted
from support.properties import seeded
from talostack.plan import wording
from talostack.plan.planner import DesiredCluster, decide
from talostack.spec.versions import supports

TALOS = ["v1.9.5", "v1.10.4", "v1.11.2", "v1.11.6", "v1.12.6", "v1.13.9", "v1.14.0"]
KUBERNETES = [f"1.{number}.{patch}" for number in range(28, 38) for patch in (2, 8)]


def random_hosts(dice):
    """Any state that earlier runs, kills and failures can leave."""
    running = dice.choice(KUBERNETES[:-4])
    half_done = dice.choice([v for v in KUBERNETES if minor(v) - minor(running) in (0, 1) and v >= running])
    newest = half_done if dice.random() < 0.2 else running
    fitting = [talos for talos in TALOS if supports(talos, running) and supports(talos, newest)]
    usual, hosts = dice.choice(fitting), {}
    names = [f"cp{n}" for n in range(dice.choice([1, 2, 3, 3, 3, 5]))] + [f"w{n}" for n in range(dice.randint(0, 4))]
    for name in names:
        each = hosts[name] = host(dice.choice(fitting) if dice.random() < 0.2 else usual, running)
        each.api = dice.choice([running, newest])
        if dice.random() < 0.1:
            older = [v for v in KUBERNETES if minor(newest) - 3 <= minor(v) <= minor(running)]
            each.kubelet = dice.choice([version for version in older if supports(each.talos, version)])
        if name != "cp0" and dice.random() < 0.12:
            each.answers, each.ready, each.api = False, None, running
        each.cordoned = dice.random() < 0.1
        each.recorded = not each.answers or dice.random() > 0.05
        each.sysctl = "edited" if dice.random() < 0.1 else each.sysctl
    return hosts


def random_goal(dice, hosts):
    def sometimes(chance=0.15):
        return dice.random() < chance

    newest = max(each.api for name, each in hosts.items() if is_control_plane(name))
    kubernetes = newest if sometimes(0.4) else dice.choice([v for v in KUBERNETES if minor(v) >= minor(newest)])
    fitting = [talos for talos in TALOS if supports(talos, kubernetes)]
    usual = hosts["cp0"].talos if hosts["cp0"].talos in fitting and sometimes(0.4) else dice.choice(fitting)
    shared = {"sysctl": "2" if sometimes() else "1", "udev": "2" if sometimes() else "1"}
    shared |= {"schematic": "b" * 64} if sometimes() else {}
    shared |= {"labels": {"z": "1", "talostack.io/role": "new"}} if sometimes() else {}
    control_planes = dice.choice([1, 3, 5]) if sometimes(0.3) else sum(map(is_control_plane, hosts)) | 1
    nodes = []
    for name in [f"cp{n}" for n in range(control_planes)] + [f"w{n}" for n in range(dice.randint(0, 4))]:
        machine_spec = replace(
            SHAPE, flavor="large" if sometimes() else "small", generation="1" if sometimes(0.08) else "0"
        )
        pinned = not is_control_plane(name) and sometimes()
        talos = dice.choice(fitting) if pinned else usual
        nodes.append(wanted(name, talos, machine_spec=machine_spec, hold=sometimes(0.07), **shared))
    mode = dice.choice(["auto", "auto", "reboot", "staged", "noReboot"])
    return DesiredCluster(nodes, kubernetes, mode, dice.randint(1, 3), [node.name for node in nodes if node.hold])


@st.composite
def situations(draw):
    """From a seed, since drawing each field through hypothesis would cost more than the plan itself."""
    dice = random.Random(draw(st.integers(0, 2**32)))
    hosts = random_hosts(dice)
    return hosts, random_goal(dice, hosts), "it is paused" if dice.random() < 0.15 else None


@seeded(250)
@given(situations())
def test_every_node_is_in_one_wave_and_few_go_down_together(situation):
    hosts, goal, held = situation
    plan = decide(goal, look(hosts), held)
    waves = (*plan.first, *plan.non_disruptive, *plan.disruptive, *plan.last)
    assert sorted(name for wave in waves for name in wave) == sorted(node.name for node in goal.nodes)
    assert set(plan.leaving) == hosts.keys() - plan.nodes.keys()
    for wave in waves:
        busy = [n for n in map(plan.nodes.get, wave) if n.disrupts or n.joins or n.reconfigures]
        assert len(busy) == 1 or not any(node.control_plane for node in busy)
        assert sum(node.disrupts and not node.joins and not node.unreachable for node in busy) <= goal.batch_size


@seeded(250)
@given(situations())
def test_a_hold_allows_no_reboot_resize_or_removal(situation):
    hosts, goal, _ = situation
    paused, free = decide(goal, look(hosts), "it is paused"), decide(goal, look(hosts))
    assert not (paused.versions.before or paused.versions.after or paused.pulls)
    assert paused.problems or not paused.leaving
    for node in (node for node in goal.nodes if node.name in hosts):
        for plan in (paused, free) if node.hold else (paused,):
            assert not (plan.nodes[node.name].disrupts or plan.nodes[node.name].server_changes)


@seeded(400)
@given(situations())
def test_runs_keep_versions_supported_and_end_with_nothing_left_unsaid(situation):
    hosts, goal, held = situation
    plan = decide(goal, look(hosts), held)
    assume(not plan.problems)
    # A node without a record shows its shape only after the first run. A new config is staged again after a hop.
    for _ in range(3):
        Run(hosts, goal, plan).carry_out()
        plan = decide(goal, look(hosts), held)
        if plan.problems or not plan.has_work:
            break
    assume(not any("only etcd member" in p.cause or "noReboot" in p.cause for p in plan.problems))
    assert not plan.problems
    assert not plan.has_work, plan

    live = look(hosts)
    said = "\n".join([*wording.waiting(plan, live, goal.kubernetes), *wording.warnings(plan, live)])
    excused = held or goal.held_names or goal.apply_mode == "staged" or live.machines.keys() != hosts.keys()
    assert excused or not said
    for node in goal.nodes:
        each = hosts[node.name]
        matches = (each.talos, each.kubelet, each.machine_spec) == (
            node.software.version,
            goal.kubernetes,
            node.machine_spec,
        )
        assert matches or node.name in said or f"Kubernetes {goal.kubernetes}: waits" in said
        assert excused or plan.is_in_sync(node.name, live, goal.kubernetes)
        assert not (each.answers and each.cordoned)
