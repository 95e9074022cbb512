"""A config that breaks a service is taken back, although for a moment Talos and Kubernetes say that all is well."""

from types import SimpleNamespace

import pytest

from talostack.config.diff import Change
from talostack.errors import TalostackError
from talostack.policy.node_work import ConfigWork
from talostack.steps import configure, health, waiting
from talostack.steps.tasks import Target

OLD, NEW = [{"machine": {}}], [{"machine": {"changed": "yes"}}]


class Node:
    """It stands for the session, both APIs and the clock."""

    def __init__(self, kubelet_healthy, api_server_ready):
        self.now, self.sent, self.talos, self.kubernetes = 0.0, [], self, self
        self.is_healthy = lambda *_: kubelet_healthy(self.now)
        self.ready_pod_version = lambda *_: "2" if api_server_ready(self.now) else None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def require_lease(self):
        pass

    def say(self, words):
        pass

    def until(self, what, attempt):
        return waiting.until(self.say, what, 60, attempt)

    persist = until

    def apply(self, address, config, mode):
        self.sent.append(config)

    def static_pod_versions(self, address):
        return {"kube-apiserver": "2"}


def always(_):
    return True


CASES = {
    "a kubelet that turns healthy": ("machine.kubelet.extraArgs.a", lambda now: now > 4, always, None),
    "a kubelet that never does": ("machine.kubelet.extraArgs.a", lambda _: False, always, "it is not healthy"),
    "an API server that stays up": ("cluster.apiServer.extraArgs.a", always, lambda now: now > 20, None),
    "one that lives 3 s in every 10": (
        "cluster.apiServer.extraArgs.a",
        always,
        lambda now: now % 10 < 3,
        "control plane",
    ),
}


@pytest.mark.parametrize(("path", "kubelet", "api_server", "cause"), CASES.values(), ids=CASES)
def test_a_config_stays_only_with(monkeypatch, path, kubelet, api_server, cause):
    node, work = Node(kubelet, api_server), ConfigWork(NEW, (Change(path, None, "b"),))
    for module in (waiting, configure):
        monkeypatch.setattr(module, "time", node)
    monkeypatch.setattr(waiting, "random", SimpleNamespace(uniform=lambda *_: 1))
    monkeypatch.setattr(health, "wait_until_serving", lambda *_: None)
    if cause:
        with pytest.raises(TalostackError, match=f"(?s){cause}.*previous config again"):
            configure.apply_or_undo(node, Target("cp", "address", True), work, OLD)
    else:
        configure.apply_or_undo(node, Target("cp", "address", True), work, OLD)
    assert node.sent == [NEW, *[OLD] * bool(cause)]
