"""A pool with its own maxUnavailable is rolled and counted apart."""

from dataclasses import replace

import pytest

from support.model_cluster import dead
from talostack.plan import safety
from talostack.plan.observed import KubeNode
from talostack.plan.waves import MaxUnavailable
from unit.declarations import problems
from unit.plan.test_canaries import NEXT, cluster, goal, labels_of, planned

NAMES = ["cp0", "a0", "a1", "a2", "a3", "b0", "b1", "c0"]


def batches(shared, own, **hosts):
    desired = replace(goal(NAMES, talos=NEXT, rules={}), batch_size=shared, pool_limits=own)
    return [" ".join(wave) for wave in planned(desired, cluster(NAMES, **hosts)).disruptive[1:]]


def test_a_pool_may_go_faster_or_slower_than_the_cluster_and_shares_no_batch():
    assert batches(1, {"a": 3}) == ["a0 a1 a2", "a3", "b0", "b1", "c0"]
    assert batches(5, {"b": 1}) == ["a0 a1 a2 a3 c0", "b0", "b1"]


def test_a_dead_worker_counts_only_against_its_own_limit():
    assert batches(2, {"a": 3}, a0=dead()) == ["a1 a2", "a3", "b0 b1", "c0"]
    assert batches(2, {"a": 3}, c0=dead()) == ["a0 a1 a2", "a3", "b0", "b1"]


@pytest.mark.parametrize(
    ("target", "down", "reason"),
    [
        ("a0", ["a1", "b0"], None),
        ("a0", ["a1", "a2"], "a1, a2 are out of service, and the limit of the pool a is reached"),
        ("b0", ["a1", "a2"], None),
        ("b0", ["c0"], "c0 is out of service, and rollout.maxUnavailable is reached"),
    ],
)
def test_a_step_counts_the_same_way(target, down, reason):
    nodes = {name: KubeNode(name, ready=name not in down, labels=labels_of(name)) for name in NAMES[1:]}
    assert safety.why_not_cordon(nodes[target], nodes.values(), MaxUnavailable(1, {"a": 2}), has_cni=True) == reason


def test_the_control_plane_cannot_raise_its_limit():
    [problem] = problems("controlPlane: {rollout: {maxUnavailable: 2}}")
    assert "controlPlane.rollout.maxUnavailable" in problem
    assert "one at a time" in problem
