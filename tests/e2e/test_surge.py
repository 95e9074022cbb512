"""Spare nodes keep a full pool's capacity through a roll, and hold etcd while a lone control plane is rebuilt."""

import json

import pytest
import yaml

from support.command import Folder
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import declaration, interrupt
from support.watching import watching
from support.workloads import guarded_deployment, local_volume

pytestmark = pytest.mark.thorough
OLD, NEW = "v1.12.5", "v1.12.6"
CONTROL_PLANE, WORKERS = "tide-controlplane-1", ["tide-general-1", "tide-general-2"]
SPARE, SPARE_CONTROL_PLANE = "tide-general-spare1", "tide-controlplane-spare1"
DECLARED = [CONTROL_PLANE, *WORKERS]
# A worker has 16 cores, so two workers hold no fifth pod.
REPLICAS, CORES = 4, 7


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    spec = {"name": "tide"} | declaration(control_planes=1, talos=OLD)
    spec["workers"]["general"]["dataVolumes"] = {"data": {"sizeGb": 1}}
    folder = Folder.declaring(lab, tmp_path_factory.mktemp("tide"), spec)
    folder.run("converge")
    folder.run("kubeconfig", folder.path / "kubeconfig")
    deployment, budget = guarded_deployment("full", REPLICAS)
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": CORES}}
    budget["spec"]["minAvailable"] = REPLICAS - 1
    apply(folder, deployment, budget)
    wait_until_all_run(folder)
    return folder


def kubectl(folder, *arguments):
    argv = ("kubectl", "--kubeconfig", "kubeconfig", "--request-timeout=20s", *arguments)
    return eventually(lambda: [folder.tool(*argv)])[0]


def listed(folder, *what):
    return json.loads(kubectl(folder, "get", *what, "-o", "json"))["items"]


def apply(folder, *objects):
    (folder.path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    kubectl(folder, "apply", "-f", "objects.yaml")


def wait_until_all_run(folder):
    eventually(lambda: listed(folder, "pdb")[0]["status"]["currentHealthy"] == REPLICAS)


def unschedulable(folder):
    """The scheduler's own record of each pod of the Deployment that it found no room for."""
    events = listed(folder, "events", "--field-selector", "reason=FailedScheduling")
    return {each["involvedObject"]["name"]: each["message"] for each in events}


def reasons(folder, node):
    events = listed(folder, "events", "--field-selector", f"source=talostack,involvedObject.name={node}")
    return [each["reason"] for each in sorted(events, key=lambda each: each["firstTimestamp"])]


def servers(lab):
    return {each.name: each.id for each in lab.openstack().compute.servers()}


def story(lab, since, *kinds):
    return [(each["node"], each["event"]) for each in lab.journal()[since:] if each["event"] in kinds]


def assert_no_spare_is_left(lab, folder):
    cloud = lab.openstack()
    left = (*cloud.network.ports(), *cloud.block_storage.volumes())
    assert [each.name for each in left if "spare" in each.name] == []
    assert sorted(servers(lab)) == sorted(each["metadata"]["name"] for each in listed(folder, "nodes")) == DECLARED
    assert len(list(cloud.network.ips())) == 2
    assert folder.run("plan", "--no-refresh").stdout == "cluster: unchanged\n"


def kill_everything(watch):
    """As when its machine dies: the update that it has started ends with it."""
    interrupt(watch.process)
    watch.restart()


def test_a_spare_that_fails_stops_the_roll_is_replaced_by_the_next_try_and_goes_with_the_edit(lab, folder):
    since, before = len(lab.journal()), (folder.path / "cluster.yaml").read_text()
    lab.fault("tide-general-spare*", "hang-for-good")
    with folder.editing() as spec:
        spec["talos"]["version"], spec["rollout"] = NEW, {"maxSurge": 1}
        spec["timeouts"] |= {"reach": "30s", "node": "30s"}
    tried = set()
    for _ in range(2):
        assert "The roll stops here" in folder.run("converge", "--no-refresh", status=1).stderr
        tried.add(servers(lab)[SPARE])
    assert len(tried) == 2
    assert reasons(folder, SPARE) == ["SpareFailed"] * 2

    (folder.path / "cluster.yaml").write_text(before)
    assert f"{SPARE}: remove" in folder.run("converge", "--no-refresh").stdout
    lab.fault("tide-general-spare*", "clear")
    assert {node for node, _ in story(lab, since, "cordon", "down", "upgrade")} <= {SPARE}
    assert_no_spare_is_left(lab, folder)


def test_without_a_spare_the_first_drain_leaves_a_pod_pending(lab, folder):
    before = (folder.path / "cluster.yaml").read_text()
    with folder.editing() as spec:
        spec["workers"]["general"]["talosVersion"] = NEW
        spec["timeouts"] |= {"drain": "20s"}
    assert "disruption budget" in folder.run("converge", "--no-refresh", "--no-backup", status=1).stderr
    assert "Insufficient cpu" in "".join(unschedulable(folder).values())
    (folder.path / "cluster.yaml").write_text(before)
    wait_until_all_run(folder)


def test_watch_takes_a_full_pool_through_an_upgrade_with_no_pod_pending_although_it_is_killed(lab, folder):
    since, earlier = len(lab.journal()), unschedulable(folder)
    with folder.editing() as spec:
        spec["talos"]["version"], spec["rollout"] = NEW, {"maxSurge": 1}
    with watching(folder) as watch:
        watch.until(lambda: (WORKERS[0], "upgrade") in story(lab, since, "upgrade"), 1200)
        spare = servers(lab)[SPARE]
        kill_everything(watch)
        said = watch.wait_for(f"{SPARE}: remove: drain", 1200, since=len(watch.said()))
        assert servers(lab).get(SPARE, spare) == spare
        watch.wait_for("round: success", since=len(watch.said()))
    assert "round: failure" not in said
    assert unschedulable(folder).keys() - earlier.keys() == set(), unschedulable(folder)
    cordons = [node for node, _ in story(lab, since, "cordon")]
    assert list(dict.fromkeys(cordons)) == [*DECLARED, SPARE]
    order = story(lab, since, "up", "cordon")
    assert order.index((SPARE, "up")) < order.index((CONTROL_PLANE, "cordon"))
    wait_until_all_run(folder)
    assert {each["talos"] for each in folder.data("status")["nodes"]} == {NEW}
    assert reasons(folder, SPARE)[-2:] == ["SpareAdded", "SpareRemoved"]
    assert_no_spare_is_left(lab, folder)


@continues(test_watch_takes_a_full_pool_through_an_upgrade_with_no_pod_pending_although_it_is_killed)
def test_a_spare_with_a_local_volume_is_kept_until_its_loss_is_allowed(lab, folder):
    (folder.path / "volume.yaml").write_text(yaml.safe_dump(local_volume("cache", SPARE)))
    bound = """kubectl patch pv pv-cache --subresource=status -p '{"status": {"phase": "Bound"}}'"""
    with folder.editing() as spec:
        spec["rollout"]["checks"] = [f"kubectl apply -f {folder.path}/volume.yaml && {bound}"]
        spec["nodeOverrides"] = {WORKERS[0]: {"generation": 1}}
    folder.run("converge", "--yes", "--no-refresh")
    status = folder.data("status")
    assert SPARE in [each["name"] for each in status["nodes"]]
    (waiting,) = status["waiting"]
    assert waiting.startswith(f"{SPARE}: remove this spare: waits, as that would wipe the local volume pv-cache")
    with folder.editing() as spec:
        spec["rollout"] = {"maxSurge": 1, "allowLoss": ["volume/default/cache"]}
    folder.run("converge", "--no-refresh")
    assert_no_spare_is_left(lab, folder)


def test_the_only_control_plane_is_rebuilt_even_if_watch_dies_while_only_the_spare_has_etcd(lab, folder):
    kubectl(folder, "create", "secret", "generic", "canary", "--from-literal=word=tide")
    since, old = len(lab.journal()), servers(lab)
    with folder.editing() as spec:
        spec["controlPlane"]["rollout"] = {"maxSurge": 1}
        spec["nodeOverrides"] |= {CONTROL_PLANE: {"generation": 1}}
    with watching(folder, "--yes") as watch:
        watch.until(lambda: (CONTROL_PLANE, "delete") in story(lab, since, "delete"), 1200)
        kill_everything(watch)
        watch.wait_for(f"{SPARE_CONTROL_PLANE}: remove: drain", 1200, since=len(watch.said()))
        watch.wait_for("round: success", since=len(watch.said()))
    assert f"The backup before the removal of {CONTROL_PLANE}" in watch.said()
    assert story(lab, since, "etcd-join", "etcd-leave") == [
        (SPARE_CONTROL_PLANE, "etcd-join"),
        (CONTROL_PLANE, "etcd-leave"),
        (CONTROL_PLANE, "etcd-join"),
        (SPARE_CONTROL_PLANE, "etcd-leave"),
    ]
    assert [name for name, server in servers(lab).items() if old[name] != server] == [CONTROL_PLANE]
    assert kubectl(folder, "get", "secret", "canary", "-o", "go-template={{.data.word | base64decode}}") == "tide"
    assert reasons(folder, SPARE_CONTROL_PLANE) == ["SpareAdded", "SpareRemoved"]
    assert_no_spare_is_left(lab, folder)
