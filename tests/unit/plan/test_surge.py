"""Which spare nodes a run has, where they come in its plan, and when they go."""

from dataclasses import replace

import pytest

from support import model_cluster
from support.model_cluster import KUBERNETES, SHAPE, TALOS, dead, host, look, wanted
from talostack.machineconfig.labels import POOL as POOL_LABEL
from talostack.plan import losses, surge, wording
from talostack.plan.observed import KubeNode
from talostack.plan.planner import DesiredCluster, Spares, decide
from talostack.plan.rotation import Rotation
from talostack.spec import spares
from talostack.spec.bundle import KUBERNETES as KUBERNETES_CA
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import declared_nodes
from unit.declarations import declare, problems

NEW = "v1.12.6"
CP, CP_SPARE, SPARE = "prod-controlplane-1", "prod-controlplane-spare1", "prod-general-spare1"
W1, W2, W3 = WORKERS = [f"prod-general-{number}" for number in (1, 2, 3)]
POOL = "{rollout: {maxSurge: 1}, workers: {general: {count: 3, flavor: large}}}"
REBUILD = f"nodeOverrides: {{{CP}: {{generation: 1}}}}"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setattr(model_cluster, "is_control_plane", lambda name: "controlplane" in name)


class Update:
    """Plans as a run does: first without spares, and then with those that it has chosen."""

    def __init__(self, *edits, hosts=None, saved=(), talos=TALOS, kubernetes=KUBERNETES, held=None, **more):
        self.spec = spec = declare(POOL, *edits).spec
        declared, self.rotation = declared_nodes(spec), more.pop("rotation", Rotation())
        self.talos, self.kubernetes, self.more = talos, kubernetes, more
        placed = {node.name: host(machine_spec=replace(SHAPE, zone=node.zone or "az1")) for node in declared}
        live, outside = (
            look({n: each for n, each in (placed | (hosts or {})).items() if each}),
            more.pop("outside_etcd", ()),
        )
        self.live = live = replace(live, members=tuple(each for each in live.members if each.name not in outside))
        existing = spares.named(spec, [*live.names, *saved])
        plain = self._desired(declared)
        base = decide(plain, surge.without(live, existing), held)
        self.chosen = chosen = surge.choose(spec, plain.nodes, base, live, held, existing.values())
        self.desired = self._desired([*declared, *chosen.values()])
        given = Spares(frozenset(existing | chosen), absent=tuple(existing.keys() - chosen.keys()))
        self.plan = surge.with_spares(decide(self.desired, live, held), given, self.desired.nodes, live, held)
        self.lines = list(wording.plan_lines(self.plan, live))
        self.waiting = wording.waiting(self.plan, live, kubernetes)

    def _desired(self, nodes):
        def one(node):
            shape = replace(SHAPE, zone=node.zone or "az1", generation=str(node.override.generation))
            own = {"zones": tuple(node.pool.zones), "pool": pool_path(node.pool_name), "hold": node.override.hold}
            return wanted(node.name, self.talos, machine_spec=shape, spare=node.is_spare, **own, **self.more)

        return DesiredCluster(list(map(one, nodes)), self.kubernetes, rotation=self.rotation)


def upgraded(*names):
    return {name: host(NEW) for name in names}


def test_a_spare_joins_before_any_node_is_drained():
    update = Update(talos=NEW, kubernetes="1.34.3")
    assert update.lines[:2] == [
        f"{SPARE}: join the cluster as a spare",
        f"{CP}: upgrade Talos {TALOS} -> {NEW} (drain and reboot)",
    ]
    assert (update.plan.problems, update.waiting) == ((), [])


NO_SPARE = {
    "nothing to do": {},
    "a config that needs no reboot": {"sysctl": "2"},
    "only Kubernetes": {"kubernetes": "1.34.3"},
    "a hold": {"talos": NEW, "held": "the brake is on"},
    "only the control plane reboots": {"talos": NEW, "hosts": upgraded(*WORKERS)},
    "a new worker": {"hosts": {W3: None}},
    "a worker that leaves": {"hosts": {"prod-general-4": host()}},
    "a rotation without reboots": {"rotation": Rotation((KUBERNETES_CA,))},
}


@pytest.mark.parametrize("given", NO_SPARE.values(), ids=NO_SPARE)
def test_work_that_drains_no_worker_that_stays_gets_no_spare(given):
    assert Update(**given).chosen == {}


def test_a_dead_worker_is_rebuilt_without_a_spare():
    update = Update(f"nodeOverrides: {{{W1}: {{generation: 1}}}}", hosts={W1: dead()})
    assert (update.plan.nodes[W1].rebuilds, update.chosen) == (True, {})


COUNTS = {
    "a number": ("rollout: {maxSurge: 2}", [1, 2], 2),
    "no more than are drained": ("rollout: {maxSurge: 9}", [1, 2, 3], 9),
    "a share is rounded up": ("rollout: {maxSurge: 34%}", [1, 2], 2),
    "the cluster's limit does not count": ("rollout: {maxUnavailable: 3}", [1], 1),
    "the pool's own does": ("{rollout: {maxSurge: 3}, workers: {general: {rollout: {maxUnavailable: 2}}}}", [1, 2], 2),
    "not in this pool": ("workers: {general: {rollout: {maxSurge: 0}}}", [], None),
    "in each zone": ("workers: {general: {zones: [az1, az2]}}", [1, 2], 1),
    "as many as each zone has": ("workers: {general: {zones: [az1, az2], rollout: {maxSurge: 2}}}", [1, 2, 3], 2),
    "a share of a zone": ("workers: {general: {count: 8, zones: [az1, az2], rollout: {maxSurge: 25%}}}", [1, 2], 1),
    "a retired name is skipped": (f"nodeOverrides: {{{SPARE}: {{retired: true}}}}", [2], 1),
}


@pytest.mark.parametrize(("edit", "numbers", "at_once"), COUNTS.values(), ids=COUNTS)
def test_no_more_nodes_go_down_than_spares_stand_in_for(edit, numbers, at_once):
    update = Update(edit, talos=NEW)
    assert problems(POOL, edit) == []
    assert [node.number for node in update.chosen.values()] == numbers
    assert update.spec.rollout_of(update.spec.workers["general"]).max_unavailable == at_once


def test_a_spare_is_in_the_zone_of_the_node_that_it_stands_in_for():
    update = Update("workers: {general: {zones: [az1, az2]}}", f"nodeOverrides: {{{W2}: {{generation: 1}}}}")
    assert [(node.name, node.zone) for node in update.chosen.values()] == [("prod-general-spare2", "az2")]


def test_the_data_volumes_of_a_spare_are_not_retained():
    (spare,) = Update("workers: {general: {dataVolumes: {db: {sizeGb: 5}}}}", talos=NEW).chosen.values()
    assert [(each.size_gb, each.retain) for each in spare.pool.data_volumes.values()] == [(5, False)]


def test_after_the_roll_the_next_update_removes_it_and_needs_no_consent():
    hosts = upgraded(CP, *WORKERS, SPARE)
    first, live = Update(talos=NEW), look(hosts)
    status = surge.with_spares(decide(first.desired, live), first.plan.spares, first.desired.nodes, live, None)
    assert wording.waiting(status, live, KUBERNETES) == [f"{SPARE}: remove this spare: waits, as {surge.NEXT_UPDATE}"]
    assert (status.has_work, status.spares.need_update) == (False, True)

    second = Update(talos=NEW, hosts=hosts)
    assert second.lines == [f"{SPARE}: remove: drain, delete the Node, then the server"]
    assert not second.plan.spares.need_update


KEPT = {
    "a closed window": ((), {"held": "no window is open"}, "no window is open"),
    "a node that is down": ((), {"hosts": {W1: dead(NEW)}}, f"{W1} is out of service"),
    "a leftover cordon": ((), {"hosts": {W1: host(NEW, cordoned=True)}}, f"{W1} is out of service"),
    "a rebuild that was cut off": ((), {"hosts": {W1: None}}, f"{W1} is out of service"),
    "its own hold": ((f"nodeOverrides: {{{SPARE}: {{hold: true}}}}",), {}, "its nodeOverrides entry has hold"),
}


@pytest.mark.parametrize(("edits", "given", "reason"), KEPT.values(), ids=KEPT)
def test_a_spare_is_kept_and_says_why(edits, given, reason):
    update = Update(*edits, **given | {"talos": NEW, "hosts": upgraded(CP, *WORKERS, SPARE) | given.get("hosts", {})})
    assert (update.plan.leaving, update.plan.problems, update.plan.spares.need_update) == ((), (), False)
    assert f"{SPARE}: remove this spare: waits, as {reason}" in update.waiting


@pytest.mark.parametrize("edit", ["{}", "rollout: {maxSurge: 0}"])
def test_a_roll_that_was_cut_off_goes_on_with_the_spare_that_it_has(edit):
    update = Update(edit, talos=NEW, hosts=upgraded(CP, W1, SPARE))
    assert (list(update.chosen), update.plan.nodes[SPARE].actions, update.waiting) == ([SPARE], (), [])


def test_a_held_node_does_not_keep_the_spare_for_ever():
    update = Update(f"nodeOverrides: {{{W3}: {{hold: true}}}}", talos=NEW, hosts=upgraded(CP, W1, W2, SPARE))
    assert update.plan.leaving == (SPARE,)


def test_a_spare_of_an_earlier_edit_gets_the_new_shape_first():
    update = Update(talos=NEW, hosts=upgraded(CP) | {SPARE: host()})
    assert update.plan.disruptive[0] == (SPARE,)


def test_a_spare_that_stays_does_not_hide_that_its_pool_is_emptied():
    hosts = dict.fromkeys([*WORKERS, SPARE], host())
    update = Update("workers: {general: {count: 0}}", f"nodeOverrides: {{{SPARE}: {{hold: true}}}}", hosts=hosts)
    label = {POOL_LABEL: "general"}
    live = replace(update.live, nodes={name: replace(each, labels=label) for name, each in update.live.nodes.items()})
    desired = [replace(each, labels={} if each.control_plane else label) for each in update.desired.nodes]
    found = losses.declared_by(replace(update.desired, nodes=desired), update.plan, live)
    assert (list(update.chosen), [each.name for each in found]) == ([SPARE], ["pool/general"])


def test_an_edit_that_is_undone_removes_the_spare_and_downgrades_nothing():
    update = Update(hosts=upgraded(SPARE))
    assert update.plan.leaving == (SPARE,)
    assert losses.declared_by(update.desired, update.plan, update.live) == []


@pytest.mark.parametrize("failed", [None, host(NEW, ready=False, recorded=False)], ids=["silent", "not Ready"])
def test_a_failed_spare_is_replaced_by_the_next_try_and_goes_with_the_edit(failed):
    given = {"hosts": {SPARE: failed}, "saved": [SPARE]}
    assert Update(talos=NEW, **given).plan.nodes[SPARE].starts_over
    for update in (Update(**given), Update("rollout: {maxSurge: 0}", talos=NEW, **given)):
        assert update.chosen == {}
        assert update.lines[-1].startswith(f"{SPARE}: remove")
    paused = Update(talos=NEW, held="rollout.paused is set", **given).plan
    assert (paused.problems, [node.name for node in paused.nodes.values() if node.actions]) == ((), [])


def test_a_failed_spare_keeps_its_server_if_that_has_something_to_lose():
    update = Update(talos=NEW, hosts={SPARE: host(NEW, ready=False, recorded=False)})
    given = replace(update.plan.spares, waiting={SPARE: "that would wipe a volume"})
    assert not surge.with_spares(update.plan, given, update.desired.nodes, update.live, None).nodes[SPARE].starts_over


def test_a_spare_that_became_ready_after_a_kill_keeps_its_server():
    plan = Update(talos=NEW, hosts={SPARE: host(NEW, recorded=False)}).plan.nodes[SPARE]
    assert (plan.joins, plan.starts_over) == (True, False)


def test_a_spare_is_there_for_the_versions_on_the_way():
    plan = Update(talos=NEW, hosts=dict.fromkeys([CP, *WORKERS], host("v1.10.9"))).plan
    assert (plan.first, plan.problems) == (((SPARE,),), ())
    assert plan.versions.reboots == {CP, *WORKERS}


def test_a_spare_that_could_not_run_todays_kubernetes_is_refused():
    update = Update(talos=NEW, hosts=dict.fromkeys([CP, *WORKERS], host("v1.10.9", "1.29.4")))
    (problem,) = update.plan.problems
    assert f"{SPARE} would join with Talos {NEW}" in problem.cause
    assert "without maxSurge" in problem.fix


def test_a_rotation_that_reboots_waits_for_its_spare_and_then_keeps_it():
    rotation = Rotation((KUBERNETES_CA,), restarts_pods=True)
    first, second = Update(rotation=rotation), Update(rotation=rotation, hosts={SPARE: host()})
    assert (first.lines, first.plan.rotation.proceeds) == ([f"{SPARE}: join the cluster as a spare"], False)
    assert (list(second.chosen), second.plan.rotation.proceeds) == ([SPARE], True)
    status = surge.after_update(first.plan, second.plan)
    assert (wording.left_over(status, second.live), status.spares.need_update) == ([], True)
    assert wording.out_of_reach(status, second.live, (), None) == []


def test_the_only_control_plane_is_rebuilt_once_a_spare_has_joined():
    plan = Update(REBUILD).plan
    assert (plan.disruptive, plan.problems) == (((CP_SPARE,), (CP,)), ())
    assert not plan.nodes[CP_SPARE].starts_over
    (problem,) = Update(REBUILD, "rollout: {maxSurge: 0}").plan.problems
    assert "controlPlane.rollout.maxSurge" in problem.fix


def test_the_spare_also_precedes_an_only_control_plane_that_is_not_ready():
    assert Update(REBUILD, hosts={CP: host(ready=False)}).plan.disruptive == ((CP_SPARE,), (CP,))


def test_that_is_refused_if_a_new_control_plane_may_have_to_reboot():
    (problem,) = Update(REBUILD, boots_other_image=True).plan.problems
    assert problem.fix == "Raise the count to 3 first"


def test_a_spare_that_is_the_only_member_is_kept_even_if_its_node_is_not_ready():
    update = Update(REBUILD, hosts={CP: None, CP_SPARE: host(ready=False)})
    assert (list(update.chosen), update.plan.leaving) == ([CP_SPARE], ())


def test_a_spare_control_plane_is_never_rebooted_and_leaves_without_consent():
    assert not Update(REBUILD, udev="2", hosts={CP_SPARE: host()}).plan.nodes[CP_SPARE].disrupts
    update = Update(hosts={CP_SPARE: host()})
    assert update.plan.leaving_control_planes == (CP_SPARE,)
    assert losses.declared_by(update.desired, update.plan, update.live) == []


def test_a_spare_that_a_restore_has_dropped_from_etcd_gives_way_to_a_new_one():
    update = Update(REBUILD, hosts={CP_SPARE: dead()}, outside_etcd=[CP_SPARE])
    assert (update.plan.leaving, update.plan.problems) == ((CP_SPARE,), ())
    assert update.plan.disruptive == (("prod-controlplane-spare2",), (CP,))


def test_three_control_planes_get_one_spare_and_none_beside_a_dead_member():
    three = "{controlPlane: {count: 3}, rollout: {maxSurge: 3}}"
    assert list(Update(three, REBUILD).chosen) == [CP_SPARE]
    assert Update(three, REBUILD, hosts={"prod-controlplane-3": dead()}).chosen == {}


def test_a_ready_spare_is_waited_for_until_its_startup_taints_are_lifted():
    def node(*keys):
        return KubeNode("any", taints=tuple({"key": key, "effect": "NoSchedule"} for key in keys))

    cloud, cni = "node.cloudprovider.kubernetes.io/uninitialized", "node.cilium.io/agent-not-ready"
    assert surge.startup_taints(node(cloud, cni, "gpu"), [node()]) == [cni, cloud]
    assert surge.startup_taints(node(cloud), [node(cloud)]) == []


MACHINE = "{address: 192.0.2.12, installDisk: /dev/sda}"
REFUSED = {
    "machines": (
        f"workers: {{rack: {{rollout: {{maxSurge: 1}}, machines: {{a: {MACHINE}}}}}}}",
        "workers.rack.rollout.maxSurge: Talostack cannot create a spare for `machines`",
    ),
    "a machine with its name": (f"workers: {{rack: {{machines: {{{SPARE}: {MACHINE}}}}}}}", "name of a spare node"),
    "a name that leaves no room": (
        f"workers: {{{'p' * 15}: {{flavor: large}}}}\nname: {'c' * 42}",
        "-spare1 is longer",
    ),
    "no pod range for it": ("kubernetes: {podCidrs: [10.244.0.0/22]}", "for each of 6 nodes"),
    "its label": ("labels: {talostack.io/spare: 'true'}", "Talostack sets this label"),
}


@pytest.mark.parametrize(("edit", "said"), REFUSED.values(), ids=REFUSED)
def test_bad_input_is_refused(edit, said):
    assert [each for each in problems(POOL, edit) if said in each], problems(POOL, edit)


def test_only_a_counted_pool_has_spares():
    spec = declare(POOL, f"workers: {{rack: {{machines: {{prod-rack-spare1: {MACHINE}}}}}}}").spec
    others = ["prod-rack-spare1", "prod-rack-spare2", "prod-general-spare-1", "prod-general-spare01", "x-spare1"]
    assert list(spares.named(spec, [SPARE, *others])) == [SPARE]
    assert {node.pool_name for node in spares.at_most(spec)} == {"controlplane", "general"}
