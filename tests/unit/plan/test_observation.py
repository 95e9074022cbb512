"""Which nodes are expected, for how long each has been down, and whether that is Talostack's own doing."""

from dataclasses import replace

import pytest

from talostack.plan.observation import Expectation, Observation, ObservedNode, nodes_of, runs_talos
from talostack.plan.observed import KubeNode
from talostack.plan.stored import CORDONED

EXPECTED = Expectation({"w": ObservedNode("w", "10.0.0.1", pool="general")}, patience=900)
UP = KubeNode("w", created=1, ready_changed=2)
MARKED = replace(UP, maintenance=CORDONED)


def down(since, node=UP, ready=None):
    return replace(node, ready=ready, ready_changed=since)


def after(*looks, expected=EXPECTED):
    """Each look is a time and the Nodes that Kubernetes lists then. Returns the nodes of the last."""
    seen = None
    for now, *found in looks:
        listed = None if found == [None] else {each.name: each for each in found}
        seen = Observation(now, nodes_of(expected, listed, now, seen))
    return seen.nodes


CASES = {
    "Ready": ([(5000, UP)], None, False),
    "by Kubernetes's clock, from the first look": ([(5000, down(4600))], 400, False),
    "Ready changes from False to Unknown": ([(5000, down(4600, ready=False)), (5030, down(5020))], 430, False),
    "it was back in between": ([(5000, down(4600)), (5030, UP), (5060, down(5050))], 10, False),
    "nobody looked for long": ([(5000, down(4600)), (9000, down(8990))], 10, False),
    "a clock that is ahead": ([(5000, down(5100))], 0, False),
    "its Node is deleted": ([(5000, UP), (5030,), (5090,)], 60, False),
    "Kubernetes is silent": ([(5000, down(4600)), (5030, None)], None, False),
    "it is being drained": ([(5000, MARKED)], None, True),
    "an update reboots it": ([(5000, MARKED), (5100, down(5090, MARKED))], 10, True),
    "it stays down": ([(5000, down(4990, MARKED)), (5900, down(4990, MARKED))], 910, False),
    "the update has given up": ([(5000, down(4990, MARKED)), (5030, down(4990))], 40, False),
    "an update deletes its Node": ([(5000, MARKED), (5030,), (5060,)], 30, True),
    "it died before an update marked it": ([(5000, down(4900)), (5030, down(4900, MARKED))], 130, False),
    "it is joining": ([(5000, replace(down(4950, ready=False), created=4950))], 50, True),
    "it has no status yet": ([(5000, replace(down(4998), created=4998))], 2, True),
    "it died just after it joined": ([(5000, replace(down(4990), created=4900))], 10, False),
}


@pytest.mark.parametrize(("looks", "down_for", "in_maintenance"), CASES.values(), ids=CASES)
def test_a_node(looks, down_for, in_maintenance):
    node = after(*looks)["w"]
    assert (node.down_for, node.in_maintenance) == (down_for, in_maintenance)


def test_a_rebuild_excuses_a_missing_node_only_if_it_was_alive_and_only_for_a_while():
    rebuilding = replace(EXPECTED, planned={"w": "10.0.0.1"}, rebuilt={"w"})
    assert after((5000, UP), (5030,), expected=rebuilding)["w"].in_maintenance
    assert not after((5000, down(4000)), (5030,), expected=rebuilding)["w"].in_maintenance
    assert not after((5000,), (5030,), (5060,), expected=replace(rebuilding, rebuilt=()))["w"].in_maintenance
    assert not after(*((now,) for now in range(5000, 6000, 100)), expected=rebuilding)["w"].in_maintenance


def test_the_running_update_says_which_nodes_come_and_go():
    rolling, new = replace(EXPECTED, planned={"new": "10.0.0.2"}), KubeNode("new", "10.9.9.9")
    assert list(after((5000, UP), expected=rolling)) == ["w"]
    assert list(after((5000, UP), (5030,), expected=rolling)) == []
    [gone] = after((5000, new), (5030,), expected=rolling).values()
    assert (gone.name, gone.address, gone.declared, gone.down_for) == ("new", "10.0.0.2", False, 0)


def test_no_node_is_down_only_for_lack_of_a_cni():
    own_cni, waiting = replace(EXPECTED, has_cni=False), down(1, ready=False)
    assert after((5000, waiting), expected=own_cni)["w"].down_for is None
    assert after((5000, waiting, KubeNode("other")), expected=own_cni)["w"].down_for == 4999
    assert after((5000, down(1)), expected=own_cni)["w"].down_for == 4999


def test_a_worker_pools_node_is_asked_through_talos_and_a_strangers_is_not():
    nodes = after((5000, UP, KubeNode("guest", foreign=True), KubeNode("virtual")))
    assert {name for name, node in nodes.items() if runs_talos(node)} == {"w", "guest"}
