"""The referee's reading of a plan."""

import pytest

from lab.referee.plans import unplanned

SERVED = [{"node": name, "event": "up", "stage": "running"} for name in ("web-1", "old-web-1")]
UPGRADE = "web-1: upgrade Talos v1.11.5 -> v1.12.6 (drain and reboot)"
ROLL, REMOVAL = ["cordon", "down", "upgrade", "boot", "up", "uncordon"], ["cordon", "etcd-leave", "delete"]


def outside(text, events, before=SERVED, **details):
    during = [{"node": "web-1", "event": event, **details} for event in events]
    return [each.detail.split("'")[1] for each in unplanned(text, before, during)]


@pytest.mark.parametrize(
    ("text", "events", "expected"),
    [
        (f"Plan for cluster:\n  {UPGRADE}", ROLL, []),
        (f"  old-{UPGRADE}", ROLL, ["cordon", "down", "upgrade"]),
        (UPGRADE, REMOVAL, ["etcd-leave", "delete"]),
        ("web-1: stage the config (drain and reboot)", ROLL, ["upgrade"]),
        ("web-1: apply the config (no reboot)", ["apply", "down"], ["down"]),
        ("web-1: rebuild for zone a -> b: drain, leave: waits, as rollout.paused is set", ["delete"], ["delete"]),
        ("web-1: remove: drain, leave etcd, delete the Node, then the server", REMOVAL, []),
        ("create 1 x Instance: web-1-server\nweb-1: join, with Talos v1.12.6", REMOVAL, ["etcd-leave", "delete"]),
        (" +  openstack:compute:Instance web-1-server create", ["delete"], ["delete"]),
        (" +- openstack:compute:Instance web-1-server replace", REMOVAL, []),
        ("On the way: Talos v1.11.6 (each Talos version drains and reboots the nodes)", ROLL, []),
        (f"Previewing update (dev):\nno node is changed\nUpdating (dev):\n{UPGRADE}", ["upgrade"], ["upgrade"]),
        (f"Updating (dev):\n{UPGRADE}", ROLL, []),
    ],
)
def test_only_what_the_plan_names_may_happen(text, events, expected):
    assert outside(text, events) == expected


def test_a_new_node_a_power_cut_and_an_old_cordon_are_nobodys_violation():
    assert outside("", ROLL, [*SERVED, {"node": "web-1", "event": "delete"}]) == []
    assert outside("", ["down"], cause="power") == outside("", ["down"], cause="boot-timeout") == []
    assert outside("", ["cordon"], [*SERVED, {"node": "web-1", "event": "cordon"}]) == []


def test_only_the_installation_that_an_earlier_run_started_is_that_runs():
    installing = [*SERVED, {"node": "web-1", "event": "down", "cause": "upgrade"}]
    assert outside("", ["upgrade", "boot"], installing) == []
    assert outside("", ["upgrade", "boot", "upgrade"], installing) == ["upgrade"]
    assert outside("", ["upgrade"], [*installing, {"node": "web-1", "event": "boot"}]) == ["upgrade"]


@pytest.mark.parametrize("action", ["hard-reboot", "restart", "stop"])
def test_nova_may_cut_a_healthy_nodes_power_only_by_the_plan_or_by_hand(action):
    assert outside("", ["power"], action=action, healthy=True, by_hand=False) == [action]
    assert outside(UPGRADE, ["power"], action=action, healthy=True, by_hand=False) == []
    assert outside("", ["power"], action=action, healthy=True, by_hand=True) == []
    assert outside("", ["power"], action=action, healthy=False, by_hand=False) == []


def test_the_cordon_of_a_node_that_is_stopped_by_hand_is_its_own():
    stop = {"action": "stop", "healthy": True}
    during = [{"node": "web-1", "event": "power", "by_hand": True, **stop}, {"node": "web-1", "event": "cordon"}]
    assert list(unplanned("", SERVED, during)) == []


def test_a_deletion_needs_no_plan_if_the_node_is_dead_or_a_person_did_it():
    assert outside("", ["delete"], dead=False, by_hand=False) == ["delete"]
    assert outside("", ["delete"], dead=True) == outside("", ["delete"], by_hand=True) == []
