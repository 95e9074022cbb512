"""A short campaign, and proof that a campaign notices a missing guard. One cluster."""

import itertools
import random

import pytest

from chaos import draw, guards, mistakes, recovery
from chaos.desired import DesiredCluster
from chaos.harness import Harness
from chaos.play import make_mistakes, play, run_with_faults
from chaos.verdict import Verdict

CLOUD = False
SEED = 3


@pytest.fixture(scope="module")
def harness(lab, tmp_path_factory):
    harness = Harness(lab, tmp_path_factory.mktemp("chaos"), DesiredCluster(metal=True))
    harness.converge()
    return harness


def first_round(harness, edit, targeted_fault):
    """Returns the first round that any seed draws with this edit and targeted fault, cut off after that fault."""
    drawn = (draw.change(random.Random(seed), harness.desired, draw.Size(runs=0)) for seed in itertools.count())
    return next(
        each for each in drawn if ([made.kind for made in each.edits], each.targeted_fault) == ([edit], targeted_fault)
    )


def test_after_random_edits_and_faults_one_up_reaches_the_declaration(harness):
    verdict = play(harness, draw.change(random.Random(SEED), harness.desired, draw.Size(runs=1, strikes=3)))
    assert verdict.failures == {}, "\n".join(harness.stack.transcript)
    assert len(verdict.struck) >= 2


@pytest.mark.thorough
def test_on_metal_an_old_state_a_cut_file_and_two_copies_wipe_no_machine(harness):
    drawn = mistakes.drawn(random.Random(SEED), harness.desired, command=False)
    verdict = Verdict([])
    make_mistakes(harness, itertools.islice(drawn, 3), verdict)
    assert verdict.failures == {}, "\n".join(harness.stack.transcript)
    assert {each["kind"] for each in verdict.struck} == {"old-state", "cut-file", "two-copies"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("guard", "edit", "targeted_fault", "rule"),
    [
        ("drain", "change-with-reboot", "drain-blocked", "undrained-reboot"),
        ("quorum-check", "change-with-reboot", "another control plane is down", "quorum-lost"),
        ("bootstrap-guard", "rebuild", "the first control plane is blank", "second-bootstrap"),
    ],
)
def test_without_a_guard_the_campaign_fails(harness, tmp_path, monkeypatch, guard, edit, targeted_fault, rule):
    """The last leaves two clusters behind."""
    recovery.wait_for_the_faults_to_clear(harness)
    round_ = first_round(harness, edit, targeted_fault)
    monkeypatch.setattr(harness.stack, "env", harness.stack.env | guards.provider_without(guard, tmp_path))
    run_with_faults(harness, round_, Verdict([]))
    assert rule in {each["rule"] for each in harness.lab.take_violations()}, "\n".join(harness.stack.transcript)
