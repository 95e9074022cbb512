"""Where a CA rotation stands, when it may go on, and when the outputs' certificates are renewed."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from support.model_cluster import KUBERNETES, config, dead, host, look, wanted
from talostack.certificates.rules import renewal
from talostack.machineconfig import credentials
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.trust import Trust
from talostack.plan import rotation, wording
from talostack.plan.observed import KubeNode
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.rotation import CaHistory, Rotation
from talostack.spec import bundle
from talostack.spec.bundle import KeyPair

OLD, NEW = KeyPair("old", "old key"), KeyPair("new", "new key")
LINEAGE = CaHistory("os", 1, [OLD, NEW])
STAGES = [Trust(OLD), Trust(OLD, ("new",)), Trust(NEW, ("old",)), Trust(NEW)]
BORN = datetime(2026, 1, 1, tzinfo=UTC)


def trusting(document, name, given):
    role = "controlplane" if name.startswith("cp") else "worker"
    return document.with_values({"machine.type": role}).with_trust("os", given)


def at_stages(**stages):
    live = look({name: host() for name in stages})
    seen = {n: replace(m, config=trusting(m.config, n, STAGES[stages[n]])) for n, m in live.machines.items()}
    return replace(live, machines=seen)


def test_the_stages_follow_each_other_and_a_repeated_one_never_goes_back():
    assert [STAGES[0].accepting(NEW), STAGES[1].issuing_with(NEW), STAGES[2].without(["old"])] == STAGES[1:]
    assert [stage.accepting(NEW) for stage in STAGES[1:]] == STAGES[1:]
    assert [stage.issuing_with(NEW) for stage in STAGES[2:]] == STAGES[2:]


def test_a_ca_that_the_user_has_nodes_accept_outlives_a_rotation():
    assert Trust(OLD, ("theirs",)).accepting(NEW).issuing_with(NEW).without(["old"]) == Trust(NEW, ("theirs",))


@pytest.mark.parametrize(("stage", "behind"), [*product([1, 2, 3], [0, 1]), (0, 0)])
def test_wherever_it_is_cut_short_the_ca_in_effect_reaches_every_node(stage, behind):
    live = at_stages(cp1=stage, w1=stage - behind)
    client = LINEAGE.pair(LINEAGE.in_effect(live))
    for seen in live.machines.values():
        own = seen.config.trust("os")
        assert client.crt in own.accepted
        assert own.issuer.crt in (client.crt, *LINEAGE.still_in_use(live))


def test_a_last_stage_that_was_cut_short_is_unfinished_by_the_clusters_note():
    live = at_stages(cp1=3, w1=2)
    assert LINEAGE.is_unfinished(replace(live, rotating=("os",)))
    assert not LINEAGE.is_unfinished(at_stages(cp1=3, w1=3))
    assert LINEAGE.is_unfinished(at_stages(cp1=2, w1=1))


def test_meanwhile_nodes_keep_their_cas_and_only_a_new_control_plane_gets_the_key():
    running = {name: seen.config for name, seen in at_stages(w1=1, cp1=2).machines.items()}

    def of(name):
        return rotation.with_current_cas(trusting(config(), name, STAGES[3]), name, ["os"], running).trust("os")

    assert of("w1") == Trust(KeyPair("old", ""), ("new",))
    assert of("cp2") == STAGES[2]
    assert of("w2") == Trust(KeyPair("new", ""), ("old",))


def turn(hosts, names=("cp1", "w1"), held=None, foreign=None, **more):
    live, goal = look(hosts), DesiredCluster(list(map(wanted, names)), KUBERNETES, rotation=Rotation(("os",)), **more)
    return decide(goal, replace(live, nodes=live.nodes | (foreign or {})), held)


BOTH = {"cp1": host(), "w1": host()}


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"hosts": BOTH | {"w1": dead()}}, "w1 does not answer"),
        ({"hosts": BOTH, "names": ["cp1"]}, "w1 has to join or leave first"),
        ({"hosts": BOTH, "names": ["cp1", "w1", "w2"]}, "w2 has to join or leave first"),
        ({"hosts": BOTH, "held_names": ["w1"]}, "w1 has a hold"),
        ({"hosts": BOTH, "held": "it is paused"}, "it is paused"),
        ({"hosts": BOTH, "foreign": {"g": KubeNode("g", ready=None, talos="v1", foreign=True)}}, "g does not answer"),
    ],
)
def test_it_waits_rather_than_leave_a_node_behind(given, reason):
    plan = turn(**given)
    assert not plan.rotation.proceeds
    assert reason in wording.waiting(plan, look(given["hosts"]), KUBERNETES)[0]


def test_a_node_that_the_rotation_itself_rebooted_does_not_hold_it_up():
    assert turn(BOTH | {"w1": dead(cordoned=True)}).rotation.proceeds


@pytest.mark.parametrize(("is_worker_pool", "field"), [(False, "certificates"), (True, "joinToken")])
def test_a_config_that_would_undo_a_rotation_is_refused(is_worker_pool, field):
    live = replace(at_stages(w1=3), is_worker_pool=is_worker_pool)

    def problems(declared):
        return list(rotation.refusals([wanted("w1", config=trusting(config(), "w1", declared))], live))

    assert [problem.path[0] for problem in problems(STAGES[0])] == [field]
    assert problems(STAGES[1]) == problems(STAGES[3]) == []


@pytest.mark.parametrize("kind", ["os", "k8s"])
def test_a_new_ca_is_like_the_one_that_talosctl_makes(secrets_bundle, kind):
    def traits(pair):
        crt = pair.certificate
        extensions = {(type(each.value), each.critical) for each in crt.extensions}
        uses = {each.value for each in crt.extensions if "Usage" in type(each.value).__name__}
        years = round((crt.not_valid_after_utc - crt.not_valid_before_utc).days / 365)
        return crt.subject, crt.signature_algorithm_oid, extensions, uses, years, pair.key[:32]

    assert traits(credentials.new_ca(kind, BORN)) == traits(bundle.ca(secrets_bundle, kind))


@pytest.mark.parametrize(("patched", "lifetime"), [(None, 365 * 24), ("2h0m0s", 2), ("87600h0m0s", 365 * 24)])
def test_certificates_are_renewed_each_half_of_their_life_and_not_in_between(patched, lifetime):
    configs = [MachineConfig([{"cluster": {"adminKubeconfig": {"certLifetime": patched}}}])]
    moments = (BORN + timedelta(hours=lifetime * share) for share in (-0.01, 0.01, 0.49, 0.51, 0.99, 1.1))
    assert [renewal.round_at(now, BORN.timestamp(), configs) for now in moments] == [0, 0, 0, 1, 1, 2]
