"""A config that breaks a service is taken back, although for a moment Talos and Kubernetes say that all is well."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change
from talostack.nodes import configure, converge, health, issuers, new_address, waiting
from talostack.nodes.tasks import Target
from talostack.plan.node_work import ConfigWork
from talostack.plan.observed import KubeNode
from talostack.plan.services import Container, StaticPods

OLD, NEW = MachineConfig([{"machine": {}}]), MachineConfig([{"machine": {"changed": "yes"}}])
BEFORE = StaticPods({"kube-apiserver": "2"}, "1", "1111", ("1",))
OFFERED = StaticPods({"kube-apiserver": "2"}, "2", "2111", ("2",))
NEW_POD = {"config": "2", "secrets": "2", "config-file": "2111"}


class Node:
    """It stands for the session, both APIs and the clock."""

    def __init__(self, kubelet_healthy, api_server):
        self.now, self.sent, self.talos, self.kubernetes = 0.0, [], self, self
        self.is_healthy = lambda *_: kubelet_healthy(self.now)
        self.ready_pod_versions = lambda *_: api_server(self.now) or {}
        self.heartbeat = lambda _: self.now // 10
        self.deadlines, self.offered = SimpleNamespace(safe=10, reach=40), lambda _: OFFERED

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def require_lease(self):
        pass

    def log(self, words):
        pass

    def until(self, what, attempt, seconds=120):
        return waiting.until(self.log, what, seconds, attempt)

    retry = until

    def apply(self, address, config, mode):
        self.sent.append(config)

    def static_pods(self, address):
        return self.offered(self.now) if self.sent else BEFORE


def always(_):
    return NEW_POD


CASES = {
    "a kubelet that turns healthy": ("machine.kubelet.extraArgs.a", lambda now: now > 4, always, None),
    "a kubelet that never does": ("machine.kubelet.extraArgs.a", lambda _: False, always, "it is not healthy"),
    "an API server that stays up": ("cluster.apiServer.extraArgs.a", always, lambda now: now > 20 and NEW_POD, None),
    "one that lives 3 s in every 10": (
        "cluster.apiServer.extraArgs.a",
        always,
        lambda now: now % 10 < 3 and NEW_POD,
        "control plane",
    ),
    "one whose old pod lives on with the old files": (
        "cluster.apiServer.admissionControl[1].name",
        always,
        lambda now: now < 20 and NEW_POD | {"config-file": "1111"},
        "control plane",
    ),
    "one whose old pod lives on with the old secrets": (
        "cluster.apiServer.certSANs[0]",
        always,
        lambda now: now < 20 and NEW_POD | {"secrets": "1"},
        "control plane",
    ),
}


@pytest.mark.parametrize(("path", "kubelet", "api_server", "cause"), CASES.values(), ids=CASES)
def test_a_config_stays_only_with(monkeypatch, path, kubelet, api_server, cause):
    apply(monkeypatch, Node(kubelet, api_server), path, cause)


@pytest.mark.parametrize("path", ["machine.features.kubePrism.port", "machine.kubelet.extraArgs.a"])
def test_a_config_that_locks_a_healthy_kubelet_out_is_taken_back(monkeypatch, path):
    node = Node(always, always)
    node.heartbeat = lambda _: min(node.now, 1)
    apply(monkeypatch, node, path, "has not renewed its lease")


@pytest.mark.parametrize("serves_after", [8, None])
def test_a_config_stays_only_once_containerd_serves_the_kubelet_again(monkeypatch, serves_after):
    def check_cri(_):
        if serves_after is None or node.now < serves_after:
            raise TalosError("unknown service runtime.v1.RuntimeService")

    node = Node(always, always)
    node.check_cri = check_cri
    cause = None if serves_after else "does not serve the kubelet"
    apply(monkeypatch, node, "CRICustomizationConfig/a.content", cause, restarts_containerd=True)
    assert node.now >= 8


def test_a_label_waits_for_no_heartbeat(monkeypatch):
    apply(monkeypatch, node := Node(always, always), "machine.nodeLabels.a", None)
    assert node.now == 0


@pytest.mark.parametrize("cuts_off", [False, True])
def test_a_change_to_the_network_is_applied_only_if_every_way_in_survives_its_trial(monkeypatch, cuts_off):
    node, tried = Node(always, always), []

    def through(way):
        def config(_):
            is_on_trial = tried and node.now < tried[0]
            if way == "never open" or (is_on_trial and cuts_off and way == "its own"):
                raise TalosError("no answer")
            return NEW if is_on_trial else OLD

        return SimpleNamespace(config=config, status=config)

    node.through, node.endpoints = through, SimpleNamespace(talos=["another's", "its own", "never open"])
    node.try_config = lambda _, config, seconds: tried.append(node.now + seconds)
    monkeypatch.setattr(configure, "time", node)
    if cuts_off:
        with pytest.raises(TalostackError, match=r"(?s)not answer through its own.*previous config again"):
            apply(monkeypatch, node, "NetworkRuleConfig/a.ingress[0].subnet", None)
        assert (node.sent, node.now >= tried[0]) == ([], True)
    else:
        apply(monkeypatch, node, "NetworkRuleConfig/a.ingress[0].subnet", None)
    assert len(tried) == 1


def test_a_new_address_goes_to_the_next_api_server_only_once_the_last_has_restarted(monkeypatch):
    node, given = Node(always, always), {}

    def static_pods(address):
        since = node.now - given.get(address, node.now)
        return replace(BEFORE, api_server=Container("old" if since < 15 else "new", ready=not 15 <= since < 25))

    node.static_pods, node.apply = static_pods, lambda address, *_: given.setdefault(address, node.now)
    node.machines, node.check_ready = list, lambda: None
    node.status = lambda _: SimpleNamespace(unmet={})
    node.machine = lambda _: SimpleNamespace(config=MachineConfig([{"machine": {}, "cluster": {"apiServer": {}}}]))
    monkeypatch.setattr(waiting, "time", node)
    new_address.add_to_kubernetes(node, {"cp1": "first", "cp2": "second"}, "203.0.113.9")
    assert given["second"] - given["first"] >= 25


def test_settings_that_talos_cannot_write_are_taken_back_although_the_old_pod_matches(monkeypatch):
    node = Node(always, lambda _: NEW_POD | {"config-file": "1111"})
    node.offered = lambda _: replace(OFFERED, files="1111")
    apply(monkeypatch, node, "cluster.apiServer.auditPolicy.rules[0].verb[0]", "Talos has not written")


def test_an_api_server_that_keeps_exiting_is_given_up_early(monkeypatch):
    node = Node(always, lambda _: None)
    node.offered = lambda now: replace(OFFERED, api_server=Container("a", ready=False, restarts=int(now / 10)))
    apply(monkeypatch, node, "cluster.apiServer.extraArgs.a", "after (69|7.) s.*keeps exiting")


@pytest.mark.parametrize(
    ("flag", "ready", "undone"),
    [("new", False, True), ("new", True, False), ("old", False, False)],
    ids=["down with new settings", "up", "down with its old settings"],
)
def test_after_a_failed_reboot_only_the_settings_of_an_api_server_that_is_down_go_back(flag, ready, undone):
    def config(rule, flag):
        return MachineConfig(
            [{"machine": {"udev": {"rules": [rule]}}, "cluster": {"apiServer": {"extraArgs": {"a": flag}}}}]
        )

    node, target = Node(always, always), Target("cp1", "10.0.0.1", True)
    node.config = lambda _: config("new", flag)
    node.static_pods = lambda _: replace(OFFERED, api_server=Container("a", ready))
    guard = configure.api_server_reverted_on_failure(node, target, config("old", "old"))
    with pytest.raises(TalostackError, match="Gave up") as failure, guard:
        raise TalostackError("Gave up")
    assert node.sent == [config("new", "old")] * undone
    assert ("previous settings again" in str(failure.value)) == undone


@pytest.mark.parametrize(("issuer", "cause"), [(None, None), ("https://a.example", "no keys")], ids=["patch", "input"])
def test_only_the_issuer_of_the_input_has_to_work(monkeypatch, issuer, cause):
    def fail(*_):
        raise issuers.UnusableIssuer("no keys")

    monkeypatch.setattr(issuers, "require_usable", fail)
    more = {"oidc_issuer": issuer} if issuer else {}
    apply(monkeypatch, Node(always, always), "cluster.apiServer.extraArgs.oidc-issuer-url", cause, **more)


def test_after_a_reboot_an_unusable_issuer_leaves_the_documents_although_the_api_server_is_up():
    def config(rule, *jwt):
        authentication = {"kind": "KubeAuthenticationConfig", "configuration": {"jwt": list(jwt)}}
        return MachineConfig(
            [{"machine": {"udev": {"rules": [rule]}}}, {"kind": "KubeAPIServerConfig"}, authentication]
        )

    node, target = Node(always, always), Target("cp1", "10.0.0.1", True)
    node.config = lambda _: config("new", {"issuer": {"url": "https://a.example"}})
    node.static_pods = lambda _: replace(OFFERED, api_server=Container("a", ready=True))
    guard = configure.api_server_reverted_on_failure(node, target, config("old"))
    with pytest.raises(TalostackError, match="previous settings again"), guard:
        raise issuers.UnusableIssuer("no keys")
    assert node.sent == [config("new")]


@pytest.mark.parametrize(
    ("has_cni", "other_is_ready", "guarded"), [(False, False, True), (False, True, False), (True, False, False)]
)
def test_a_node_that_only_lacks_the_users_cni_is_guarded_like_a_ready_one(has_cni, other_is_ready, guarded):
    nodes = [KubeNode("cp1", None, True, ready=False), KubeNode("w1", None, False, ready=other_is_ready)]
    session = SimpleNamespace(limits=SimpleNamespace(has_cni=has_cni), staying_nodes=lambda: nodes)
    session.retry = lambda _, attempt: attempt()
    assert converge._serves(session, nodes[0]) == guarded


def apply(monkeypatch, node, path, cause, **more):
    work = ConfigWork(NEW, (Change(path, None, "b"),), **more)
    for module in (waiting, configure):
        monkeypatch.setattr(module, "time", node)
    monkeypatch.setattr(waiting, "random", SimpleNamespace(uniform=lambda *_: 1))
    monkeypatch.setattr(health, "wait_until_serving", lambda *_: None)
    if cause:
        with pytest.raises(TalostackError, match=f"(?s){cause}.*previous config again"):
            configure.apply_or_revert(node, Target("cp", "address", True), work, OLD)
    else:
        configure.apply_or_revert(node, Target("cp", "address", True), work, OLD)
    assert node.sent == [NEW, *[OLD] * bool(cause)]
