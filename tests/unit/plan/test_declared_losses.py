"""What needs a consent by name, and what counts as one."""

from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, LABELS, SHAPE, Host, dead, host, look, wanted
from talostack.plan import losses, wording
from talostack.plan.planner import DesiredCluster, decide
from talostack.sources.openstack.rules import volumes
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.spec.nodes import declared_nodes
from talostack.spec.sources.openstack import DISPOSABLE_VOLUME
from unit.declarations import declare, problems

OLDER = "v1.11.5"


def labels(name):
    return LABELS | {"talostack.io/pool": name.rstrip("0123456789")}


def cluster(*names, **others):
    return {name: replace(each, labels=labels(name)) for name, each in (dict.fromkeys(names, Host()) | others).items()}


def goal(*names, kubernetes=KUBERNETES, **change):
    return DesiredCluster([wanted(name, labels=labels(name), **change) for name in names], kubernetes)


def found(hosts, to, held=None):
    return losses.declared_by(to, decide(to, look(hosts), held), look(hosts))


def names(*arguments):
    return [each.name for each in found(*arguments)]


@pytest.mark.parametrize(
    ("kept", "lost"),
    [
        ("cp1 cp2 cp3 web1 db1", []),
        ("cp1 cp2 cp3 web3 db1", []),
        ("cp1 cp2 cp3 db1", ["pool/web"]),
        ("cp1 cp2 cp3 renamed1", ["pool/db", "pool/web"]),
        ("cp1 cp2 cp4 web1 db1", ["controlPlane/cp3"]),
        ("cp1 web1 db1", ["controlPlane/cp3", "controlPlane/cp2"]),
    ],
)
def test_a_pools_last_nodes_and_each_control_plane_are_named(kept, lost):
    assert names(cluster("cp1", "cp2", "web1", "web2", cp3=dead(), db1=dead()), goal(*kept.split())) == lost


def test_a_rebuild_or_an_upgrade_needs_none():
    change = {"machine_spec": replace(SHAPE, generation="1"), "talos": "v1.12.6", "kubernetes": "1.34.1"}
    assert names(cluster("cp1", "cp2", "cp3"), goal("cp1", "cp2", "cp3", **change)) == []


@pytest.mark.parametrize(
    ("worker", "change", "counts"),
    [
        (Host(), {}, True),
        (Host(recorded=False), {}, True),
        (Host(), {"machine_spec": replace(SHAPE, generation="1")}, True),
        (dead(), {"machine_spec": replace(SHAPE, generation="1")}, True),
        (dead(), {}, False),
        (Host(), {"hold": True}, False),
        (host("v1.11.5-beta.1"), {}, False),
        (host("v1.11.10"), {}, True),
    ],
)
def test_a_talos_downgrade_counts_by_whatever_way_a_node_gets_it(worker, change, counts):
    to = DesiredCluster([*goal("cp1").nodes, *goal("web1", talos=OLDER, **change).nodes], KUBERNETES)
    assert names(cluster("cp1", web1=worker), to) == [f"downgrade/talos/{OLDER}"] * counts


@pytest.mark.parametrize("ahead", [{"api": "1.33.5"}, {"kubelet": "1.33.5"}, vars(host(kubernetes="1.33.5"))])
def test_taking_back_any_part_of_a_kubernetes_upgrade_is_a_downgrade(ahead):
    assert names(cluster("web1", cp1=Host(**ahead)), goal("cp1", "web1")) == [f"downgrade/kubernetes/{KUBERNETES}"]


def test_the_plan_calls_a_downgrade_one_also_while_it_waits():
    to, live = goal("cp1", talos=OLDER, kubernetes="1.33.3"), look(cluster("cp1"))
    for lines in (wording.plan_lines(decide(to, live), live), wording.waiting(decide(to, live, "x"), live, "1.33.3")):
        words = "\n".join(lines)
        assert f"downgrade Talos v1.11.6 -> {OLDER}" in words
        assert "Downgrade to Kubernetes 1.33.3" in words
        assert "upgrade" not in words


def test_an_entry_is_in_use_while_its_downgrade_waits_and_not_once_its_loss_is_over():
    hosts, to = cluster("cp1", "web1"), goal("cp1", "web1", talos=OLDER)
    spent = ["pool/web", "controlPlane/cp2", "downgrade/talos/v1.11.4", "downgrade/kubernetes/1.33.3"]
    assert found(hosts, to, "a hold") == []
    assert losses.unused_consents(["pod/ci/*", "*", f"downgrade/talos/{OLDER}", *spent], to, look(hosts), []) == spent


@pytest.mark.parametrize(
    ("workers", "lost"),
    [
        ("{general: {flavor: large, dataVolumes: {db: {sizeGb: 1}}}}", False),
        ("{general: {flavor: large, dataVolumes: {renamed: {sizeGb: 1}}}}", True),
        ("{general: {flavor: large, count: 0, dataVolumes: {db: {sizeGb: 1}}}}", True),
        ("{}", True),
    ],
)
def test_a_volume_that_is_not_retained_is_named_once_it_is_not_declared(workers, lost):
    saved = [
        SavedVolume("prod-general-1-volume-db", "1", "prod-general-1-db", 1, DISPOSABLE_VOLUME),
        SavedVolume("prod-general-1-volume-kept", "2", "prod-general-1-kept", 1),
    ]
    gone = volumes.losses(declared_nodes(declare(f"workers: {workers}").spec), saved)
    assert [(each.node, each.name) for each in gone] == [("prod-general-1", "dataVolume/prod-general-1-db")] * lost


def test_only_the_whole_name_is_consent_and_the_refusals_words_are_valid_input():
    every = found(cluster("cp1", "cp2", "cp3", "web1"), goal("cp1", talos=OLDER, kubernetes="1.33.3"))
    assert len(every) == 5
    assert not any(each.under(["*", "pool/*", "downgrade/*", "pool/web2"]).allowed for each in every)
    words = losses.declared_refusal(every).partition("under rollout: ")[2].partition("\n")[0]
    assert problems(f"rollout: {{{words}}}") == []
    assert all(each.under(declare(f"rollout: {{{words}}}").spec.rollout.allow_loss).allowed for each in every)


@pytest.mark.parametrize("entry", ["pool/*", "controlPlane/prod-*", "dataVolume/*", "downgrade/talos", "downgrade/*"])
def test_an_entry_that_names_nothing_is_refused(entry):
    assert "without a *" in problems({"rollout": {"allowLoss": [entry]}})[0]
