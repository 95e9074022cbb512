"""What a drain or a wipe would end for good, against the API server's answers."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest

from support.model_cluster import Host, look, plan_for, wanted
from support.workloads import bare_pod, local_volume
from talostack.clients.kubernetes import Kubernetes, KubernetesError
from talostack.component import planning
from talostack.errors import TalostackError
from talostack.nodes import consent, leave, maintenance, reporting, tasks
from talostack.nodes.context import RunContext
from talostack.nodes.session import Session
from talostack.plan.losses import VARIABLE
from talostack.spec.bundle import KeyPair
from unit.sessions import session_settings

HOST, ZONE, TOPOLVM = "kubernetes.io/hostname", "topology.cinder.csi.openstack.org/zone", "topology.topolvm.io/node"
W1 = tasks.Target("w1", "10.0.0.1", control_plane=False)


class Api(Kubernetes):
    """Each node has a zone to itself."""

    def __init__(self, count=2):
        self._owner, self.calls, self.objects, self.after_cordon = "", [], {}, lambda: None
        self.lists = {"pods": [], "persistentvolumes": [], "persistentvolumeclaims": [], "volumeattachments": []}
        self.lists["nodes"] = [self._node(f"w{n + 1}") for n in range(count)]

    def _node(self, name):
        labels = {HOST: name, TOPOLVM: name, ZONE: f"zone-{name}", "os": "linux", "talostack.io/role": "worker"}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        return {"metadata": {"name": name, "resourceVersion": "1", "labels": labels}, "status": status}

    def pod(self, name, node="w1", owner=None, phase="Running", volumes=(), **metadata):
        pod = bare_pod(name, node) | {"status": {"phase": phase}}
        pod["metadata"] |= {"namespace": "default", "uid": f"uid-{name}", **metadata}
        pod["spec"]["volumes"] = volumes
        if owner:
            version, _, kind = owner.rpartition("/")
            reference = {"apiVersion": version, "kind": kind, "name": "owner", "uid": owner, "controller": True}
            pod["metadata"]["ownerReferences"] = [reference]
        self.lists["pods"].append(pod)

    def volume(self, claim, source="hostPath", where=((HOST, "In", "w1"),), policy="Delete", phase="Bound", **of_claim):
        volume = local_volume(claim, "") | {"status": {"phase": phase}}
        spec, rules = volume["spec"], [{"key": key, "operator": how, "values": rest} for key, how, *rest in where]
        volume["metadata"]["uid"], spec[source] = f"uid-pv-{claim}", spec.pop("hostPath")
        spec |= {"persistentVolumeReclaimPolicy": policy, "storageClassName": "disks"}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": rules}]}} if rules else None
        self.lists["persistentvolumes"].append(volume)
        if phase == "Bound":
            self.lists["persistentvolumeclaims"].append({"metadata": of_claim, "spec": {"volumeName": f"pv-{claim}"}})

    def _call(self, method, path, body=None):
        path, _, query = path.partition("?")
        *_, kind, name = path.split("/")
        self.calls.append((method, name))
        if method == "GET" and name in self.lists:
            node = parse_qs(query).get("fieldSelector", [""])[0].partition("nodeName=")[2]
            items = [each for each in self.lists[name] if not node or each["spec"]["nodeName"] == node]
            return {"items": items, "metadata": {}}
        if method == "GET" and kind == "nodes":
            return next(node for node in self.lists["nodes"] if node["metadata"]["name"] == name)
        if method == "GET" and name != "kube-system" and path not in self.objects:
            raise KubernetesError(404, "not found")
        if method == "PATCH" and body.get("spec") == {"unschedulable": True}:
            self.after_cordon()
        if name == "eviction" or (method, kind) == ("DELETE", "pods"):
            self.lists["pods"] = [pod for pod in self.lists["pods"] if pod["metadata"]["name"] not in (kind, name)]
        return self.objects.get(path, {"metadata": {}})

    @property
    def writes(self):
        return [call for call in self.calls if call[0] != "GET"]


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(Session, "kubernetes", answers := Api())
    return answers


def session(**given):
    settings = session_settings(0.1, **given)
    return Session(tasks.Access("prod", KeyPair("", ""), settings), print)


def delete_step(session, target=W1, *, in_destroy=False):
    if in_destroy:
        session = Session(RunContext().access_for_delete(replace(session.access, client=KeyPair("", ""))), print)
    leave.leave(session, tasks.LeaveTask(session.access, target, "server"))


def lost(api, *nodes):
    nodes = nodes or ["w1"]
    return [(each.node, each.name) for each in consent.find(session(), api.nodes(), nodes, nodes, nodes)]


@pytest.mark.parametrize(
    ("pod", "counts"),
    [
        ({}, True),
        ({"phase": "Pending"}, True),
        ({"ownerReferences": [{"kind": "ConfigMap", "uid": "no controller"}]}, True),
        ({"owner": "gone.example/v1/Database"}, True),
        ({"owner": "served.example/v1/Dropped"}, True),
        ({"owner": "served.example/v1beta1/Database"}, False),
        ({"owner": "apps/v1/ReplicaSet", "volumes": [{"name": "scratch", "emptyDir": {}}]}, False),
        ({"owner": "apps/v1/DaemonSet"}, False),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, False),
        ({"phase": "Succeeded"}, False),
        ({"deletionTimestamp": "soon"}, False),
        ({"node": "w2"}, False),
    ],
    ids=str,
)
def test_a_pod_counts_if_nothing_would_start_it_again(api, pod, counts):
    api.objects["/apis/served.example"] = {"versions": [{"version": "v1"}]}
    api.objects["/apis/served.example/v1"] = {"resources": [{"kind": "Database"}]}
    api.pod("app", **pod)
    assert lost(api) == [("w1", "pod/default/app")] * counts


def on_eviction(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


@pytest.mark.parametrize(
    ("spec", "failed", "by_cron", "counts"),
    [
        ({"backoffLimit": 0}, 0, False, True),
        ({"backoffLimit": 6}, 5, False, False),
        ({"backoffLimit": 6}, 6, False, True),
        ({"backoffLimit": 0}, 0, True, False),
        ({"backoffLimit": 0, **on_eviction("Ignore")}, 0, False, False),
        ({"backoffLimit": 6, **on_eviction("FailJob")}, 0, False, True),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, 0, False, True),
    ],
)
def test_a_jobs_pod_counts_if_the_eviction_would_fail_the_job(api, spec, failed, by_cron, counts):
    metadata = {"ownerReferences": [{"kind": "CronJob", "controller": True}] * by_cron}
    job = {"metadata": metadata, "spec": spec, "status": {"failed": failed}}
    api.objects["/apis/batch/v1/namespaces/default/jobs/owner"] = job
    api.pod("app", owner="batch/v1/Job")
    assert lost(api) == [("w1", "pod/default/app")] * counts


@pytest.mark.parametrize(
    ("volume", "counts"),
    [
        ({}, True),
        ({"source": "local"}, True),
        ({"source": "local", "where": [("metadata.name", "In", "w1")]}, True),
        ({"source": "local", "where": [(HOST, "NotIn", "w2"), ("os", "Exists")]}, True),
        ({"source": "csi", "where": [(TOPOLVM, "In", "w1")]}, True),
        ({"phase": "Released", "policy": "Retain"}, True),
        ({"source": "csi", "where": [(ZONE, "In", "zone-w1")]}, False),
        ({"source": "csi", "where": [(HOST, "In", "w1", "w2")]}, False),
        ({"source": "nfs", "where": []}, False),
        ({"where": [(HOST, "In", "w2")]}, False),
        ({"phase": "Available", "policy": "Retain"}, False),
        ({"phase": "Released"}, False),
        ({"deletionTimestamp": "soon"}, False),
        ({"ownerReferences": [{"kind": "Pod"}]}, False),
    ],
    ids=str,
)
def test_a_volume_counts_if_only_this_node_has_data_that_is_still_wanted(api, volume, counts):
    api.volume("rows", **volume)
    assert lost(api) == [("w1", "volume/default/rows")] * counts


def test_a_host_path_without_an_affinity_is_where_its_pod_runs(api):
    api.volume("rows", where=[])
    api.pod("db", "w2", "apps/v1/StatefulSet", volumes=[{"persistentVolumeClaim": {"claimName": "rows"}}])
    assert lost(api, "w1", "w2") == [("w2", "volume/default/rows")]


def test_a_dead_node_has_no_pods_left_to_lose_but_may_have_its_disk(api):
    api.lists["nodes"][0]["status"]["conditions"][0]["status"] = "Unknown"
    api.pod("app")
    api.volume("rows")
    assert lost(api) == [("w1", "volume/default/rows")]


def test_hundreds_of_nodes_take_as_few_calls_as_two(monkeypatch):
    monkeypatch.setattr(Session, "kubernetes", api := Api(300))
    for name in (names := list(api.nodes())):
        api.pod(name, name)
        api.volume(name, where=[("os", "In", "linux"), (HOST, "In", name)])
    api.calls.clear()
    assert len(lost(api, *names)) == 600
    assert [name for _, name in api.calls] == ["nodes", "pods", "persistentvolumes", "persistentvolumeclaims"]


def test_a_plan_reads_pods_only_if_it_drains_and_volumes_only_if_it_wipes(api):
    hosts, cluster = {"cp1": Host(), "w1": Host()}, SimpleNamespace(component=None, any_access=lambda: session().access)

    def asked(*workers):
        api.calls.clear()
        asyncio.run(planning._lost_by_drains(cluster, plan_for(hosts, [wanted("cp1"), *workers]), look(hosts)))
        return [name for _, name in api.calls]

    assert asked(wanted("w1")) == asked(wanted("w1", sysctl="2"), wanted("w2")) == []
    assert asked(wanted("w1", udev="2")) == ["pods"]
    assert asked() == ["pods", "persistentvolumes"]


def test_a_node_with_such_a_pod_is_not_cordoned_even_if_the_drain_is_forced(api):
    api.pod("app")
    with pytest.raises(TalostackError, match=f"(?s)w1: end the pod default/app.*{VARIABLE}=pod/default/app"):
        maintenance.cordon_and_drain(session(force_drain=True, allow_loss=["pod/other/*", "volume/*"]), W1)
    assert api.writes == []


@pytest.mark.parametrize("force", [False, True])
def test_a_pod_that_comes_after_the_cordon_is_neither_evicted_nor_deleted(api, force):
    api.after_cordon = lambda: api.pod("app")
    with pytest.raises(TalostackError, match="end the pod default/app"):
        maintenance.cordon_and_drain(session(force_drain=force), W1)
    assert len(api.lists["pods"]) == 1


def test_a_pod_that_comes_while_volumes_detach_keeps_its_node_up(api):
    api.attached_volumes = lambda _: api.pod("app")
    with pytest.raises(TalostackError, match="end the pod default/app"):
        maintenance.cordon_and_drain(session(), W1)


@pytest.mark.parametrize("way", ["input", "variable", "confirmation"])
def test_each_kind_of_consent_lets_the_node_go(api, monkeypatch, way):
    api.pod("app")
    api.volume("rows")
    marks = [each.mark for each in consent.find(session(), api.nodes(), ["w1"], ["w1"])]
    if way == "variable":
        monkeypatch.setenv(VARIABLE, "pod/default/app, volume/default/*")
    elif way == "confirmation":
        monkeypatch.setenv(reporting.CONFIRMED, ",".join(["w1", *marks]))
    delete_step(session(allow_loss=["*"] * (way == "input")))
    assert (api.lists["pods"], ("DELETE", "w1") in api.writes) == ([], True)


def test_a_confirmation_does_not_cover_a_later_pod_of_the_same_name(api, monkeypatch):
    api.pod("app")
    monkeypatch.setenv(reporting.CONFIRMED, consent.find(session(), api.nodes(), ["w1"])[0].mark)
    api.lists["pods"][0]["metadata"]["uid"] = "another"
    with pytest.raises(TalostackError, match="end the pod default/app"):
        maintenance.cordon_and_drain(session(), W1)


def test_a_volume_is_no_obstacle_to_a_reboot_but_is_to_a_removal(api):
    api.volume("rows")
    with pytest.raises(TalostackError, match="w1: wipe the local volume pv-rows of the claim default/rows"):
        leave.remove(session(), W1)
    assert api.writes == []
    maintenance.cordon_and_drain(session(), W1)
    assert api.writes == [("PATCH", "w1")]


def test_a_volume_that_is_created_as_the_node_is_cordoned_keeps_it(api):
    api.after_cordon = lambda: api.volume("rows")
    with pytest.raises(TalostackError, match="wipe the local volume"):
        leave.remove(session(), W1)
    assert ("DELETE", "w1") not in api.writes


def test_a_kept_storage_class_needs_consent_for_a_removal_but_not_for_a_rebuild(api):
    api.volume("rows")
    with pytest.raises(TalostackError, match="wipe the local volume"):
        leave.remove(session(kept_storage_classes=["disks"], leaving=["w1"], reused=[W1.address]), W1)
    leave.remove(session(kept_storage_classes=["disks"], reused=[W1.address]), W1)
    assert ("DELETE", "w1") in api.writes


def test_a_pools_destroy_checks_all_its_nodes_and_trusts_no_saved_consent(api, monkeypatch):
    api.volume("rows", where=[(HOST, "In", "w2")])
    with pytest.raises(TalostackError, match=f"{VARIABLE}=volume/default/rows\\.$"):
        delete_step(session(allow_loss=["*"]), W1, in_destroy=True)
    assert api.writes == []
    monkeypatch.setenv(VARIABLE, "volume/default/rows")
    delete_step(session(), replace(W1, name="w2"), in_destroy=True)
    assert ("DELETE", "w2") in api.writes


def test_a_pools_destroy_also_removes_a_node_whose_own_step_never_ended(api):
    api.pod("web", "w2", "apps/v1/ReplicaSet")
    delete_step(session(), W1, in_destroy=True)
    assert (api.lists["pods"], ("DELETE", "w2") in api.writes) == ([], True)
