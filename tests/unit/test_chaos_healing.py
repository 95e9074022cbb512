"""The parts of the campaign's healing that need no lab."""

import pytest

from chaos.desired import CLUSTER
from chaos.healing import cluster, draw, oracle
from chaos.healing.cases import PLAYS
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import parse

WORKER, OTHER = cluster.WORKERS


def event(kind, node=WORKER, **details):
    return {"node": node, "event": kind, **details}


REBOOTED = [event("power", action="hard-reboot", by_hand=False), event("down", cause="power"), event("up")]


def test_a_seed_plays_each_case_once_and_the_same_way_when_it_is_chosen_alone():
    every = draw.cases(1, kills=2)
    assert sorted(case.kind for case in every) == sorted(PLAYS)
    assert every == [draw.cases(1, [case.kind], kills=2)[0] for case in every] != draw.cases(3, kills=2)


def test_thirty_seeds_kill_watch_at_every_moment_and_in_both_ways():
    kills = [(case.kind, kill) for seed in range(1, 31) for case in draw.cases(seed) for kill in case.kills]
    moments = {(kind, moment) for kind, each in draw.MOMENTS.items() for moment in each}
    assert {(kind, kill.moment) for kind, kill in kills} == moments
    assert {kill.alone for _, kill in kills} == {True, False}


def test_the_declaration_is_valid_and_has_the_nodes_that_the_oracle_expects(tmp_path):
    inputs = cluster.spec(tmp_path)
    declaration = parse({key: each for key, each in inputs.items() if key != "name"}, CLUSTER)
    assert [each for each in declaration.problems if not each.warning] == []
    assert {node.name for node in declared_nodes(declaration.spec)} == set(cluster.NODES)


@pytest.mark.parametrize(
    "entries",
    [
        [],
        REBOOTED * 2,
        [*REBOOTED, event("delete", by_hand=False)],
        [*REBOOTED, event("down", OTHER, cause="reboot")],
        [*REBOOTED, event("power", OTHER, action="start", by_hand=False)],
        [*REBOOTED, event("detach", OTHER)],
    ],
)
def test_the_oracle_notices_anything_but_the_one_reboot_that_was_needed(entries):
    oracle.did_exactly([(WORKER, oracle.REBOOT)], REBOOTED)
    with pytest.raises(AssertionError, match="needless"):
        oracle.did_exactly([(WORKER, oracle.REBOOT)], entries)


def test_a_new_server_may_be_replaced_only_until_it_has_been_up():
    deleted, replaced = event("delete", by_hand=True), event("delete", by_hand=False)
    assert not oracle.harm([deleted, event("boot"), replaced, event("up")])
    assert oracle.harm([deleted, event("up"), replaced]) == {(WORKER, oracle.DELETE): 1}
