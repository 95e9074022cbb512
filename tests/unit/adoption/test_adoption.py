"""What the plan does with nodes that it did not make."""

import copy
from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, SHAPE, dead, host, look, wanted
from talostack.adoption.rules import lock
from talostack.plan import wording
from talostack.plan.planner import DesiredCluster, decide

NAMES, OWN_ID = ["cp0", "cp1", "cp2", "w0", "w1"], "this-stack"


def found(adopter=None, **odd):
    """Without an adopter, no node has a record."""
    live = look({name: host(recorded=adopter is not None) for name in NAMES} | odd)
    nodes = {
        name: replace(node, address=name, record=node.record and replace(node.record, adopter=adopter))
        for name, node in live.nodes.items()
    }
    return replace(live, nodes=nodes)


def declared(*odd, names=NAMES, **shared):
    return {name: wanted(name, **shared) for name in names} | {node.name: node for node in odd}


def planned(live, nodes, kubernetes=KUBERNETES, **given):
    places = {"paths": {name: (name,) for name in nodes}, "addresses": {name: name for name in nodes}}
    stance = lock.AdoptionSettings(
        OWN_ID, **{"locked": False, "resets": False, "from_talostack": False} | places | given
    )
    live = lock.view(live, nodes, stance)
    plan = decide(DesiredCluster(list(nodes.values()), kubernetes), live, lock.why_held(live, stance))
    return lock.amend(plan, nodes, live, stance)


def errors(plan):
    return [problem.cause for problem in plan.problems if not problem.warning]


@pytest.mark.parametrize("adopter", [None, OWN_ID])
def test_while_locked_every_kind_of_work_waits(adopter):
    nodes = declared(names=[*NAMES, "w2"], talos="v1.12.6", sysctl="2", udev="2")
    plan = planned(found(adopter), nodes, "1.34.3", locked=True)
    assert not plan.has_work
    assert not any(node.disrupts or node.server_changes for node in plan.nodes.values())
    assert {node.waits_because for node in plan.nodes.values()} == {lock.LOCKED}
    assert '~ machine.sysctls.a: "1" -> "2"' in plan.nodes["w0"].diff


def test_the_takeover_disrupts_nothing_and_the_next_run_does_the_rest():
    nodes = declared(talos="v1.12.6", udev="2")
    first, second = planned(found(), nodes, "1.34.3"), planned(found(OWN_ID), nodes, "1.34.3")
    assert all(node.adopts and not (node.disrupts or node.joins) for node in first.nodes.values())
    assert not (first.versions.before or first.versions.after or first.pulls)
    assert all(node.disrupts and not node.adopts for node in second.nodes.values())


def test_a_takeover_that_was_cut_short_goes_on_with_the_other_nodes():
    plan = planned(found(OWN_ID, w1=host(recorded=False)), declared(udev="2"))
    assert [name for name, node in plan.nodes.items() if node.adopts] == ["w1"]
    assert not any(node.disrupts for node in plan.nodes.values())


def test_an_undeclared_worker_is_left_alone_until_it_has_been_ours():
    nodes = declared(names=NAMES[:-1])
    plan = planned(found(), nodes)
    assert (plan.leaving, errors(plan)) == ((), [])
    assert "also has w1" in plan.problems[0].cause
    later = planned(found(OWN_ID), nodes)
    assert later.leaving == ("w1",)
    assert not later.resets
    assert errors(planned(found(OWN_ID), nodes, locked=True))


def test_an_undeclared_control_plane_is_refused_and_never_removed():
    plan = planned(found(), declared(names=NAMES[1:]))
    assert (plan.leaving, errors(plan)) == ((), ["etcd also has cp0"])


def test_a_node_is_not_renamed():
    nodes = declared(names=[*NAMES[:-1], "nicer"])
    plan = planned(found(), nodes, addresses={name: name for name in nodes} | {"nicer": "w1"})
    assert errors(plan) == ["the machine at w1 is the node w1"]


def test_a_rebuild_takes_leave_to_reset():
    nodes = declared(wanted("w0", machine_spec=replace(SHAPE, generation="1")))
    assert errors(planned(found(OWN_ID), nodes)) == ["an adopted cluster's machine is not reset"]
    allowed = planned(found(OWN_ID), nodes, resets=True)
    assert (errors(allowed), allowed.nodes["w0"].rebuilds) == ([], True)


@pytest.mark.parametrize("other", ["", "another-stack"])
def test_another_stacks_nodes_can_be_read_but_are_taken_only_when_that_is_said(other):
    assert "another Talostack stack" in errors(planned(found(other), declared()))[0]
    assert errors(planned(found(other), declared(), locked=True)) == []
    assert errors(planned(found(other), declared(), from_talostack=True)) == []


def test_an_unreachable_node_is_not_taken_over():
    assert "does not answer" in errors(planned(found(w0=dead(recorded=False)), declared()))[0]


@pytest.mark.parametrize(
    ("section", "path"),
    [
        (lambda text: {"secretboxEncryptionSecret": text}, ("talos", "secretsBundle")),
        (lambda text: {"controlPlane": {"endpoint": text}}, ("adoption", "endpoint")),
        (lambda text: {"network": {"serviceSubnets": [text]}}, ("kubernetes", "serviceCidrs")),
    ],
)
def test_a_change_of_identity_is_refused_even_while_locked(section, path):
    live, nodes = found(), copy.deepcopy(declared())
    live.machines["cp1"].config.documents[0]["cluster"] |= section("on-the-node")
    nodes["cp1"].config.documents[0]["cluster"] |= section("declared")
    (problem,) = planned(live, nodes, locked=True).problems
    assert (problem.path, problem.warning) == (path, False)
    assert ("on-the-node" in problem.cause) == (path[0] != "talos")


def test_a_node_that_matches_says_so():
    live = found()
    assert next(wording.plan_lines(planned(live, declared()), live)) == "cp0: take it over (no differences) (no reboot)"
