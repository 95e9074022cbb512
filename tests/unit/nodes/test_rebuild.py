"""The step before a dead node's server is replaced checks everything again."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.errors import TalostackError
from talostack.nodes import consent, rebuild
from talostack.nodes.session import Session
from talostack.nodes.tasks import Access, Target
from talostack.plan import repairs
from talostack.plan.observed import KubeNode, Member
from talostack.plan.stored import BRAKE, REPAIRS
from unit.sessions import session_settings

NAMES = ("cp1", "cp2", "cp3")
CONDEMNED = repairs.RepairRecord("server", repairs.TO_REBUILD)


class Cluster:
    """Its first control plane is fenced."""

    def __init__(self):
        self.members, self.healthy, self.answering = [Member(name, name, name) for name in NAMES], {"cp2", "cp3"}, set()
        self.dead, self.annotations = KubeNode("cp1", ready=None), {REPAIRS: repairs.encode({"cp1": CONDEMNED})}
        self.events, self.patches = [], []
        settings = session_settings(0.01, control_planes=list(NAMES))
        self.session = session = Session(Access("prod", None, settings), lambda _: None)
        session.require_lease = lambda: None
        session.talos = SimpleNamespace(
            machines=self.answering.intersection,
            members=lambda _: tuple(self.members),
            healthy_voters=self.healthy.intersection,
            remove_member=lambda _, member: self.members.remove(member),
        )
        session.kubernetes = SimpleNamespace(
            node=lambda _: self.dead,
            nodes=lambda: {"cp1": self.dead},
            cluster_annotations=lambda: self.annotations,
            annotate_cluster=self.annotations.__setitem__,
            edit_cluster_annotation=lambda key, edit: self.annotations.update({key: edit(self.annotations)}),
            create_event=lambda event: self.events.append(event["message"]),
            patch_node=lambda _, patch, annotations: self.patches.append(patch),
        )

    def start(self, *, is_gone=False, backs_off=True):
        node = rebuild.DeadNode(Target("cp1", "cp1", True), "server", "it hangs", is_gone, not is_gone)
        rebuild.start(self.session, rebuild.StartTask(self.session.access, [node], backs_off))


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    cluster.lacks_consent = False

    def require(*_, **__):
        if cluster.lacks_consent:
            raise TalostackError("The run needs your consent")

    monkeypatch.setattr(consent, "require", require)
    return cluster


def test_the_dead_member_leaves_and_the_attempt_is_counted_and_announced(cluster):
    cluster.start()
    assert [each.name for each in cluster.members] == ["cp2", "cp3"]
    assert repairs.decode(cluster.annotations)["cp1"].rebuilds == 1
    assert cluster.events == ["cp1 gets a new server, as it hangs."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: setattr(c, "dead", replace(c.dead, ready=True)), "may still be running"),
        (lambda c: c.answering.add("cp1"), "answers again"),
        (lambda c: c.annotations.update({BRAKE: ""}), "the brake is on"),
        (lambda c: c.annotations.pop(REPAIRS), "called off"),
        (lambda c: setattr(c, "lacks_consent", True), "your consent"),
        (lambda c: c.healthy.add("cp1"), "its etcd member is healthy"),
        (lambda c: c.healthy.remove("cp2"), "etcd has no quorum"),
    ],
)
def test_what_has_changed_since_the_plan_stops_it(cluster, change, message):
    change(cluster)
    with pytest.raises(TalostackError, match=message):
        cluster.start()
    assert len(cluster.members) == 3


@pytest.mark.parametrize("backs_off", [True, False])
def test_a_deleted_server_needs_no_record_and_no_consent(cluster, backs_off):
    cluster.lacks_consent = cluster.annotations.pop(REPAIRS)
    cluster.start(is_gone=True, backs_off=backs_off)
    assert (len(cluster.members), "cp1" in repairs.decode(cluster.annotations)) == (2, backs_off)


def test_a_restore_calls_off_the_repairs_that_its_backup_had(cluster):
    cluster.dead = replace(cluster.dead, taints=(repairs.OUT_OF_SERVICE,))
    rebuild.forget_repairs(cluster.session)
    assert (repairs.decode(cluster.annotations), cluster.patches) == ({}, [{"spec": {"taints": []}}])


def test_only_the_repairs_own_taint_is_removed(cluster):
    theirs = repairs.OUT_OF_SERVICE | {"value": "nodeshutdown", "effect": "NoSchedule"}
    for taints in ((theirs,), (repairs.OUT_OF_SERVICE | {"timeAdded": "noon"}, theirs)):
        cluster.dead = replace(cluster.dead, taints=taints)
        rebuild.return_to_service(cluster.session, "cp1")
    assert cluster.patches == [{"spec": {"taints": [theirs]}}]
