"""What watch does to one dead node."""

import itertools
from dataclasses import replace

import pytest

from talostack.clients.http import HttpError
from talostack.plan.local_volumes import Requirement, Volume
from talostack.plan.stored import CORDONED
from unit.repair.world import AFTER, C1, C2, LOOK, PATIENCE, REBUILDS, START, TO_MISS, W1, W2, Killed

HOUR = 3600
LOCAL_VOLUME = Volume("pv", "uid", "db/data", affinity=((Requirement("kubernetes.io/hostname", "In", (W1,)),),))
FULL_LADDER = [(W1, "reboot"), (W1, "stop"), (W1, "taint"), ("", "update"), (W1, "rebuild")]


def until(world, is_reached):
    for _ in range(500):
        if is_reached():
            return
        world.watch(1)
    raise AssertionError(world.lines)


def test_a_hung_node_is_hard_rebooted_once_it_has_been_dead_for_long_enough(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang"
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, "reboot")]
    assert 0 <= world.orders[0][0] - (START + TO_MISS + AFTER) <= LOOK
    assert world.is_ready(W1) and world.findings() == []
    [(_, first, why), (_, second, _)] = world.events
    assert (first, second) == ("HardRebooting", "Repaired")
    assert "not been Ready for 5 min, its Talos is silent, and its server is ACTIVE" in why


def test_nothing_is_repaired_unless_it_is_declared(cluster):
    world = cluster({"repair": None})
    world.servers[W1].fault = "hang"
    world.watch(HOUR)
    assert (world.orders, world.events, world.annotations) == ([], [], {})


def test_a_server_in_error_is_hard_rebooted(cluster):
    world = cluster()
    world.servers[W1].status = "ERROR"
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, "reboot")] and world.is_ready(W1)


def test_the_tries_back_off_and_end_in_a_failure(cluster):
    world = cluster()
    world.servers[W1].fault = "hang-for-good"
    world.watch(5 * HOUR)
    assert world.verbs == [(W1, "reboot")] * 3
    assert [b[0] - a[0] for a, b in itertools.pairwise(world.orders)] == [2 * AFTER, 4 * AFTER]
    [(kind, node, message)] = world.findings()
    assert (kind, node) == ("repair-failed", W1) and "still dead after 3 tries" in message
    assert [reason for _, reason, _ in world.events].count("RepairFailed") == 1
    world.servers[W1].fault = ""
    world.watch(2 * LOOK)
    assert world.findings() == [] and not world.records[W1].failed


@pytest.mark.parametrize(("healthy_for", "reboots"), [(HOUR / 2, 3), (1.5 * HOUR, 5)])
def test_tries_are_forgotten_after_a_healthy_hour(cluster, healthy_for, reboots):
    world = cluster()
    for _ in range(5):
        world.servers[W1].fault = "hang"
        world.watch(healthy_for + 2 * AFTER)
    assert world.verbs == [(W1, "reboot")] * reboots
    assert (W1 in world.records) == (reboots == 3)


@pytest.mark.parametrize("node", [W1, C1])
def test_a_node_that_a_reboot_does_not_cure_is_stopped_tainted_and_rebuilt(cluster, node):
    world = cluster(REBUILDS)
    world.servers[node].fault = "hang-for-good"
    world.watch(HOUR / 2)
    assert world.verbs == [(name and node, verb) for name, verb in FULL_LADDER]
    assert world.orders[1][0] - world.orders[0][0] >= AFTER
    assert [reason for _, reason, _ in world.events] == [
        "HardRebooting",
        "Fencing",
        "Fenced",
        "RebuildIsDue",
        "Repaired",
    ]


def test_a_short_delay_still_leaves_a_server_the_time_to_boot(cluster):
    world = cluster(REBUILDS, {"repair": {"after": "10s"}})
    world.servers[W1].fault = "hang"
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, "reboot")]


@pytest.mark.parametrize("has_node", [True, False])
def test_a_server_that_is_gone_is_rebuilt_without_a_taint(cluster, has_node):
    world = cluster(REBUILDS)
    world.local_volumes = [LOCAL_VOLUME]
    del world.servers[W1]
    if not has_node:
        del world.kube[W1]
    world.watch(HOUR / 2)
    assert world.verbs == [("", "update"), (W1, "rebuild")] and world.is_ready(W1)


@pytest.mark.parametrize(("changes", "is_rebuilt"), [((), False), ((REBUILDS,), True)])
def test_a_server_that_could_be_restored_is_rebuilt_only_where_that_is_on(cluster, changes, is_rebuilt):
    world = cluster(*changes)
    world.servers[W1].status = "SOFT_DELETED"
    world.watch(HOUR / 2)
    assert world.verbs == ([("", "update"), (W1, "rebuild")] if is_rebuilt else [])


@pytest.mark.parametrize(
    ("fault", "verbs"), [("kubelet", ["restart kubelet"]), ("runtime", ["restart kubelet", "talos reboot"])]
)
def test_a_node_whose_talos_answers_is_repaired_through_talos(cluster, fault, verbs):
    world = cluster(REBUILDS)
    world.servers[W1].fault = fault
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, verb) for verb in verbs] and world.is_ready(W1)


def test_a_node_whose_talos_answers_is_never_rebuilt(cluster):
    world = cluster(REBUILDS)
    for _ in range(3 * HOUR // LOOK):
        world.servers[W1].fault = "runtime"
        world.watch(1)
    assert world.verbs == [(W1, "restart kubelet"), (W1, "talos reboot")] * 3
    assert world.findings()[0][0] == "repair-failed"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"status": "SHUTOFF"}, "was stopped. Run `openstack server start"),
        ({"status": "PAUSED"}, "unpause"),
        ({"status": "SUSPENDED"}, "resume"),
        ({"status": "SHELVED_OFFLOADED"}, "unshelve"),
        ({"status": "RESCUE"}, "unrescue"),
        ({"status": "VERIFY_RESIZE"}, "VERIFY_RESIZE"),
        ({"status": "MIGRATING", "task": "migrating"}, "MIGRATING"),
        ({"task": "image_snapshot"}, "image_snapshot"),
        ({"task": "rebooting_hard"}, "still being rebooted"),
        ({"locked": True}, "unlock"),
        ({"status": "ERROR", "locked": True}, "unlock"),
    ],
)
def test_a_server_that_somebody_has_set_aside_is_only_reported(cluster, change, words):
    world = cluster(REBUILDS)
    world.servers[W1] = replace(world.servers[W1], fault="host-down", **change)
    world.watch(2 * HOUR)
    [(kind, node, message)] = world.findings()
    assert (world.orders, kind, node) == ([], "repair-stopped", W1) and words in message
    assert [reason for _, reason, _ in world.events] == ["RepairStopped"]


def test_a_stopped_server_that_falls_into_error_stays_off(cluster):
    world = cluster(REBUILDS)
    world.order(W1, "stop")
    world.watch(HOUR)
    world.servers[W1].status = "ERROR"
    world.watch(HOUR)
    assert world.orders == []


def test_a_server_that_somebody_starts_again_gets_the_time_to_boot(cluster):
    world = cluster(REBUILDS)
    world.order(W1, "stop")
    world.watch(HOUR)
    world.order(W1, "start")
    world.watch(HOUR)
    assert (world.orders, world.records) == ([], {}) and world.is_ready(W1)


def test_a_server_that_somebody_stops_after_our_reboot_stays_off(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang-for-good"
    until(world, lambda: world.orders)
    world.order(W1, "stop", "us")
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")]


def killed_before_its_stop(cluster):
    def kill(_, verb):
        if verb == "stop":
            world.on_order = lambda *_: None
            raise Killed

    world = cluster(REBUILDS)
    world.servers[W1].fault, world.on_order = "hang-for-good", kill
    until(world, lambda: W1 in world.records and world.records[W1].stage == "fencing")
    return world


@pytest.mark.parametrize(("user", "delay"), [("somebody", 0), ("us", 60)])
def test_a_stop_by_hand_does_not_pass_for_the_one_that_a_killed_watch_meant_to_send(cluster, user, delay):
    world = killed_before_its_stop(cluster)
    world.wait(delay)
    world.order(W1, "stop", user)
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")] and "was stopped" in world.findings()[0][2]


def test_a_stop_by_hand_that_comes_just_before_ours_does_not_pass_for_it(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang-for-good"
    world.on_order = lambda name, verb: verb == "stop" and world.order(name, "stop", "us")
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")]


@pytest.mark.parametrize("outage", [0, 2 * HOUR])
def test_a_kill_at_any_point_loses_nothing_and_repeats_nothing(cluster, outage):
    for moment in itertools.count(1):
        world = cluster(REBUILDS)
        world.servers[W1].fault, world.kill_at = "hang-for-good", moment
        until(world, lambda: world.effects >= moment or world.verbs == FULL_LADDER)  # noqa: B023
        world.wait(outage)
        world.watch(HOUR / 2)
        assert (world.verbs, world.is_ready(W1), world.records.get(W1, None) is None) == (
            FULL_LADDER,
            True,
            world.now - world.kube[W1].ready_changed >= HOUR,
        ), moment
        if world.effects < moment:
            break
    assert moment > 15


def test_a_cloud_that_hides_the_actions_still_gets_its_rebuild(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.hides_actions = "hang-for-good", True
    world.watch(HOUR)
    assert world.verbs == FULL_LADDER


def test_a_reboot_that_helped_while_nobody_watched_does_not_lead_to_a_rebuild(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "hang"
    until(world, lambda: world.orders)
    world.wait(600)
    world.servers[W1].fault = "hang"
    world.wait(600)
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, "reboot")] * 2


def test_a_server_that_cannot_be_stopped_is_rebuilt_without_a_taint(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault = "host-down"
    world.watch(HOUR)
    assert world.verbs == [(W1, "reboot"), ("", "update"), (W1, "rebuild")]
    assert any("not known to be off" in message for _, _, message in world.events)


def test_a_server_that_cannot_be_stopped_keeps_its_volumes(cluster):
    world = cluster(REBUILDS, {"workers": {"general": {"dataVolumes": {"data": {"sizeGb": 1}}}}})
    world.servers[W1].fault = "host-down"
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")] and "may still write to its volumes" in world.findings()[0][2]


def test_a_local_volume_needs_consent_before_the_server_is_stopped(cluster):
    world = cluster(REBUILDS)
    world.local_volumes = [LOCAL_VOLUME]
    world.servers[W1].fault = "hang-for-good"
    world.watch(2 * HOUR)
    assert world.verbs == [(W1, "reboot")] * 3 and "would lose volume/db/data" in world.findings()[0][2]
    world.edit({"rollout": {"allowLoss": ["volume/db/*"]}})
    world.watch(AFTER)
    assert world.verbs[2:] == FULL_LADDER


def test_a_control_plane_is_not_stopped_while_another_member_is_unhealthy(cluster):
    world = cluster(REBUILDS, {"controlPlane": {"count": 5}})
    world.servers[C1].fault, world.servers[C2].status = "hang-for-good", "SHUTOFF"
    world.watch(2 * HOUR)
    assert world.verbs == [(C1, "reboot")] * 3 and f"{C2} is not healthy" in world.findings()[0][2]


def test_a_node_that_an_update_took_down_is_rebooted_late_and_never_rebuilt(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.kube[W1] = "hang-for-good", replace(world.kube[W1], maintenance=CORDONED)
    world.watch(3 * HOUR)
    assert world.verbs == [(W1, "reboot")] * 3 and world.orders[0][0] >= START + PATIENCE
    assert "may be the cause" in world.findings()[0][2]


@pytest.mark.parametrize(
    "change", [{"record": None}, {"foreign": True}, {"labels": {"talostack.io/spare": "true"}}], ids=str
)
def test_a_node_that_is_new_or_a_spare_or_a_worker_pools_is_left_alone(cluster, change):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.kube[W1] = "hang", replace(world.kube[W1], **change)
    world.watch(HOUR)
    assert world.orders == []


@pytest.mark.parametrize(
    ("pool", "node", "reboot"),
    [
        ({"machines": {"rack-a": {"address": "192.0.2.9"}}}, "rack-a", "talos reboot"),
        ({"pods": {"namespace": "host"}}, "prod-other-1", "restart container"),
    ],
)
def test_a_machine_or_a_pod_is_repaired_only_while_its_talos_answers(cluster, pool, node, reboot):
    world = cluster({"workers": {"other": pool}})
    world.servers[node].fault = "runtime"
    world.watch(HOUR / 2)
    world.servers[node].fault = "hang"
    world.watch(HOUR)
    assert world.verbs == [(node, "restart kubelet"), (node, reboot)]
    assert "no control of its power" in world.findings()[0][2]


def test_a_rebuild_that_fails_is_asked_for_ever_more_rarely_and_keeps_other_nodes_from_being_stopped(cluster):
    world = cluster(REBUILDS, workers=8)
    world.updates_fail = True
    world.servers[W1].fault = world.servers[W2].fault = "hang-for-good"
    world.watch(6 * HOUR)
    assert [name for name, verb in world.verbs if verb == "stop"] == [W1]
    rounds = [time for time, _, verb in world.orders if verb == "update"]
    assert len(rounds) < 12 and rounds[-1] - rounds[-2] >= HOUR
    assert ("repair-failed", W1) in [each[:2] for each in world.findings()]
    world.updates_fail = False
    world.watch(2 * HOUR)
    assert world.is_ready(W1) and world.is_ready(W2)


def test_starting_a_fenced_server_calls_off_its_rebuild_and_lifts_the_taint(cluster):
    world = cluster(REBUILDS)
    world.servers[W1].fault, world.updates_fail = "hang-for-good", True
    until(world, lambda: world.is_tainted(W1))
    world.order(W1, "start")
    world.watch(3 * LOOK)
    assert not world.is_tainted(W1) and not world.records[W1].condemns(world.state[W1])


def test_a_persons_own_taint_stays(cluster):
    world = cluster()
    taint = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}
    world.kube[W1] = replace(world.kube[W1], taints=(taint,))
    world.watch(AFTER)
    assert world.kube[W1].taints == (taint,)


def test_a_reboot_that_nova_did_not_take_is_sent_again_and_costs_no_try(cluster):
    def fail(*_):
        world.on_order = lambda *_: None
        raise HttpError("Nova answers 503", 503)

    world = cluster(REBUILDS)
    world.servers[W1].fault, world.on_order = "hang", fail
    world.watch(HOUR / 2)
    assert world.verbs == [(W1, "reboot")] and world.records[W1].tries == 1
