"""The order of a rotation of the Kubernetes CA, on a cluster that gives pods the issuer alone, as Talos does."""

import base64
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from talostack.certificates.steps import rotate
from talostack.clients.kubernetes import KubernetesError, Owner, Pod
from talostack.errors import TalostackError
from talostack.machineconfig import credentials
from talostack.machineconfig.trust import Trust
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode
from talostack.plan.rotation import CaHistory
from talostack.plan.stored import BRAKE, RESTARTED_FOR, ROTATING
from talostack.spec.bundle import KUBERNETES, TALOS
from unit.sessions import session_settings

OLD, NEW = (credentials.new_ca(KUBERNETES, datetime.now(UTC)) for _ in range(2))
NETWORK = ["cni-head", "cni-w1", "dns"]


def pod(name, node, kind="DaemonSet", host_network=True):
    owner = Owner("apps", kind, name.partition("-")[0])
    return Pod("kube-system", name, name, owner.name, True, False, (), node, owner, True, host_network)


class Cluster:
    def __init__(self):
        self.all = {name: KubeNode(name, name, name == "head", talos="v1.12.6") for name in ("head", "w1")}
        self.trust, self.notes, self.restarts = dict.fromkeys(self.all, Trust(OLD)), {}, []
        self.pods = [pod("cni-head", "head"), pod("cni-w1", "w1"), pod("logs", "w1", host_network=False)]
        self.pods.append(pod("dns", "w1", "ReplicaSet", host_network=False))
        self.successors_start, self.budget_allows, self.brakes = True, True, lambda: False

    def nodes(self):
        return dict(self.all)

    def node(self, name):
        return self.all[name]

    def patch_node(self, node, _, annotations):
        self.all[node.name] = replace(node, restarted_for=annotations[RESTARTED_FOR])

    def cluster_annotations(self):
        return {BRAKE: "by the test"} if self.brakes() else {}

    def annotate_cluster(self, key, value):
        self.notes[key] = value

    def published_authorities(self, *_):
        return base64.b64decode(self.trust["head"].issuer.crt).decode()

    def edit_system_config(self, _, entry, edit):
        self.notes[entry] = edit(base64.b64decode(OLD.crt).decode() + base64.b64decode(NEW.crt).decode())

    def pods_on(self, *nodes):
        return [each for each in self.pods if each.node in nodes]

    def dns_pods(self):
        return [each for each in self.pods if each.name == "dns"]

    def restart(self, name):
        assert self.trust["head"].issuer == NEW
        self.restarts.append(name)

    def delete_pod(self, old):
        self.restart(old.name)
        self.pods[self.pods.index(old)] = replace(old, uid=f"{old.uid}+", ready=self.successors_start)

    def evict(self, old):
        if not self.budget_allows:
            raise KubernetesError(429, "its budget forbids it")
        self.delete_pod(old)


@pytest.fixture
def cluster(monkeypatch):
    def advance(_, target, stage):
        cluster.trust[target.name] = stage(cluster.trust[target.name])

    def read_machine(_, target):
        return SimpleNamespace(config=SimpleNamespace(trust=lambda _: cluster.trust[target.name]))

    monkeypatch.setattr(Session, "kubernetes", cluster := Cluster())
    monkeypatch.setattr(rotate, "_advance_kubernetes", advance)
    monkeypatch.setattr(rotate, "read_machine", read_machine)
    monkeypatch.setattr(rotate.restart, "read_machine", read_machine)
    monkeypatch.setattr(rotate.restart, "restart_drained", lambda _, target, *__: cluster.restart(target.name))
    monkeypatch.setattr(rotate.health, "wait_until_reachable", lambda *_: None)
    for name in ("cordon_and_drain", "uncordon"):
        monkeypatch.setattr(rotate.maintenance, name, lambda *_: None)
    return cluster


def run():
    access = tasks.Access("prod", OLD, session_settings(0.1))
    histories = [CaHistory(KUBERNETES, 1, [OLD, NEW])]
    task = tasks.RotateTask(access, tasks.Pacing([], []), {TALOS: 1, KUBERNETES: 1}, histories)
    return rotate.rotate(Session(access, print), task, None)


def test_the_networks_pods_restart_after_the_switch_and_before_any_node(cluster):
    run()
    assert cluster.restarts == [*NETWORK, "head", "w1"]
    assert (set(cluster.trust.values()), cluster.notes[ROTATING]) == ({Trust(NEW)}, None)
    assert cluster.notes["client-ca-file"] == base64.b64decode(NEW.crt).decode()


def test_the_brake_keeps_the_switch_from_beginning(cluster):
    cluster.brakes = lambda: True
    assert (run().generations[KUBERNETES], cluster.trust["head"].issuer, cluster.restarts) == (1, OLD, [])


def test_a_run_that_is_held_after_the_switch_notes_it_and_the_next_restarts_only_the_rest(cluster):
    cluster.brakes = lambda: "head" in cluster.restarts
    assert (run().generations[KUBERNETES], cluster.notes[ROTATING]) == (2, KUBERNETES)
    cluster.brakes = lambda: False
    run()
    assert cluster.restarts == [*NETWORK, "head", "w1"]


def test_a_cni_that_does_not_come_back_stops_at_the_first_node(cluster):
    cluster.successors_start = False
    with pytest.raises(TalostackError, match="kube-system/cni has no Ready pod"):
        run()
    assert cluster.restarts == ["cni-head"]


def test_neither_a_pod_that_was_broken_nor_a_budget_for_dns_holds_it_up(cluster):
    cluster.pods = [replace(each, ready=each.name == "dns") for each in cluster.pods]
    cluster.successors_start = cluster.budget_allows = False
    run()
    assert cluster.restarts == ["cni-head", "cni-w1", "head", "w1"]
