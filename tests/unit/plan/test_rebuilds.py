"""Which dead nodes get a new server, when, and with which Talos."""

from dataclasses import replace
from functools import partial

import pytest

from support.model_cluster import KUBERNETES, SCHEMATIC, SHAPE, TALOS, Host, dead, host, look, wanted
from talostack.backup.rules import schedule
from talostack.machineconfig.boot import Boot
from talostack.plan import binding, canaries, losses, rebuilds, wording
from talostack.plan.actions import Simple
from talostack.plan.observed import DeadServer, Fate
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.rebuilds import Policy
from talostack.plan.repairs import FENCING, TO_REBUILD, RepairRecord
from talostack.plan.rescue import Rescue
from talostack.spec.rollout import batch_size

NAMES = ("cp1", "cp2", "cp3", "cp4", "cp5", "w1", "w2", "w3")
CONDEMNED = RepairRecord("server", TO_REBUILD, why="it hangs")
OLD = Boot(TALOS, SCHEMATIC, None, "https://factory.test", None)
WINDOW, NOW = "no rollout window is open", 10**9


def seen(fates, records=None, boot=None, hosts=None, **more):
    live = look({name: dead() if name in fates else Host() for name in NAMES} | (hosts or {}))
    servers = {name: DeadServer("server", fate, boot) for name, fate in fates.items()}
    return replace(live, dead_servers=servers, repairs=records or {}, **more)


def fenced(name="w1", **more):
    return seen({name: Fate.DOWN}, {name: CONDEMNED}, **more)


def declared(policy=None, kubernetes=KUBERNETES, own=None, **all_nodes):
    nodes = [wanted(name, **all_nodes | (own or {}).get(name, {})) for name in NAMES]
    return DesiredCluster(nodes, kubernetes, repair=policy or Policy(after=300, now=NOW))


def repaired(plan):
    return [name for name, node in plan.nodes.items() if node.repair]


def test_a_fenced_node_is_rebuilt_first_and_outside_a_window_and_the_plan_says_why():
    plan = decide(declared(udev="2"), live := fenced(), WINDOW)
    line = "w1: rebuild for a repair (it hangs): delete the server, make a new one, join"
    assert list(wording.plan_lines(plan, live)) == [line]
    assert (plan.first, plan.disruptive, plan.problems) == ((("w1",),), (), ())


@pytest.mark.parametrize(
    "live",
    [
        seen({"w1": Fate.DOWN}),
        seen({"w1": Fate.DOWN}, {"w1": replace(CONDEMNED, stage=FENCING)}),
        seen({"w1": Fate.DOWN}, {"w1": replace(CONDEMNED, server="earlier")}),
        seen({}, {"w1": CONDEMNED}, hosts={"w1": dead()}),
        fenced(hosts={"w1": Host()}),
        fenced(hosts={"w1": host(answers=False)}),
    ],
    ids=["stopped by hand", "not yet fenced", "an old record", "started again", "answers", "Ready"],
)
def test_no_other_server_is_deleted(live):
    plan = decide(declared(), live)
    assert (plan.has_work, plan.nodes["w1"].deferred) == (False, ())


@pytest.mark.parametrize("fate", [Fate.DOWN, Fate.DELETED])
@pytest.mark.parametrize(
    ("goal", "brake", "reason"),
    [
        (declared(Policy("rollout.paused is set")), None, "rollout.paused"),
        (declared(), "", "the brake is on"),
        (declared(own={"w1": {"hold": True}}), None, "has hold"),
    ],
)
def test_a_pause_the_brake_and_a_hold_stop_it(fate, goal, brake, reason):
    plan = decide(goal, live := seen({"w1": fate}, {"w1": CONDEMNED}, brake=brake))
    (line,) = wording.waiting(plan, live, KUBERNETES)
    assert (plan.has_work, "w1: rebuild for a repair" in line, reason in line) == (False, True, True)
    assert [len(wording.out_of_reach(plan, live, on_hold, None)) for on_hold in ((), ["w1"])] == [1, 0]
    # The command may drop a server from the state unasked only if it is gone.
    assert wording.summarise(goal, plan, live, (), Rescue()).repairs == ["w1"] * (fate is Fate.DELETED)


def test_a_deleted_server_whose_node_still_answers_is_not_replaced():
    node = decide(declared(), seen({"w1": Fate.DELETED}, hosts={"w1": Host()})).nodes["w1"]
    assert (node.actions, "still answers" in node.waits_because) == ((), True)


def test_a_node_that_the_cloud_controller_has_deleted_does_not_wait_for_an_upgrade():
    live = seen({"w1": Fate.DELETED})
    live = replace(live, nodes={name: node for name, node in live.nodes.items() if name != "w1"})
    plan = decide(declared(kubernetes="1.34.3"), live)
    assert (repaired(plan), plan.first, plan.last) == (["w1"], (("w1",),), ())


def test_only_a_server_that_still_has_its_disks_needs_consent_for_them():
    live = seen({"w1": Fate.DOWN, "w2": Fate.DELETED}, {"w1": CONDEMNED})
    plan, held = decide(declared(), live), decide(declared(), live, losses.HELD)
    assert losses.drained_by(plan, live) == {"w1"}
    assert [repaired(losses.held_back(plan, held, live, each)) for each in (["w1"], ["w3"])] == [["w2"], ["w1", "w2"]]


def test_a_declared_rebuild_is_no_repair_and_a_plan_that_showed_one_does_not_cover_it():
    goal, live = declared(own={"w1": {"machine_spec": replace(SHAPE, generation="1")}}), fenced()
    plan = decide(goal, live)
    assert (plan.nodes["w1"].rebuilds, wording.summarise(goal, plan, live, (), Rescue()).repairs) == (True, [])
    shown = binding.shown(goal, decide(goal, live, WINDOW), live, knows_inputs=True)
    assert binding.beyond(shown, goal, plan, live) == ["w1: rebuild"]


def test_a_node_that_is_fenced_after_the_preview_stops_the_update():
    goal, before, live = declared(), seen({"w1": Fate.DOWN}), fenced()
    shown = binding.shown(goal, decide(goal, before), before, knows_inputs=True)
    assert binding.beyond(shown, goal, decide(goal, live), live) == ["w1: rebuild, as it hangs"]


def test_control_planes_join_one_at_a_time_after_a_backup():
    plan = decide(declared(), seen({"cp1": Fate.DELETED, "cp2": Fate.DOWN}, {"cp2": CONDEMNED}))
    assert (plan.first, schedule.first_reason(plan, [])) == ((("cp1",), ("cp2",)), "the removal of cp1, cp2")


def test_a_control_plane_waits_while_another_stays_dead_and_a_worker_does_not():
    plan = decide(declared(), seen({"cp1": Fate.DELETED, "cp2": Fate.DOWN, "w1": Fate.DELETED}))
    assert repaired(plan) == ["w1"]
    assert plan.nodes["cp1"].waits_because == "etcd takes no new member while cp2 does not answer"


@pytest.mark.parametrize(
    ("most", "records", "due"),
    [
        (None, {}, ["w1", "w2"]),
        ("2", {}, ["w1", "w2"]),
        ("1", {}, []),
        ("50%", {}, []),
        ("1", {"w2": CONDEMNED}, ["w2"]),
    ],
)
def test_unattended_it_starts_nothing_while_too_many_are_down(most, records, due):
    live = seen({"w1": Fate.DELETED, "w2": Fate.DELETED}, records)
    assert repaired(decide(declared(Policy(after=300, most_down=most and partial(batch_size, most))), live)) == due


@pytest.mark.parametrize(
    ("fate", "attempts", "ago", "is_due"),
    [
        (Fate.DELETED, 1, 5, True),
        (Fate.NOT_BUILT, 1, 599, False),
        (Fate.NOT_BUILT, 1, 600, True),
        (Fate.FAILED, 1, 599, False),
        (Fate.FAILED, 1, 600, True),
        (Fate.DELETED, 2, 1199, False),
        (Fate.DELETED, 2, 1200, True),
        (Fate.DELETED, 50, 3599, False),
        (Fate.DELETED, 50, 3600, True),
        (Fate.DELETED, 2, -86400, True),
    ],
)
def test_a_failed_rebuild_backs_off_and_an_interrupted_one_goes_on(fate, attempts, ago, is_due):
    record = RepairRecord("server", rebuilds=attempts, rebuilt_at=NOW - ago)
    assert bool(repaired(decide(declared(), seen({"w1": fate}, {"w1": record})))) == is_due


def test_the_third_attempt_marks_the_repair_as_failed():
    record, failed = CONDEMNED, []
    for _ in range(3):
        failed.append((record := rebuilds.attempted(record, "server", "why", NOW)).failed)
    assert (failed, record.condemns("server")) == (["", "", "2 rebuilds have not brought it back"], True)


@pytest.mark.parametrize("talos", ["v1.12.6", "v1.11.5", "v1.14.1"])
@pytest.mark.parametrize("name", ["w1", "cp1"])
def test_a_change_of_talos_that_waits_neither_stops_it_nor_comes_with_it(name, talos):
    goal, live = declared(talos=talos), fenced(name, boot=OLD)
    plan = decide(goal, live, WINDOW)
    assert (plan.nodes[name].boot, plan.problems, losses.downgrades(goal, plan, live)) == (OLD, (), [])
    assert f"make a new one with Talos {TALOS}" in wording.of_node(plan.nodes[name])


@pytest.mark.parametrize(("talos", "boot"), [("v1.12.6", None), ("v1.13.9", OLD)])
def test_it_gets_the_declared_talos_only_if_the_others_go_straight_there_now(talos, boot):
    assert decide(declared(talos=talos), fenced(boot=OLD)).nodes["w1"].boot == boot


def test_it_does_not_get_a_talos_that_a_canary_has_yet_to_try():
    goal = replace(declared(talos="v1.12.6"), canary_rules={(): canaries.Rules(60)})
    assert decide(goal, fenced(boot=OLD)).nodes["w1"].boot == OLD


def test_the_next_update_finishes_an_interrupted_rebuild_with_the_same_talos():
    goal, live = declared(talos="v1.12.6"), seen({"w1": Fate.REPLACED}, boot=OLD, hosts={"w1": Host()})
    node = (plan := decide(goal, live, WINDOW)).nodes["w1"]
    assert (node.actions, node.boot, node.server_changes, plan.first) == ((Simple.JOIN,), OLD, (), (("w1",),))


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ({"w1": dead("v1.11.5"), "w2": host("v1.12.6")}, ("v1.11.5", "b" * 64)),
        ({"w1": dead(), "w2": host()}, (TALOS, SCHEMATIC)),
        ({"w2": host("v1.12.6"), "w3": host()}, (TALOS, SCHEMATIC)),
        ({"cp1": host()}, ("v1.12.6", "b" * 64)),
    ],
)
def test_its_last_software_is_what_its_node_or_else_its_pool_tells(hosts, expected):
    boot = rebuilds.last_software("w1", ["w1", "w2", "w3"], look(hosts), OLD.at("v1.12.6", "b" * 64))
    assert (boot.version, boot.schematic_id) == expected
