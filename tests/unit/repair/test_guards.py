"""When watch repairs nothing, and how it takes turns."""

import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded
from talostack.clients import this_machine
from talostack.clients.http import HttpError
from talostack.plan.stored import BRAKE, REPAIRS
from unit.repair.world import AFTER, C1, C2, C3, LOOK, REBUILDS, W1, W2, W3, W4, World

HOUR = 3600


@pytest.mark.parametrize(
    ("workers", "dead", "words"),
    [
        (4, [W1, W2], "2 of 4 workers look dead"),
        (3, [W1, W2, C1], "3 of 6 nodes look dead"),
        (2, [W1, W2], "2 of 2 workers look dead"),
    ],
)
def test_too_many_dead_nodes_stop_every_repair(cluster, workers, dead, words):
    world = cluster(REBUILDS, workers=workers)
    for name in dead:
        world.servers[name].fault = "partition"
    world.watch(HOUR)
    [(kind, _, message)] = world.findings()
    assert (world.orders, kind) == ([], "repair-stopped") and words in message
    assert [reason for _, reason, _ in world.events] == ["RepairStopped"]


@pytest.mark.parametrize("workers", [1, 2])
def test_one_dead_node_is_never_too_many(cluster, workers):
    world = cluster(workers=workers)
    world.servers[W1].fault = "hang"
    world.watch(HOUR)
    assert world.verbs == [(W1, "reboot")]


def test_a_whole_zone_that_fails_stops_every_repair(cluster):
    world = cluster({"workers": {"general": {"zones": ["a", "b", "c"]}}}, workers=6)
    world.servers[W1].fault = world.servers[W4].fault = "hang"
    world.watch(HOUR)
    assert world.orders == [] and "all 2 nodes of the zone a" in world.findings()[0][2]


def test_nodes_go_one_at_a_time_and_control_planes_first(cluster):
    world = cluster(workers=8)
    world.servers[W1].fault = world.servers[W2].fault = world.servers[C3].fault = "hang"
    world.on_order = lambda *_: all(world.is_ready(name) for name, _ in world.verbs) or pytest.fail("two at once")
    world.watch(HOUR)
    assert world.verbs == [(C3, "reboot"), (W1, "reboot"), (W2, "reboot")]


def test_a_node_that_stays_dead_does_not_keep_the_next_from_its_turn(cluster):
    world = cluster(workers=8)
    world.servers[W1].fault, world.servers[W2].fault = "hang-for-good", "hang"
    world.watch(3 * AFTER)
    assert world.verbs == [(W1, "reboot"), (W2, "reboot")]


@pytest.mark.parametrize("outage", ["partition", "partition and a new watch", "cut_off", "nova_is_down"])
def test_after_an_outage_a_node_gets_time_to_come_back(cluster, outage):
    world = cluster()
    world.servers[W1].fault = "hang"
    world.servers[W2].fault = "partition" if outage.startswith("partition") else ""
    world.cut_off, world.nova_is_down = outage == "cut_off", outage == "nova_is_down"
    world.watch(HOUR)
    assert world.orders == []
    world.servers[W2].fault, world.cut_off, world.nova_is_down, ended = "", False, False, world.now
    if "new watch" in outage:
        world.seen, world.task = None, type(world.task)()
    world.watch(2 * AFTER)
    assert world.verbs == [(W1, "reboot")] and world.orders[0][0] - ended >= AFTER - 2 * LOOK


def test_the_only_way_to_talos_is_rebooted_on_the_word_of_kubernetes_and_no_more(cluster):
    world = cluster(REBUILDS, {"openstack": {"nodeFloatingIps": "first"}})
    world.servers[C1].fault = world.servers[W1].fault = "hang-for-good"
    world.watch(2 * HOUR)
    assert world.verbs == [(C1, "reboot")] * 3


def test_a_cloud_that_does_not_answer_is_a_finding(cluster):
    world = cluster()
    world.servers[W1].fault, world.nova_is_down = "hang", True
    world.watch(2 * AFTER)
    assert world.findings() == [
        ("repair-stopped", W1, f"{W1} is not repaired, as the cloud cannot be asked (Nova answers 503).")
    ]


def test_a_single_failed_look_delays_nothing(cluster):
    world = cluster()
    world.servers[W1].fault = "hang"
    for look in range(14):
        world.cut_off = look % 3 == 2
        world.watch(1)
    assert world.verbs == [(W1, "reboot")]


STOPS = {
    "hold": lambda world, on: world.edit({"nodeOverrides": {W1: {"hold": on}}}),
    "pause": lambda world, on: world.edit({"rollout": {"paused": on}}),
    "brake": lambda world, on: world.annotations.update({BRAKE: ""}) if on else world.annotations.pop(BRAKE),
    "another run's lease": lambda world, on: setattr(world, "lease", "colleague" if on else None),
}


@pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)
@pytest.mark.parametrize("done", [[], [(W1, "reboot")]], ids=["at the start", "half-way"])
def test_holds_pause_and_the_brake_stop_a_repair(cluster, stop, done):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang-for-good"
    world.watch(AFTER * 1.5 * len(done))
    stop(world, True)
    world.watch(HOUR)
    assert world.verbs == done
    stop(world, False)
    world.watch(HOUR)
    assert world.is_ready(W1)


def test_a_closed_window_does_not(cluster):
    world = cluster({"rollout": {"windows": [{"cron": "0 0 29 2 *", "duration": "1m"}]}})
    world.servers[W1].fault = "hang"
    world.watch(2 * AFTER)
    assert world.verbs == [(W1, "reboot")]


@pytest.mark.parametrize("change", [STOPS["brake"], STOPS["hold"], lambda world, _: world.wait(0)], ids=range(3))
def test_what_changes_during_the_last_look_still_counts(cluster, monkeypatch, change):
    def slow_look(previous=None):
        seen = World.look(world, previous)
        if world.lease:
            world.servers[W1].fault = "" if change not in STOPS.values() else "hang"
            change(world, True)
        return seen

    world = cluster()
    monkeypatch.setattr(world, "look", slow_look)
    world.servers[W1].fault = "hang"
    world.watch(2 * AFTER)
    assert world.orders == []


@pytest.mark.parametrize(
    ("holder", "verbs"),
    [(this_machine.identity(os.getpid()), [(W1, "reboot")]), ("other", [])],
    ids=["its own", "another"],
)
def test_beside_its_own_round_watch_reboots_and_goes_no_further(cluster, holder, verbs):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.lease = "hang-for-good", holder
    for _ in range(HOUR // LOOK):
        if world.task.due(seen := world.look(), world.spec):
            world.task.during_round(world.project, world, seen)
        world.wait(LOOK)
    assert world.verbs == verbs


def test_a_watch_with_an_older_state_leaves_the_record_of_another_alone(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.updates_fail = "hang-for-good", True
    world.watch(3 * AFTER)
    assert world.records[W1].condemns(server := world.state[W1])
    world.state[W1], world.lease = f"{W1}/0", "refused to this state"
    world.kube[W1] = replace(world.kube[W1], record=replace(world.kube[W1].record, server=f"{W1}/0"))
    world.watch(HOUR)
    assert world.records[W1].condemns(server) and world.is_tainted(W1)


def test_a_cloud_that_refuses_the_reboot_stays_a_finding_and_leads_to_no_rebuild(cluster):
    def refuse(*_):
        raise HttpError("Nova answers 403", 403)

    world = cluster(REBUILDS)
    world.servers[W1].fault, world.on_order = "hang-for-good", refuse
    world.watch(2 * AFTER)
    world.order(W1, "start")
    world.watch(2 * AFTER)
    for _ in range(40):
        world.watch(1)
        assert world.findings()[0][:2] == ("repair-stopped", W1) and world.records[W1].stage == "hard-rebooted"


def test_a_damaged_record_stops_repairs_and_says_how_to_remove_it(cluster):
    world = cluster()
    world.servers[W1].fault, world.annotations = "hang", {REPAIRS: "{"}
    world.watch(HOUR)
    assert world.orders == [] and f"kubectl annotate namespace kube-system {REPAIRS}-" in world.findings()[0][2]


NODES = [C1, C2, C3, *(f"prod-general-{number}" for number in range(1, 7))]
FAULTS = ["hang", "hang-for-good", "host-down", "partition", "runtime", ""]
HAPPENINGS = st.one_of(
    st.tuples(st.sampled_from(FAULTS), st.sampled_from(NODES)),
    st.tuples(st.sampled_from(["hang-for-good", "stop", "start", "lock", "delete", "hold"]), st.sampled_from([W1, W3])),
    st.tuples(st.sampled_from(["brake", "cut_off", "nova_is_down", "updates_fail"]), st.booleans()),
    st.tuples(st.just("kill"), st.integers(1, 12)),
)  # fmt: skip


def happen(world, kind, subject, stopped):
    if kind == "kill":
        world.kill_at = world.effects + subject
    elif kind == "brake":
        world.annotations = {key: each for key, each in world.annotations.items() if key != BRAKE}
        world.annotations |= {BRAKE: ""} if subject else {}
    elif isinstance(subject, bool):
        setattr(world, kind, subject)
    elif kind == "hold":
        world.edit({"nodeOverrides": {subject: {"hold": True}}})
    elif not (server := world.servers.get(subject)):
        return
    elif kind == "delete":
        del world.servers[subject]
    elif kind == "lock":
        server.locked = True
    elif kind not in ("stop", "start"):
        server.fault = kind
    elif (kind == "start") == (server.status == "SHUTOFF"):
        try:
            world.order(subject, kind)
        except HttpError:
            return
        (stopped.add if kind == "stop" else stopped.discard)(server.id)


@seeded(120)
@given(st.lists(st.tuples(HAPPENINGS, st.sampled_from([0, 60, 400, 700])), min_size=3, max_size=8))
def test_no_history_gets_a_repair_past_a_guard(history):
    def judge(name, verb):
        server, down = world.servers[name], {each for each in NODES if not world.kube[each].ready}
        assert server.id not in stopped and not server.locked
        assert name in down and not (world.cut_off or name in world.spec.node_overrides or BRAKE in world.annotations)
        if verb == "taint":
            assert server.status == "SHUTOFF"
            return
        assert world.now - world.kube[name].ready_changed >= AFTER
        assert len(down) <= 3 and len(down - {C1, C2, C3}) <= 2
        others = {each: world.servers[each] for each in down - {name} if each in world.servers}
        recent = {each for time, each, done in world.orders if done == "reboot" and world.now - time < AFTER}
        assert all(others[each].id in touched or not others[each].actions for each in recent & others.keys())
        assert (
            sum((each, done) == (name, "reboot") for time, each, done in world.orders if world.now - time < HOUR) <= 3
        )
        if verb == "stop":
            assert [each["action"] for each in server.actions if each["user_id"] == "us"][:1] == ["reboot"]
            assert not any(world.is_tainted(each) for each in down - {name})
            assert name not in (C1, C2, C3) or not down & {C1, C2, C3} - {name}

    with pytest.MonkeyPatch.context() as monkeypatch:
        world, stopped, touched = World(monkeypatch, REBUILDS, workers=6), set(), set()
        world.on_order = judge
        for (kind, subject), seconds in history:
            happen(world, kind, subject, stopped)
            if kind in ("stop", "start", "lock", "hold") and subject in world.servers:
                touched.add(world.servers[subject].id)
            world.watch(seconds)
        world.watch(1500)
