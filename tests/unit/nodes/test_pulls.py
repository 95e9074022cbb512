"""Nodes whose kubelet or etcd lacks its image."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from talostack.backup.steps import restore
from talostack.clients.talos.api import Status
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import bootstrap, health, kubelets, tasks, waiting
from talostack.nodes.tasks import Target
from talostack.plan import services
from talostack.plan.observed import KubeNode, Machine
from talostack.plan.services import Service

RUNNING, PREPARING = Service("Running", "Health check successful"), Service("Preparing", "Running pre state")
FAILED = Service("Failed", "Failed to run pre stage: no such host")
OLD, NEW = "1.33.4", "1.34.3"
PINNED = f"own.example/kubelet:v{NEW}@sha256:{'a' * 64}"
MIRROR = {"registries": {"mirrors": {"ghcr.io": {"endpoints": ["https://mirror.example"]}}}}
PROXY = {"env": {"https_proxy": "http://proxy.example"}}


def config(image=f"kubelet:v{OLD}", **settings):
    return MachineConfig([{"machine": {"kubelet": {"image": image}, **settings}, "cluster": {}}])


@dataclass
class Node:
    config: MachineConfig = field(default_factory=config)
    kubelet: Service = RUNNING
    etcd: Service = RUNNING
    reports: str = OLD
    can_pull: bool = True
    can_start: bool = True
    boots: int = 0


class Cluster:
    """Stands for a session and its clients. A node's name is its address."""

    deadlines, limits = SimpleNamespace(node=1), SimpleNamespace(has_cni=True)

    def __init__(self, **nodes):
        self.talos = self.kubernetes = self
        self.nodes, self.done, self.log = nodes, [], print
        self.targets = [Target(name, name, name.startswith("cp")) for name in nodes]

    def until(self, what, attempt):
        return waiting.until(print, what, 0.2, attempt)

    retry = until

    def require_lease(self, *_):
        pass

    edit_node = require_lease

    def status(self, name):
        missed = [f"{each} not running" for each in ("kubelet", "etcd") if not self.service(name, each).runs]
        return Status("running", {"services": ", ".join(missed)} if missed else {})

    def service(self, name, service):
        return getattr(self.nodes[name], service)

    def machine(self, name):
        return Machine("v1.12.6", None, self.nodes[name].config)

    def machines(self, names):
        return {name: self.machine(name) for name in names if name in self.nodes}

    def node(self, name):
        return KubeNode(name, kubelet=self.nodes[name].reports)

    def boot_id(self, name):
        return self.nodes[name].boots

    def healthy_voters(self, names):
        return {name: False for name in names if self.nodes[name].etcd.runs}

    def pull(self, name, image, _, namespace):
        if not self.nodes[name].can_pull:
            raise TalosError("no answer within 900 s")
        self.done.append((name, f"{namespace} {image}"))

    def apply(self, name, new, mode):
        self.done.append((name, mode))
        node = self.nodes[name]
        before, node.config = node.config, new
        if before.images.get("kubelet") != new.images.get("kubelet"):
            self._start(node)

    def restart_kubelet(self, name):
        self.done.append((name, "restart"))
        self._start(self.nodes[name])

    def reboot(self, name):
        self.done.append((name, "reboot"))
        self.nodes[name].boots += 1

    def _start(self, node):
        node.kubelet = RUNNING if node.can_start else FAILED
        node.reports = node.config.kubelet_version if node.can_start else node.reports

    def story(self, name):
        return [what for node, what in self.done if node == name]


def test_each_node_that_answers_pulls_its_own_kubelet():
    images = {"fat": f"kubelet:v{OLD}-fat", "own": f"own.example:5000/k:v{OLD}", "pinned": f"k:v{OLD}@sha256:0"}
    cluster = Cluster(**{name: Node(config(image)) for name, image in images.items()})
    kubelets.pull_everywhere(
        cluster, [*cluster.targets, Target("away", "away", False)], NEW, {"pinned": {"kubelet": PINNED}}
    )
    assert dict(cluster.done) == {
        "fat": f"system kubelet:v{NEW}-fat",
        "own": f"system own.example:5000/k:v{NEW}",
        "pinned": f"system {PINNED}",
    }


def test_a_kubelet_does_not_stop_before_the_next_ones_image_is_there():
    cluster = Cluster(w=Node(can_pull=False))
    with pytest.raises(TalostackError, match=f"w cannot pull kubelet:v{NEW}"):
        kubelets.move(cluster, cluster.targets[0], NEW, {})
    assert cluster.done == []


def test_a_kubelet_that_does_not_report_gets_its_old_config_back():
    cluster = Cluster(w=Node(can_start=False))
    with pytest.raises(TalostackError, match=r"(?s)no such host.*w has its previous config again"):
        kubelets.move(cluster, cluster.targets[0], NEW, {})
    assert cluster.nodes["w"].config == config()


@pytest.mark.parametrize(("state", "restarts"), [(FAILED, True), (PREPARING, True), (RUNNING, False)])
def test_a_rerun_restarts_a_kubelet_that_still_lacks_its_image(state, restarts):
    cluster = Cluster(w=Node(config(f"kubelet:v{NEW}"), state, reports=OLD if restarts else NEW))
    kubelets.move(cluster, cluster.targets[0], NEW, {})
    assert cluster.story("w") == [f"system kubelet:v{NEW}", *["restart"] * restarts]


def test_the_wait_for_a_node_restarts_its_failed_kubelet_once_and_shows_why_it_failed():
    cluster = Cluster(w=Node(kubelet=FAILED), hopeless=Node(kubelet=FAILED, can_start=False))
    health.wait_until_serving(cluster, cluster.targets[0])
    with pytest.raises(TalostackError, match=r"(?s)no such host.*talos\.registries"):
        health.wait_until_serving(cluster, cluster.targets[1])
    assert cluster.done == [("w", "restart"), ("hopeless", "restart")]


def test_the_wait_for_a_node_whose_etcd_has_failed_names_the_reboot():
    cluster = Cluster(cp=Node(etcd=FAILED))
    with pytest.raises(TalostackError, match=r"(?s)no such host.*talosctl reboot"):
        health.wait_until_serving(cluster, cluster.targets[0])
    assert cluster.done == []


def test_the_address_is_expected_only_once_one_control_plane_runs_both_services():
    cluster = Cluster(cp1=Node(kubelet=PREPARING), cp2=Node(etcd=PREPARING))
    with pytest.raises(TalostackError, match="the kubelet service of cp1 does not run"):
        bootstrap._wait_for_services(cluster, cluster.targets)
    cluster.nodes["cp2"].etcd = RUNNING
    bootstrap._wait_for_services(cluster, cluster.targets)


def send(cluster, monkeypatch, settings, *, founds):
    monkeypatch.setattr(bootstrap, "is_blank", lambda _, name: not cluster.nodes[name].etcd.runs)
    configs = dict.fromkeys(cluster.targets, config(**settings).dump())
    bootstrap.send_early_configs(cluster, configs, cluster.targets[0] if founds else None)


@pytest.mark.parametrize(
    ("state", "settings", "founder", "other"),
    [
        (PREPARING, {}, [], []),
        (PREPARING, {"sysctls": {"a": "1"}}, ["no-reboot"], ["no-reboot"]),
        (PREPARING, MIRROR, ["no-reboot", "restart"], ["staged", "reboot"]),
        (PREPARING, PROXY, ["staged", "reboot"], ["staged", "reboot"]),
        (FAILED, {}, [], ["staged", "reboot"]),
    ],
)
def test_every_new_control_plane_gets_its_config_and_reboots_only_if_it_must(
    monkeypatch, state, settings, founder, other
):
    cluster = Cluster(cp1=Node(kubelet=state, etcd=state), cp2=Node(kubelet=state, etcd=state))
    send(cluster, monkeypatch, settings, founds=True)
    assert (cluster.story("cp1"), cluster.story("cp2")) == (founder, other)


def test_a_member_reboots_for_its_config_only_while_all_others_vote(monkeypatch):
    cluster = Cluster(cp1=Node(), cp2=Node(), cp3=Node(etcd=FAILED))
    with pytest.raises(TalostackError, match="a safe moment to reboot cp1"):
        send(cluster, monkeypatch, PROXY, founds=False)
    assert cluster.done == [("cp3", "staged"), ("cp3", "reboot")]


def test_the_next_member_reboots_only_once_the_last_ones_kubelet_runs(monkeypatch):
    cluster = Cluster(cp1=Node(kubelet=PREPARING), cp2=Node(), cp3=Node())
    with pytest.raises(TalostackError, match="the kubelet service of cp1 does not run"):
        send(cluster, monkeypatch, PROXY, founds=False)
    assert cluster.done == [("cp1", "staged"), ("cp1", "reboot")]


@pytest.mark.parametrize(("etcd", "is_blank", "reboots"), [(FAILED, True, 1), (FAILED, False, 0), (PREPARING, True, 0)])
def test_a_restore_reboots_a_control_plane_only_if_its_etcd_failed_without_data(monkeypatch, etcd, is_blank, reboots):
    monkeypatch.setattr(restore.snapshots, "is_blank", lambda *_: is_blank)
    cluster = Cluster(cp=Node(etcd=etcd))
    restore.Restore._revive_etcd(SimpleNamespace(session=cluster), cluster.targets[0])
    assert cluster.nodes["cp"].boots == reboots


@pytest.mark.parametrize(
    ("unmet", "reached"),
    [
        ({}, True),
        ({"nodeReady": 'node "a" is not ready'}, True),
        ({"nodeReady": 'node "a" status is not available yet'}, False),
        ({"services": "etcd not running, kubelet not running"}, False),
    ],
)
def test_a_node_tells_whether_an_api_server_has_answered(unmet, reached):
    assert services.has_reached_the_api(unmet) == reached


def test_the_state_keeps_no_control_planes_config():
    stored = tasks.with_ticket(tasks.saved_part(tasks.BootstrapTask(None, [], "the first", ["the second"])), "ticket")
    assert stored == '{"access":null,"format":1,"ticket":"ticket"}'
