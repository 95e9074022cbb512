"""What a node's network pods have to show after a boot."""

from dataclasses import replace

import pytest

from talostack.clients.kubernetes import Owner, Pod
from talostack.errors import TalostackError
from talostack.nodes import awaited_pods, tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode
from talostack.plan.stored import AWAITED, CORDONED
from talostack.spec.bundle import KeyPair
from unit.sessions import session_settings


def pod(name="cni", started="before", *, ready=True, kind="DaemonSet", host_network=True):
    owner = Owner("apps", kind, name)
    return Pod("net", name, name, name, False, False, (), "w1", owner, ready, host_network, started)


class Api:
    def __init__(self):
        self.w1, self.looks, self.short = KubeNode("w1", maintenance=CORDONED, boot_id="first"), [], True
        self.names = ["cp", "w1"]

    def nodes(self):
        return dict.fromkeys(self.names)

    def node(self, _):
        return self.w1

    def patch_node(self, _, __, annotations):
        self.w1 = replace(self.w1, awaited=annotations[AWAITED])

    def pods_on(self, _):
        return self.looks.pop(0) if len(self.looks) > 1 else self.looks[0]

    def lacks_pods(self, *_):
        return self.short

    def _session(self):
        settings = session_settings(0.5, control_planes=["10.0.0.1"])
        return Session(tasks.Access("prod", KeyPair("", ""), settings), print)

    def goes_down(self, *pods):
        self.looks = [pods]
        awaited_pods.record(self._session(), "w1")

    def comes_back(self, *looks, boot="second"):
        """The last look lasts. Each call is another run's, which knows only the Node."""
        self.w1, self.looks = replace(self.w1, boot_id=boot), list(looks)
        awaited_pods.wait(self._session(), self.w1)


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(Session, "kubernetes", answers := Api())
    monkeypatch.setattr(awaited_pods, "_STEADY_FOR", 0.01)
    return answers


def stops():
    return pytest.raises(TalostackError, match="on w1: no pod of net/cni has become Ready")


@pytest.mark.parametrize(
    "looks",
    [
        [[pod()]],
        [[pod(started="after", ready=False)]],
        [[replace(pod(started="after"), terminating=True)]],
        [[]],
        [[pod(ready=False)], [pod(ready=False)], [pod(started="after")], [pod(started="", ready=False)]],
    ],
    ids=["the last boot's status", "not Ready", "on its way out", "missing", "Ready only between two crashes"],
)
def test_a_pod_that_was_ready_has_to_be_so_in_this_boot(api, looks):
    api.goes_down(pod(), pod("proxy"))
    with stops():
        api.comes_back(*([*look, pod("proxy", "after")] for look in looks))
    api.comes_back([pod()], [pod(started="later"), pod("proxy", "after")])


def test_no_other_pod_is_waited_for(api):
    others = [pod("broken", ready=False), pod("logs", host_network=False), pod("ingress", kind="ReplicaSet")]
    api.goes_down(pod(), *others)
    api.comes_back([pod(started="after"), *others])


def test_nor_is_a_daemon_set_that_is_gone_or_wants_the_node_no_more(api):
    api.goes_down(pod())
    api.short = False
    api.comes_back([])


def test_the_only_node_is_not_kept_cordoned_for_a_pod_that_may_need_it_back(api):
    api.names = ["w1"]
    api.goes_down(pod())
    api.comes_back([pod(ready=False)])


def test_a_node_that_never_went_down_needs_no_new_start(api):
    api.goes_down(pod())
    api.comes_back([pod()], boot="first")


def test_what_one_reboot_broke_is_still_awaited_after_the_next(api):
    api.goes_down(pod())
    with stops():
        api.comes_back([broken := pod(started="", ready=False)])
    api.goes_down(broken)
    with stops():
        api.comes_back([broken], boot="third")


def test_the_record_on_a_node_that_an_older_provider_uncordoned_does_not_count(api):
    api.goes_down(pod())
    api.w1 = replace(api.w1, maintenance=None)
    api.comes_back([pod(ready=False)])
