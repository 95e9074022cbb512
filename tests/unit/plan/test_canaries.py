"""Which node takes a change first, and what waits for it."""

import random
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.model_cluster import KUBERNETES, LABELS, SHAPE, TALOS, dead, host, is_control_plane, look, wanted
from support.properties import seeded
from talostack.machineconfig.labels import POOL
from talostack.plan import canaries, surge, wording
from talostack.plan.canaries import Rules
from talostack.plan.canary_record import Canaries, Canary, Stage
from talostack.plan.planner import DesiredCluster, Spares, decide
from talostack.plan.rotation import Rotation
from talostack.spec.nodes import declared_nodes
from unit.declarations import declare
from unit.plan.test_plan_properties import random_goal, random_hosts

NAMES = ["cp0", "cp1", "cp2", "a0", "a1", "a2", "b0", "b1"]
NEXT, WINDOW = "v1.12.6", "no rollout window is open until 2030-01-01 00:00 UTC"


def path_of(name):
    return ("controlPlane",) if is_control_plane(name) else ("workers", name[0])


def labels_of(name):
    return LABELS | {POOL: "controlplane" if is_control_plane(name) else name[0]}


RULES = {path_of(name): Rules(600, [("rollout.canary.checks[0]", "true")]) for name in ("cp", "a", "b", "w")}


def goal(names=NAMES, kubernetes=KUBERNETES, rules=RULES, own=None, **shared):
    """`own` has the arguments of single nodes."""
    given = {name: shared | (own or {}).get(name, {}) for name in names}
    nodes = [wanted(name, pool=path_of(name), labels=labels_of(name), **given[name]) for name in names]
    return DesiredCluster(nodes, kubernetes, batch_size=3, canary_rules=rules)


def cluster(names=NAMES, talos=TALOS, **changed):
    return {name: replace(changed.get(name) or host(talos), labels=labels_of(name)) for name in names}


def planned(desired, hosts, record=None, held=None):
    return decide(desired, replace(look(hosts), canaries=record or Canaries()), held)


def soaks(plan):
    return [(soak.node, soak.step) for soak in plan.canaries.soaks]


def soak_of(desired, hosts, name):
    return next(each for each in planned(desired, hosts).canaries.soaks if each.node == name)


def pending(desired, hosts, name, stage=Stage.FAILED, **more):
    """The record that the first soak of that node leaves."""
    soak = soak_of(desired, hosts, name)
    return Canaries(Canary(name, soak.step, soak.goal, stage, failure="it is not Ready", **more))


UPGRADE = goal(talos=NEXT)
CONTROL_PLANES_DONE = {name: host(NEXT) for name in NAMES[:3]}
AT_A0 = cluster(**CONTROL_PLANES_DONE, a0=host(NEXT))


def failed_a0(**more):
    return pending(UPGRADE, cluster(), "a0", **more)


def test_every_pool_sends_one_node_ahead_and_the_preview_says_so():
    plan = planned(UPGRADE, cluster())
    assert plan.disruptive == (("cp0",), ("cp1",), ("cp2",), ("a0",), ("b0",), ("a1", "a2", "b1"))
    assert soaks(plan) == [("cp0", ""), ("a0", ""), ("b0", "")]
    assert list(wording.plan_lines(plan, look(cluster())))[:3] == [
        "cp0: upgrade Talos v1.11.6 -> v1.12.6 (drain and reboot)",
        "Soak the canary cp0 for 10m: it must stay Ready and pass 1 check before any other node starts",
        "cp1: upgrade Talos v1.11.6 -> v1.12.6 (drain and reboot)",
    ]


@pytest.mark.parametrize(
    "edit",
    [{"udev": "2"}, {"machine_spec": replace(SHAPE, flavor="large")}, {"machine_spec": replace(SHAPE, disk="40")}],
    ids=["a reboot", "a resize", "a rebuild"],
)
def test_any_disruption_has_a_canary(edit):
    assert soaks(planned(goal(**edit), cluster())) == [("cp0", ""), ("a0", ""), ("b0", "")]


def test_work_that_disrupts_nothing_and_a_pool_without_rules_have_none():
    assert soaks(planned(goal(sysctl="2"), cluster())) == []
    plan = planned(goal(talos=NEXT, rules={("workers", "b"): Rules(60)}), cluster())
    assert (soaks(plan), plan.disruptive[3:]) == ([("b0", "")], (("b0",), ("a0", "a1", "a2"), ("b1",)))


def test_each_talos_on_the_way_and_each_kubelet_has_its_own():
    names = ["cp0", "a0", "a1"]
    plan = planned(goal(names, "1.34.3", talos=NEXT), cluster(names, "v1.10.4"))
    steps = [f"Talos {plan.versions.before[0].talos['a0']}", "", "kubelet 1.34.3"]
    assert soaks(plan) == [(name, step) for step in steps for name in ("cp0", "a0")]


def test_a_pool_of_one_soaks_only_if_something_follows():
    names = ["cp0", "a0", "b0"]
    assert soaks(planned(goal(names, talos=NEXT), cluster(names))) == [("cp0", ""), ("a0", "")]
    one = {"a1": {"machine_spec": replace(SHAPE, generation="1")}}
    assert soaks(planned(goal(own=one), cluster())) == []
    assert soaks(planned(goal(names, talos=NEXT, own={"a0": {"hold": True}}), cluster(names)))[-1] == ("b0", "")


def test_a_held_node_a_spare_and_one_that_is_out_of_service_are_no_canaries():
    desired = goal(talos=NEXT, own={"a0": {"hold": True}, "cp0": {"spare": True}})
    plan = planned(desired, cluster(b0=host(ready=False)))
    assert soaks(plan) == [("cp1", ""), ("a1", ""), ("b1", "")]
    assert plan.disruptive[2:] == (("b0",), ("a1",), ("b1",), ("a2",))


@pytest.mark.parametrize("stage", Stage)
def test_a_canary_that_is_in_sync_but_has_not_passed_soaks_before_any_other_node_starts(stage):
    plan = planned(UPGRADE, AT_A0, failed_a0(stage=stage))
    assert (plan.canaries.resumed.node, soaks(plan)) == ("a0", [("b0", "")])
    assert next(wording.plan_lines(plan, look(AT_A0))).startswith("Soak the canary a0 for 10m")


def test_the_preview_tells_what_is_left_of_a_soak_or_why_it_failed():
    def first_line(record):
        live = replace(look(AT_A0), canaries=record)
        return next(wording.plan_lines(decide(UPGRADE, live), live))

    assert "a0 for the remaining 3m20s" in first_line(failed_a0(stage=Stage.SOAKING, soaked=400))
    assert first_line(failed_a0()).endswith("It failed its last soak, as it is not Ready")


def test_a_canary_that_a_killed_run_never_reached_is_still_the_canary():
    record = Canaries(replace(failed_a0(stage=Stage.CHOSEN).pending))
    plan = planned(UPGRADE, cluster(**CONTROL_PLANES_DONE), record)
    assert (plan.canaries.resumed, soaks(plan)[0], plan.disruptive[0]) == (None, ("a0", ""), ("a0",))


def test_a_passed_soak_covers_the_rest_of_its_pool_until_the_change_is_another():
    record = Canaries(passed={"workers.a": soak_of(UPGRADE, cluster(), "a0").passed})
    assert soaks(planned(UPGRADE, AT_A0, record)) == [("b0", "")]
    assert soaks(planned(goal([*NAMES, "a3"], talos=NEXT), AT_A0, record)) == [("b0", "")]
    assert ("a1", "") in soaks(planned(goal(talos=NEXT, sysctl="2"), AT_A0, record))
    edited = {path: replace(rules, others="another generation") for path, rules in RULES.items()}
    assert ("a1", "") in soaks(planned(goal(talos=NEXT, rules=edited), AT_A0, record))
    assert ("a0", "") in soaks(planned(UPGRADE, cluster(), record))


def test_a_correction_goes_to_the_failed_canary_even_before_the_control_planes():
    plan = planned(goal(talos="v1.12.7"), AT_A0, failed_a0())
    assert (plan.canaries.resumed, plan.disruptive[:2]) == (None, (("a0",), ("cp0",)))
    assert soaks(plan) == [("cp0", ""), ("a0", ""), ("b0", "")]


def test_a_correction_without_a_reboot_reaches_it_before_it_soaks_again():
    plan = planned(goal(talos=NEXT, sysctl="2"), AT_A0, failed_a0())
    assert ("a0",) in plan.non_disruptive
    assert plan.canaries.resumed.goal not in ("", failed_a0().pending.goal)


def test_an_undo_that_leaves_nothing_to_protect_needs_no_soak():
    record = pending(goal(udev="2"), cluster(), "cp0")
    plan = planned(goal(), cluster(cp0=host(udev="2")), record)
    assert (plan.disruptive, soaks(plan), plan.canaries.resumed) == ((("cp0",),), [], None)
    assert plan.canaries.forgets == "cp0"
    # The run was killed before it could forget.
    after = planned(goal(), cluster(), record)
    assert (after.canaries.forgets, after.has_work) == ("cp0", True)


def test_a_silent_node_keeps_a_failed_canary_from_being_forgotten():
    names = ["cp0", "a0", "a1"]
    desired = goal(names, talos=NEXT)
    hosts = cluster(names, NEXT, a1=dead())
    assert planned(desired, hosts, pending(desired, cluster(names), "a0")).canaries.resumed


@pytest.mark.parametrize("desired", [goal(talos=NEXT, rules={}), goal(NAMES[:3] + NAMES[4:], talos=NEXT)])
def test_the_roll_goes_on_once_the_pool_has_no_canary_or_the_node_is_removed(desired):
    plan = planned(desired, AT_A0, failed_a0())
    assert (plan.canaries.resumed, plan.canaries.forgets, plan.nodes["a1"].disrupts) == (None, "a0", True)


def test_a_hold_on_the_canary_holds_the_whole_roll():
    plan = planned(goal(kubernetes="1.34.3", talos=NEXT, own={"a0": {"hold": True}}), AT_A0, failed_a0())
    assert not plan.has_work
    assert plan.nodes["b0"].waits_because == "the canary a0 has failed, and has a hold in nodeOverrides"


def test_a_soak_goes_on_outside_a_window_but_not_under_a_pause():
    record = failed_a0(stage=Stage.SOAKING)
    plan = planned(UPGRADE, AT_A0, record, WINDOW)
    assert (plan.canaries.resumed.node, plan.disruptive) == ("a0", ())
    assert not planned(UPGRADE, AT_A0, record, "rollout.paused is set").has_work
    # This one may not have its change yet.
    assert not planned(UPGRADE, cluster(), failed_a0(stage=Stage.CHOSEN), WINDOW).has_work


def test_the_other_nodes_do_not_even_get_the_part_of_the_edit_that_needs_no_reboot():
    desired, held = goal(talos=NEXT, sysctl="2"), "the canary cp0 has failed"
    hosts = cluster(cp0=host(NEXT, sysctl="2"))
    assert planned(desired, hosts, held=held).nodes["a1"].actions
    assert not planned(desired, hosts, pending(desired, cluster(), "cp0"), held).has_work


FAR = goal(talos="v1.13.9")


def test_a_canary_that_failed_on_the_way_soaks_again_as_it_is():
    record = pending(FAR, cluster(), "cp0")
    plan = planned(FAR, cluster(cp0=host(record.pending.step.removeprefix("Talos "))), record)
    assert (plan.canaries.resumed.node, plan.canaries.resumed.step) == ("cp0", record.pending.step)
    assert [name for name, step in soaks(plan) if step] == ["a0", "b0"]


def test_an_undo_over_several_versions_takes_the_canary_back_first():
    record = Canaries(Canary("a0", "", "the old goal", Stage.FAILED))
    plan = planned(goal(), cluster(talos=NEXT, a0=host("v1.13.9")), record)
    assert [list(step.talos) for step in plan.versions.before] == [["a0"]]
    assert (plan.disruptive, plan.canaries.resumed) == ((("a0",),), None)
    assert plan.nodes["cp0"].waits_because == "the canary a0 takes the edit first"


def test_a_corrected_kubelet_goes_to_its_canary_first():
    hosts = {name: replace(each, api="1.34.3", rest="1.34.3") for name, each in cluster().items()}
    hosts["b1"].kubelet = "1.34.3"
    record = Canaries(Canary("b1", "kubelet 1.34.3", "the old goal", Stage.FAILED))
    plan = planned(goal(kubernetes="1.34.4"), hosts, record)
    assert (plan.canaries.first, plan.canaries.resumed) == ("b1", None)
    assert [soak.node for soak in plan.canaries.soaks if soak.goes_first] == ["b1"]


def test_a_rotation_has_no_canary_and_waits_for_one_unless_it_has_begun():
    rotation = Rotation(("k8s",), restarts_pods=True)
    assert soaks(planned(replace(goal(), rotation=rotation), cluster())) == []
    desired, live = replace(UPGRADE, rotation=rotation), replace(look(AT_A0), canaries=failed_a0())
    assert decide(desired, live).rotation.waits_because == "the canary a0 has failed"
    assert decide(desired, replace(live, rotating=("k8s",))).rotation.proceeds


@pytest.mark.parametrize(("canary", "reason"), [("a0", "the canary a0 has failed"), ("cp0", surge.NEXT_UPDATE)])
def test_a_pool_keeps_its_spare_for_a_failed_canary_unless_etcd_then_has_two_members(canary, reason):
    spare = f"{canary}-spare1"
    names, record = ["cp0", "a0", "b0", spare], Canaries(Canary(canary, "", "a goal", Stage.FAILED))
    desired = goal(names, own={spare: {"spare": True}, "b0": {"udev": "2"}})
    live = replace(look(cluster(names)), canaries=record)
    plan = surge.with_spares(decide(desired, live), Spares(frozenset([spare])), desired.nodes, live, None)
    assert plan.spares.waiting == {spare: reason}


def test_the_rules_name_each_check_and_notice_an_edit_of_single_nodes():
    def rules(*more):
        pool = {"flavor": "large", "count": 2, "rollout": {"canary": {"checks": ["b"]}}}
        spec = declare({"rollout": {"canary": {"checks": ["a"]}}, "workers": {"db": pool}}, *more).spec
        return canaries.rules_of(spec, declared_nodes(spec))["workers", "db"]

    assert rules().checks == [("rollout.canary.checks[0]", "a"), ("workers.db.rollout.canary.checks[0]", "b")]
    assert rules("workers: {db: {count: 3}}", "nodeOverrides: {prod-db-1: {hold: true}}") == rules()
    assert rules("nodeOverrides: {prod-db-2: {generation: 1}}") != rules()


@seeded(300)
@given(st.integers(0, 2**32))
def test_from_any_state_no_serving_node_is_disrupted_before_a_pending_canary(seed):
    dice = random.Random(seed)
    hosts = random_hosts(dice)
    desired = random_goal(dice, hosts)
    nodes = [replace(node, pool=path_of(node.name)) for node in desired.nodes]
    name = dice.choice(nodes).name
    assume(name in hosts)
    record = Canaries(Canary(name, dice.choice(["", f"kubelet {desired.kubernetes}"]), "old", dice.choice(list(Stage))))
    plan = planned(replace(desired, nodes=nodes, canary_rules=RULES), hosts, record)
    waves = (*plan.first, *plan.non_disruptive, *plan.disruptive, *plan.last)
    assert sorted(name for wave in waves for name in wave) == sorted(node.name for node in nodes)
    for soak in canaries.in_step(plan.canaries.soaks, None):
        assert (soak.node,) in plan.disruptive
    live = look(hosts)
    serving = {each for each in hosts if live.is_in_service(each) and hosts[each].ready and hosts[each].recorded}
    order = [each for wave in plan.disruptive for each in wave if each in serving or each == name]
    if (set(order) | plan.versions.reboots) - {name} and not plan.canaries.resumed:
        first = plan.canaries.soaks and next(soak for soak in plan.canaries.soaks if soak.node == name)
        assert plan.canaries.first == name
        if set(order) & serving - {name}:
            assert first.goes_first
            assert first.step or order[0] == name
