"""Single rules of the plan, and its words."""

from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, SHAPE, dead, host, look, plan_for, wanted
from talostack.machineconfig import diff
from talostack.plan import wording
from talostack.plan.actions import Resume
from talostack.plan.observed import KubeNode, ServerFacts
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.version_plan import UpgradeStep

NAMES = ["cp0", "cp1", "cp2", "w0", "w1"]
NEW_TALOS, REBUILT, RESIZED = "v1.12.6", replace(SHAPE, generation="1"), replace(SHAPE, flavor="large")


def hosts(*versions, **odd):
    return {name: host(*versions) for name in NAMES} | odd


def declared(*odd, names=NAMES, **shared):
    return list(({name: wanted(name, **shared) for name in names} | {node.name: node for node in odd}).values())


def lines(plan):
    return list(wording.plan_lines(plan, look(hosts())))


def test_a_cluster_that_matches_has_nothing_to_do_or_say():
    plan, live = plan_for(hosts(), declared()), look(hosts())
    assert not plan.has_work
    assert [*lines(plan), *wording.warnings(plan, live), *wording.waiting(plan, live, KUBERNETES)] == []
    assert all(plan.is_in_sync(name, live, KUBERNETES) for name in NAMES)


def test_a_cluster_that_does_not_answer_is_not_changed():
    plan = decide(DesiredCluster(declared(machine_spec=REBUILT), KUBERNETES), None)
    assert plan.first == (("cp0",), ("cp1",), ("cp2",), ("w0", "w1"))
    assert not any(node.actions or node.disrupts or node.server_changes for node in plan.nodes.values())


def test_talos_moves_then_kubernetes_then_new_workers_join_and_old_ones_go():
    plan = plan_for({"cp0": host(), "w0": host()}, declared(names=["cp0", "w1"], talos=NEW_TALOS), "1.34.3")
    assert lines(plan) == [
        "cp0: upgrade Talos v1.11.6 -> v1.12.6 (drain and reboot)",
        "Move to Kubernetes 1.34.3: the control plane, then each kubelet (no reboot)",
        "w1: join the cluster",
        "w0: remove: drain, delete the Node, then the server",
    ]
    assert plan.pulls == {"cp0": "installer:v1.12.6"}


def test_one_worker_tries_a_config_first_and_a_shared_diff_is_shown_once():
    plan = plan_for(hosts(w2=host()), declared(names=[*NAMES, "w2"], sysctl="2"))
    assert plan.non_disruptive == (("cp0",), ("cp1",), ("cp2",), ("w0",), ("w1", "w2"))
    assert list(wording.diff_blocks(plan)) == [
        'Config of cp0, cp1, cp2, w0, w1, w2:\n    ~ machine.sysctls.a: "1" -> "2"'
    ]


def test_a_diff_hides_a_secret_value():
    plan = plan_for(hosts(), declared(sysctl="hunter2", secret_marks=(diff.mark("machine.sysctls.a"),)))
    assert plan.nodes["w0"].diff == ("~ machine.sysctls.a: REDACTED -> REDACTED",)


def test_a_node_keeps_its_zone_while_the_pool_has_it():
    moved = replace(SHAPE, zone="az2")
    assert not plan_for(hosts(), declared(machine_spec=moved, zones=("az2", "az1"))).has_work
    assert "rebuild for zone az1 -> az2" in wording.of_node(
        plan_for(hosts(), declared(machine_spec=moved, zones=("az2",))).nodes["w0"]
    )


def test_a_pause_lets_light_work_through_and_reports_the_rest():
    plan = plan_for(hosts(), declared(wanted("w0", machine_spec=RESIZED, sysctl="2")), "1.34.3", held="it is paused")
    assert lines(plan) == ["w0: apply the config (no reboot)"]
    assert wording.waiting(plan, look(hosts()), "1.34.3") == [
        "w0: resize, flavor small -> large: waits, as it is paused",
        "Kubernetes 1.34.3: waits, as it is paused",
    ]


def test_a_pause_does_not_wait_for_a_node_that_we_took_down():
    state = hosts(w0=dead(cordoned=True))
    assert Resume("v1.11.6") in plan_for(state, declared()).nodes["w0"].actions
    assert not plan_for(state, declared(), held="it is paused").has_work


def test_a_dead_node_is_a_warning_and_the_others_go_on():
    plan = plan_for(hosts(w0=dead()), declared(sysctl="2"))
    [warning] = wording.warnings(plan, look(hosts(w0=dead())))
    assert warning.startswith("w0 does not answer")
    assert [name for name in NAMES if not plan.nodes[name].actions] == ["w0"]


def test_a_dead_worker_takes_its_share_of_a_batch():
    plan = plan_for(hosts(w2=dead()), declared(names=[*NAMES, "w2"], machine_spec=RESIZED), batch_size=2)
    assert plan.disruptive[-2:] == (("w0",), ("w1",))


@pytest.mark.parametrize("odd", [{"cordoned": True}, {"ready": False}])
def test_a_node_that_is_out_of_service_leads_its_role(odd):
    assert plan_for(hosts(w1=host(**odd)), declared(talos=NEW_TALOS)).disruptive[-2:] == (("w1",), ("w0",))


def test_one_that_is_down_goes_before_one_that_is_only_cordoned():
    state = hosts(w0=host(cordoned=True), w1=host(ready=False, cordoned=True))
    assert plan_for(state, declared(talos=NEW_TALOS)).disruptive[-2:] == (("w1",), ("w0",))


def test_nodes_that_serve_are_rebuilt_in_turn_even_if_talos_does_not_answer():
    state = hosts(w0=host(answers=False), w1=host(answers=False), w2=dead())
    plan = plan_for(state, declared(*(wanted(name, machine_spec=REBUILT) for name in ("w0", "w1", "w2"))))
    assert (plan.first, plan.disruptive) == ((("w2",),), (("w0",), ("w1",)))


def test_a_dead_node_that_is_rebuilt_takes_no_hops():
    state = hosts("v1.10.9", w0=dead("v1.10.9", cordoned=True))
    plan = plan_for(state, declared(wanted("w0", NEW_TALOS, machine_spec=REBUILT), talos=NEW_TALOS))
    assert [set(step.talos) for step in plan.versions.before] == [set(NAMES) - {"w0"}]


def test_a_node_without_a_record_takes_its_last_step_after_the_hops():
    plan = plan_for(hosts("v1.10.9", w0=host("v1.10.9", recorded=False)), declared(talos=NEW_TALOS))
    assert ("w0",) in plan.disruptive


KUBERNETES_WAITS = {
    "a held worker is left behind": ({}, "w0", "1.34.3", None),
    "but no further than its Talos allows": ({}, "w0", "1.35.2", "w0 is held"),
    "a held control plane stops it": ({}, "cp1", "1.34.3", "cp1 is held"),
    "a dead worker is left behind": ({"w0": dead()}, None, "1.34.3", None),
    "but no further than it could come back from": ({"w0": dead()}, None, "1.35.2", "w0 does not answer"),
    "a dead control plane stops it": ({"cp1": dead()}, None, "1.34.3", "cp1 does not answer"),
}


@pytest.mark.parametrize(("odd", "held", "goal", "reason"), KUBERNETES_WAITS.values(), ids=KUBERNETES_WAITS)
def test_kubernetes_and_nodes_that_stay(odd, held, goal, reason):
    nodes = [wanted(name, NEW_TALOS, hold=name == held) for name in NAMES]
    moves = plan_for(hosts(**odd), nodes, goal).versions
    assert (moves.kubernetes_waits, moves.moves_kubernetes) == (reason, reason is None)


def test_a_half_done_kubernetes_upgrade_is_finished_and_never_undone():
    moves = plan_for(hosts(cp0=host(api="1.34.3")), declared(talos=NEW_TALOS), "1.34.3").versions
    assert (*moves.before, *moves.after) == (UpgradeStep(kubernetes="1.34.3"),)


def test_a_lagging_kubelet_catches_up_before_the_next_minor():
    moves = plan_for(hosts(w0=host(kubelet="1.30.5")), declared(), "1.34.3").versions
    assert moves.after == (UpgradeStep(kubernetes=KUBERNETES), UpgradeStep(kubernetes="1.34.3"))


def test_no_kubelet_move_is_planned_for_an_unreachable_node_that_has_to_wait():
    state = hosts("v1.9.5", "1.29.7", cp1=dead("v1.9.5", "1.29.7"), w0=dead("v1.9.5", "1.28.3", cordoned=True))
    assert not plan_for(state, declared(talos=NEW_TALOS), "1.32.4").has_work


def test_dead_undeclared_nodes_go_first_then_the_highest_number_and_never_a_strangers_node():
    live = look(hosts(w9=host(), w10=host(), w2=dead()))
    live.nodes["virtual"] = KubeNode("virtual")
    plan = decide(DesiredCluster(declared(names=["cp0", "w0", "w1"]), KUBERNETES), live)
    assert (plan.leaving_control_planes, plan.leaving_workers) == (("cp2", "cp1"), ("w2", "w10", "w9"))


REFUSALS = {
    "a removal under a pause": (hosts(w2=host()), declared(), {"held": "it is paused"}, "may not be removed"),
    "the removal of a held node": (hosts(w2=host()), declared(), {"held_names": ["w2"]}, "it has a hold"),
    "a reboot under noReboot": (hosts(), declared(udev="2"), {"apply_mode": "noReboot"}, "machine.udev.rules[0]"),
    "rebuilding the only member": ({"cp0": host()}, [wanted("cp0", machine_spec=REBUILT)], {}, "the only etcd member"),
    "undoing a minor": (hosts(), declared(), {"kubernetes": "1.32.4"}, "cannot be undone"),
    "joining with a Talos too new for what runs": (
        hosts("v1.11.6", "1.29.7"),
        declared(wanted("w2", NEW_TALOS)),
        {"held": "it is paused"},
        "cannot run Kubernetes 1.29.7",
    ),
}


@pytest.mark.parametrize(("state", "nodes", "more", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_refuses(state, nodes, more, cause):
    [problem] = plan_for(state, nodes, **more).problems
    assert cause in problem.cause


def test_control_planes_go_back_to_an_older_etcd_only_while_one_still_runs_it_or_by_its_image():
    older = [wanted(name, "v1.10.9") for name in ("cp0", "cp1", "cp2")]
    upgraded = {node.name: host() for node in older}
    [problem] = plan_for(upgraded, older).problems
    assert problem.cause == "it has etcd 3.5, which cannot read the data of today's 3.6"
    assert not plan_for(upgraded | {"cp2": host("v1.10.9")}, older).problems
    assert not plan_for(upgraded | {"w0": host()}, [*map(wanted, upgraded), wanted("w0", "v1.10.9")]).problems
    for node in older:
        node.config.documents[0]["cluster"]["etcd"] = {"image": "etcd:v3.5.26"}
    assert not plan_for(upgraded, older).problems


def test_no_reboot_does_not_refuse_a_config_that_a_new_server_boots_with():
    assert not plan_for(hosts(), declared(wanted("w0", udev="2", machine_spec=REBUILT)), apply_mode="noReboot").problems


def with_facts(facts, nodes=None, held=None, cluster=None, **goal):
    live = replace(look(cluster or hosts()), servers=facts)
    plan = decide(DesiredCluster(nodes or declared(), KUBERNETES, **goal), live, held)
    return plan, [*wording.plan_lines(plan, live), *wording.waiting(plan, live, KUBERNETES)]


def test_volumes_are_detached_one_node_at_a_time_whatever_the_batch_size():
    plan, said = with_facts(dict.fromkeys(("w0", "w1"), ServerFacts(spare_volumes=("logs",))), batch_size=2)
    assert plan.disruptive == (("w0",), ("w1",))
    assert (plan.nodes["w0"].detaches, said[0]) == (("logs",), "w0: detach its volume logs (drain and reboot)")


@pytest.mark.parametrize(
    ("facts", "work"),
    [
        (ServerFacts(spare_volumes=("db", "logs")), "detach its volumes db, logs"),
        (ServerFacts("odd"), f"resize, flavor odd -> {SHAPE.flavor} (it was resized by hand)"),
    ],
)
def test_what_the_cloud_shows_waits_for_a_hold_and_for_an_answer(facts, work):
    held, said = with_facts({"w0": facts}, held="paused")
    assert said == [f"w0: {work}: waits, as paused"]
    for plan in (held, with_facts({"w0": facts}, cluster=hosts(w0=dead()))[0]):
        assert not (plan.has_work or plan.nodes["w0"].detaches or plan.nodes["w0"].server_changes)
    assert with_facts({"w0": facts})[1] == [f"w0: {work} (drain and reboot)"]


def test_a_server_that_already_has_the_declared_flavor_is_not_drained():
    _, said = with_facts({"w0": ServerFacts(RESIZED.flavor)}, declared(wanted("w0", machine_spec=RESIZED)))
    assert said == ["w0: note its flavor (no reboot)"]


def test_a_volume_that_is_attached_only_in_the_state_is_work_even_under_a_hold():
    _, said = with_facts({"w0": ServerFacts(missing_volumes=("logs",))}, held="paused")
    assert said == ["w0: attach its volume logs (no reboot)"]


@pytest.mark.parametrize(("ready", "moves"), [(None, True), (True, False), (False, False)])
def test_a_kubelet_that_an_upgrade_stopped_is_moved_again_though_its_config_has_the_version(ready, moves):
    live = look(hosts())
    live = replace(live, nodes=live.nodes | {"w1": replace(live.nodes["w1"], ready=ready, kubelet="1.33.1")})
    assert (
        decide(DesiredCluster(declared(), KUBERNETES), live).versions.after
        == (UpgradeStep(kubernetes=KUBERNETES),) * moves
    )
