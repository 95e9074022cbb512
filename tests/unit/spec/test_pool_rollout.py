"""How a pool's own `rollout` combines with the cluster's."""

import pytest

from talostack.spec.rollout import EffectiveRollout
from unit.declarations import declare, problems

COMBINED = {
    "nothing": ({}, {}, (None, 0, None, ())),
    "the cluster's limit is shared": ({"maxUnavailable": 3}, {}, (None, 0, None, ())),
    "a share of the pool": ({}, {"maxUnavailable": "25%", "maxSurge": "25%"}, (2, 2, None, ())),
    "at least one": ({}, {"maxUnavailable": "1%"}, (1, 0, None, ())),
    "the cluster's surge": ({"maxSurge": 2}, {}, (2, 2, None, ())),
    "no surge here": ({"maxSurge": 2}, {"maxSurge": 0}, (None, 0, None, ())),
    "the default soak": ({"canary": {}}, {}, (None, 0, 600, ())),
    "only here": ({}, {"canary": {"soak": "1h"}}, (None, 0, 3600, ())),
    "more checks": (
        {"canary": {"soak": "1m", "checks": ["a"]}},
        {"canary": {"checks": ["b"]}},
        (None, 0, 60, ("a", "b")),
    ),
    "not here": ({"canary": {"checks": ["a"]}}, {"canary": {"enabled": False}}, (None, 0, None, ())),
    "here all the same": ({"canary": {"enabled": False, "soak": "1m"}}, {"canary": {}}, (None, 0, 60, ())),
}


@pytest.mark.parametrize(("cluster", "own", "expected"), COMBINED.values(), ids=COMBINED)
def test_a_pool_overrides_the_cluster_field_by_field(cluster, own, expected):
    change = {"rollout": cluster, "workers": {"general": {"flavor": "large", "count": 10, "rollout": own}}}
    spec = declare(change).spec
    assert problems(change) == []
    assert spec.rollout_of(spec.workers["general"]) == EffectiveRollout(*expected)


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"maxUnavailable": 0}, "Give 1 or more"),
        ({"maxUnavailable": "0%"}, "Give 1 or more"),
        ({"maxSurge": -1}, "Give 0 or more"),
        ({"maxSurge": "101%"}, "0% to 100%"),
        ({"canary": {"soak": 10}}, "Write it like 90s"),
        ({"paused": True}, "unknown key"),
    ],
)
def test_a_bad_value_is_refused_by_its_field(own, said):
    [problem] = problems({"workers": {"general": {"flavor": "large", "rollout": own}}})
    assert f"workers.general.rollout.{next(iter(own))}" in problem
    assert said in problem
