"""What the campaign draws as a team's mistakes, and how it judges them."""

import itertools
from collections import Counter

import pytest
import yaml

from chaos import cuts, draw, mistakes, oracle
from chaos.desired import CLUSTER, TALOS, DesiredCluster
from chaos.inventory import SERVER, CloudResource
from chaos.mistakes import CutFile, OldState, TwoCopies, WrongLogin
from talostack.spec import checks
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import parse

HEAD, FIRST, SECOND = "chaos-controlplane-1", "chaos-general-1", "chaos-general-2"


def first(seed, count):
    return list(itertools.islice(draw.only_mistakes(seed)[2], count))


def test_a_seed_always_gives_the_same_mistakes_and_each_kind_equally_often():
    assert first(1, 24) == first(1, 24) != first(3, 24)
    assert Counter(map(type, first(1, 24))) == dict.fromkeys(mistakes.KINDS, 6)


@pytest.mark.parametrize(
    ("seed", "refreshes", "watched"),
    [(1, {None, "with the update"}, {False, True}), (2, {None, "with the update", "alone"}, {False})],
    ids=["the command", "plain Pulumi"],
)
def test_every_variant_is_drawn(seed, refreshes, watched):
    def variants(kind, variant):
        return {variant(each) for each in first(seed, 200) if isinstance(each, kind)}

    assert variants(WrongLogin, lambda m: (m.login, m.refresh)) == set(itertools.product(mistakes.LOGINS, refreshes))
    assert variants(CutFile, lambda m: (m.aim, bool(m.seconds))) == set(itertools.product(mistakes.CUTS, watched))
    assert variants(OldState, lambda m: (m.pulled, m.recovers)) == set(itertools.product((False, True), repeat=2))
    assert variants(OldState, lambda m: m.age) == {1, 2, 3, 4}
    assert variants(TwoCopies, lambda m: m.other == m.after) == {False, True}


@pytest.mark.parametrize("seed", range(1, 21))
def test_no_copy_is_called_old_before_the_cluster_has_changed(seed):
    born, _, drawn = draw.only_mistakes(seed)
    unchanged = itertools.takewhile(lambda each: each.after == born, drawn)
    assert not any(isinstance(each, OldState) for each in unchanged)


def test_the_whole_campaign_draws_them_too_and_goes_on_from_where_they_end():
    kinds = {True: set(), False: set()}
    for seed in range(1, 5):
        for round_, following in itertools.pairwise(itertools.islice(draw.rounds(seed), 6)):
            kinds[round_.desired.metal] |= set(map(type, round_.mistakes))
            assert following.before == round_.mistakes[-1].after
    assert kinds == {False: set(mistakes.KINDS), True: set(mistakes.KINDS) - {WrongLogin}}


def test_an_edit_brings_the_consents_that_it_needs_and_no_others():
    before, after = DesiredCluster(metal=False), DesiredCluster(metal=False)
    after.control_plane.numbers, after.workers.talos = [1, 3, 4], TALOS[1]
    assert before.consents_for(after) == ["controlPlane/chaos-controlplane-2", "downgrade/talos/v1.12.5"]
    assert after.consents_for(before) == ["controlPlane/chaos-controlplane-4"]
    assert after.consents_for(after) == []


def text_of(desired):
    return yaml.safe_dump({"name": CLUSTER} | desired.spec(Counter()), sort_keys=False)


def before(message, desired):
    return cuts.may_wipe(desired.spec(Counter()), cuts.spec_in(text_of(desired).partition(message)[0]))


@pytest.mark.parametrize("aim", mistakes.CUTS)
@pytest.mark.parametrize("where", [0, 0.5, 1])
def test_a_cut_takes_whole_lines_from_the_end(aim, where):
    whole = text_of(DesiredCluster(metal=False))
    rest = cuts.cut(whole, CutFile(None, aim, where, None))
    assert whole.startswith(rest)
    assert whole != rest
    assert rest[-1:] in ("", "\n")
    assert aim != "before the workers" or whole.removeprefix(rest).startswith("workers:")


def test_a_cut_that_stays_may_cost_what_it_still_declares_but_no_pool_and_no_control_plane():
    rebuilt, retired = (
        DesiredCluster(metal=False, generations={FIRST: 1}),
        DesiredCluster(metal=False, generations={FIRST: 1}),
    )
    retired.control_plane.numbers = [1, 3, 4]
    assert before("timeouts:", rebuilt) == before("workers:", rebuilt) == before("talos:", rebuilt) == set()
    assert before("nodeOverrides:", rebuilt) == {FIRST}
    assert before("nodeOverrides:", retired) == set()
    assert before(f"      {SECOND}:", DesiredCluster(metal=True)) == {SECOND}


@pytest.mark.parametrize("metal", [False, True])
def test_the_campaign_reads_the_same_nodes_in_a_valid_cut_as_the_product(metal):
    desired = DesiredCluster(metal)
    desired.workers.numbers = [2, 3]
    whole, valid = text_of(desired), 0
    for length in range(1, whole.count("\n")):
        rest = cuts.spec_in("".join(whole.splitlines(keepends=True)[:length]))
        declaration = parse(rest, CLUSTER)
        if all(each.warning for each in checks.check(declaration)):
            valid += 1
            kept = {node.name for node in declared_nodes(declaration.spec)}
            assert cuts.wiped_between(desired.spec(Counter()), rest) == set(desired.nodes) - kept
    assert valid > 5


def servers(project="demo", **names):
    return {key: CloudResource(SERVER, name, project) for key, name in names.items()}


def happened(event, **details):
    return [{"node": FIRST, "event": event, **details}]


def test_a_server_that_is_made_again_and_a_wiped_machine_are_lost():
    remade = oracle.Observation(servers(a=FIRST), servers(b=FIRST))
    for seen in (remade, oracle.Observation({}, {}, happened("reset"))):
        oracle.lost_only({FIRST}, seen)
        with pytest.raises(AssertionError, match=FIRST):
            oracle.lost_only({SECOND}, seen)


def test_a_namesake_in_another_project_is_doubled_and_leaked_even_if_the_state_knows_it():
    resources = servers(a=FIRST) | servers("admin", b=FIRST)
    with pytest.raises(AssertionError, match=FIRST):
        oracle.doubled_none(oracle.Observation({}, resources))
    with pytest.raises(AssertionError, match="another project"):
        oracle.state_knows_everything(resources, {"a", "b"}, "demo")
    with pytest.raises(AssertionError, match="does not know"):
        oracle.state_knows_everything(servers(a=FIRST), set(), "demo")


def test_a_config_disturbs_a_node_only_if_it_differs():
    oracle.disturbed_only(set(), [*happened("apply", changed=False), *happened("up")])
    for entries in (happened("apply", changed=True), happened("cordon"), happened("boot")):
        oracle.disturbed_only({FIRST}, entries)
        with pytest.raises(AssertionError):
            oracle.disturbed_only({HEAD}, entries)
