"""A drain, against the API server's answers. Each pod's replacement lands where the test says."""

import itertools
from types import SimpleNamespace

import pytest

from talostack.clients.kubernetes import Kubernetes, KubernetesError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.drain import drain

TRIES = 10
NODE = {
    "metadata": {"name": "w1", "resourceVersion": "1"},
    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
}


class Api(Kubernetes):
    """A replacement is Ready by the next listing, so `spare` is how many pods may go between two of them."""

    def __init__(self, *, spare, comes_back):
        self._owner, self._ids = "", itertools.count()
        self.spare, self.comes_back, self.pods, self.gone, self.attached = spare, comes_back, {}, [], []

    def add(self, owner="ReplicaSet", **spec):
        name = f"pod{next(self._ids)}"
        owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "app", "uid": owner, "controller": True}]
        metadata = {"namespace": "ns", "name": name, "uid": f"uid-{name}", "ownerReferences": owners}
        self.pods[name] = {"metadata": metadata, "spec": spec | {"nodeName": "w1"}}

    def _call(self, method, path, body=None):
        match method, path.partition("?")[0].split("/")[3:]:
            case "GET", ["nodes", _]:
                return NODE
            case "GET", ["pods"]:
                self.allowed = self.spare
                return {"items": list(self.pods.values()), "metadata": {}}
            case "GET", [_, "volumeattachments"]:
                self.detach()
                specs = ({"nodeName": "w1", "source": {"persistentVolumeName": name}} for name in self.attached)
                return {"items": [{"spec": spec} for spec in specs], "metadata": {}}
            case "GET", [_, _, "persistentvolumeclaims", claim]:
                return {"spec": {"volumeName": f"volume-of-{claim}"}}
            case "POST", [_, _, "pods", name, "eviction"]:
                return self._evict(name, body["deleteOptions"])
            case "DELETE", [_, _, "pods", name]:
                return self._remove(name, body)
        raise AssertionError(path)

    def detach(self):
        """Only a CSI driver's controller does."""

    def _evict(self, name, options):
        if not self.allowed:
            raise KubernetesError(429, "it would violate the pod's disruption budget")
        if not options.get("dryRun"):
            self.allowed -= 1
            self._remove(name, options)

    def _remove(self, name, options):
        pod = self.pods.pop(name)
        assert options["preconditions"] == {"uid": pod["metadata"]["uid"]}, "a successor of that name could be hit"
        self.gone.append(name)
        if self.comes_back:
            self.add(**pod["spec"])


def run(api, force=False):
    def until(what, attempt, _):
        for _ in range(TRIES):
            try:
                return attempt()
            except waiting.NotYet as reason:
                state = reason.state
        raise TalostackError(f"{what}: {state}")

    limits, deadlines = SimpleNamespace(force_drain=force, allow_loss=[]), SimpleNamespace(drain=1)
    drain(SimpleNamespace(kubernetes=api, log=print, until=until, limits=limits, deadlines=deadlines), "w1")


def with_pods(count, **rules):
    api = Api(**rules)
    for _ in range(count):
        api.add()
    return api


def test_pods_go_as_fast_as_their_budget_allows_and_a_daemon_sets_stays():
    api = with_pods(3, spare=1, comes_back=False)
    api.add("DaemonSet")
    run(api)
    assert (api.gone, list(api.pods)) == (["pod0", "pod1", "pod2"], ["pod3"])


@pytest.mark.parametrize("count", [1, 2])
def test_pods_that_tolerate_the_cordon_are_evicted_once_and_not_for_ever(count):
    run(api := with_pods(count, spare=count, comes_back=True))
    assert len(api.gone) == count


def test_two_that_came_back_do_not_go_down_on_a_budget_that_spares_one():
    with pytest.raises(TalostackError, match="disruption budget"):
        run(with_pods(2, spare=1, comes_back=True))


def test_one_that_came_back_does_not_go_down_once_its_budget_has_run_out():
    api = with_pods(1, spare=1, comes_back=True)
    api.add = lambda **spec: (setattr(api, "spare", 0), Api.add(api, **spec))
    with pytest.raises(TalostackError, match="ns/pod1: it would violate"):
        run(api)


def test_a_forced_drain_ends_too():
    run(api := with_pods(2, spare=0, comes_back=True), force=True)
    assert api.gone == ["pod0", "pod1"]


def test_only_the_volumes_of_pods_that_left_have_to_detach():
    api = Api(spare=1, comes_back=True)
    api.add("DaemonSet", volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}])
    api.add(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    api.attached = ["volume-of-pod0-scratch", "volume-of-data", "left-behind"]
    with pytest.raises(TalostackError, match="w1: left-behind still attached"):
        run(api)


class WithAttacher(Api):
    """The first pod is the CSI driver's controller, and has no other node to go to."""

    def detach(self):
        if "pod0" in self.pods and "pod1" not in self.pods:
            self.attached = []


@pytest.mark.parametrize(("force", "spare"), [(False, 9), (True, 0)])
def test_the_only_csi_controller_goes_after_it_has_detached_the_volumes(force, spare):
    api = WithAttacher(spare=spare, comes_back=False)
    api.add()
    api.add(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    api.attached = ["volume-of-data"]
    run(api, force)
    assert (api.gone, api.attached) == (["pod1", "pod0"], [])


def test_a_forced_drain_waits_only_once_for_a_controller_that_is_down():
    api, looks = with_pods(1, spare=1, comes_back=False), []
    api.attached, api.detach = ["left-behind"], lambda: looks.append(1)
    run(api, force=True)
    assert api.gone == ["pod0"] and len(looks) < 2 * TRIES
