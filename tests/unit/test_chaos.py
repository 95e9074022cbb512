"""The campaign's parts that need no lab."""

import itertools
import re
from collections import Counter
from pathlib import Path

import pytest

from chaos import draw, faults, guards
from chaos.desired import CLUSTER
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import parse


def first_rounds(seed):
    return list(itertools.islice(draw.rounds(seed), 6))


def test_a_seed_always_gives_the_same_rounds():
    assert first_rounds(1) == first_rounds(1) != first_rounds(3)


def test_ten_seeds_draw_every_kind_of_fault():
    runs = [run for seed in range(1, 11) for round_ in first_rounds(seed) for run in round_.runs]
    strikes = (strike for run in runs for strike in (*run.strikes, *run.refusals, run.trap) if strike)
    assert {strike.kind for strike in strikes} == set(faults.KINDS)


def test_a_seeds_thousands_choose_the_talos_minor():
    for seed, minor in ((3, "v1.12"), (1003, "v1.13"), (2003, "v1.14")):
        assert {pool.talos[:5] for round_ in first_rounds(seed) for pool in round_.desired.pools} == {minor}


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 1001, 2002])
def test_every_edit_gives_a_valid_declaration_with_the_nodes_that_the_oracle_expects(seed):
    for round_ in first_rounds(seed):
        consents = (round_.before or round_.desired).consents_for(round_.desired)
        declaration = parse(round_.desired.spec(Counter(), consents), CLUSTER)
        assert [each for each in declaration.problems if not each.warning] == []
        assert {node.name for node in declared_nodes(declaration.spec)} == set(round_.desired.nodes)


@pytest.mark.parametrize("guard", guards.GUARDS)
def test_each_guard_is_still_where_the_campaign_removes_it(guard, tmp_path):
    copy = Path(guards.provider_without(guard, tmp_path)["PYTHONPATH"], "talostack")
    for (module, name), result in guards.GUARDS[guard].items():
        assert re.search(rf"def {name}\(.*\n +return {result}\b", (copy / module).read_text())
