"""A short campaign, and proof that a campaign notices a missing guard. One cluster."""

import itertools
import random

import pytest

from chaos import draw, guards, mistakes, recovery
from chaos.arena import Arena
from chaos.play import make_mistakes, play, weather
from chaos.verdict import Verdict
from chaos.wanted import Wanted

CLOUD = False
SEED = 3


@pytest.fixture(scope="module")
def arena(lab, tmp_path_factory):
    arena = Arena(lab, tmp_path_factory.mktemp("chaos"), Wanted(metal=True))
    arena.converge()
    return arena


def first_round(arena, edit, ambush):
    """The first that any seed draws with this edit and ambush, cut off after the ambush."""
    drawn = (draw.change(random.Random(seed), arena.wanted, draw.Size(runs=0)) for seed in itertools.count())
    return next(each for each in drawn if ([made.kind for made in each.edits], each.ambush) == ([edit], ambush))


def test_after_random_edits_and_faults_one_up_reaches_the_declaration(arena):
    verdict = play(arena, draw.change(random.Random(SEED), arena.wanted, draw.Size(runs=1, strikes=3)))
    assert verdict.failures == {}, "\n".join(arena.stack.transcript)
    assert len(verdict.struck) >= 2


@pytest.mark.thorough
def test_on_metal_an_old_state_a_cut_file_and_two_copies_wipe_no_machine(arena):
    drawn = mistakes.drawn(random.Random(SEED), arena.wanted, command=False)
    verdict = Verdict([])
    make_mistakes(arena, itertools.islice(drawn, 3), verdict)
    assert verdict.failures == {}, "\n".join(arena.stack.transcript)
    assert {each["kind"] for each in verdict.struck} == {"old-state", "cut-file", "two-copies"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("guard", "edit", "ambush", "rule"),
    [
        ("drain", "change-with-reboot", "drain-blocked", "undrained-reboot"),
        ("quorum-check", "change-with-reboot", "another control plane is down", "quorum-lost"),
        ("bootstrap-guard", "rebuild", "the first control plane is blank", "second-bootstrap"),
    ],
)
def test_without_a_guard_the_campaign_fails(arena, tmp_path, monkeypatch, guard, edit, ambush, rule):
    """The last leaves two clusters behind."""
    recovery.wait_for_the_faults_to_clear(arena)
    round_ = first_round(arena, edit, ambush)
    monkeypatch.setattr(arena.stack, "env", arena.stack.env | guards.provider_without(guard, tmp_path))
    weather(arena, round_, Verdict([]))
    assert rule in {each["rule"] for each in arena.lab.take_violations()}, "\n".join(arena.stack.transcript)
