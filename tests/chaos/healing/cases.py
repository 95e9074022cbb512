"""Each case injects its fault, and waits until the cluster is whole. It returns the acts that were needed for that."""

import time

from chaos.desired import WORKERS as POOL
from chaos.healing import oracle
from chaos.healing.cluster import AFTER, NEW_TALOS, WORKERS, readiness
from chaos.healing.oracle import DELETE, REBOOT, STOP, UPGRADE
from support.workloads import guarded_deployment

# Seconds until the lab's controller manager misses a kubelet, and for a few looks of watch.
_TO_NOTICE, _TO_ACT = 35, 30
_PODS_PER_NODE = 2


def hung_worker(cluster, runner, case):
    cluster.lab.fault(case.worker, "hang")
    _await_healing(cluster, runner, case.worker)
    return [(case.worker, REBOOT)]


def dead_worker(cluster, runner, case):
    cluster.lab.fault(case.worker, "hang-for-good")
    _await_healing(cluster, runner, case.worker)
    return [(case.worker, act) for act in (REBOOT, STOP, DELETE)]


def deleted_worker(cluster, runner, case):
    _delete(cluster, case.worker)
    _await_healing(cluster, runner, case.worker)
    return []


def deleted_control_plane(cluster, runner, case):
    earlier = set(cluster.backups.rglob("*update*"))
    with cluster.lab.harmed_on_purpose():
        _delete(cluster, case.control_plane)
    _await_healing(cluster, runner, case.control_plane)
    assert set(cluster.backups.rglob("*update*")) - earlier, "no backup was taken"
    return []


def half_partitioned(cluster, runner, case):
    lost = (*WORKERS, case.control_plane)
    for node in lost:
        cluster.lab.fault(node, "partition")
    _sit_out(runner, "TalostackRepairStopped")
    for node in lost:
        cluster.lab.fault(node, "clear")
    _await_recovery(cluster, runner)
    return []


def cut_off(cluster, runner, case):
    """A worker hangs meanwhile, which must be left alone until watch can see again."""
    for each in case.cuts:
        cluster.lab.fault("caller", f"cut-off-from-{each}")
    cluster.lab.fault(case.worker, "hang")
    _sit_out(runner, "TalostackNodeIsDown" if case.cuts == ("cloud",) else "TalostackClusterIsSilent")
    cluster.lab.fault("caller", "clear")
    _await_recovery(cluster, runner)
    return [(case.worker, REBOOT)]


def stopped_by_hand(cluster, runner, case):
    nova, server = cluster.cloud.compute, cluster.servers()[case.worker]
    nova.stop_server(server)
    _sit_out(runner, "TalostackRepairStopped")
    runner.until(lambda: _has_failed_a_round(runner))
    assert (status := nova.get_server(server.id).status) == "SHUTOFF", f"its server is {status}"
    nova.start_server(server)
    _await_recovery(cluster, runner)
    return []


def full_etcd(cluster, runner, case):
    cluster.lab.fault(case.control_plane, "etcd-fills-with-waste")
    runner.reach("fault")
    began = time.time()

    def disarmed():
        times = [each["time"] for each in runner.entries() if each["event"] == "disarm"]
        assert times, "etcd is still full"
        return times[0]

    runner.notes["healed"] = round(runner.until(disarmed) - began)
    cluster.kubectl("annotate", "--overwrite", "secret", "canary", f"written={began}")
    _await_recovery(cluster, runner)
    return []


def surge(cluster, runner, case):
    """Upgrades the workers under a Deployment that fills them, whose budget lets one pod move."""
    replicas, capacities = _PODS_PER_NODE * len(WORKERS), []
    cluster.apply(*_filling_deployment(cluster, replicas))
    runner.until(lambda: oracle.pods_run(cluster, "full", replicas))
    with cluster.folder.editing() as spec:
        spec["workers"][POOL]["talosVersion"] = NEW_TALOS
    runner.end_back_off()
    began = time.time()

    def is_upgraded():
        nodes = cluster.nodes()
        serving = (node for name, node in nodes.items() if POOL in name and readiness(node)[0])
        capacities.append(sum(not node["spec"].get("unschedulable") for node in serving))
        assert {nodes[name]["status"]["nodeInfo"]["osImage"] for name in WORKERS} == {f"Talos ({NEW_TALOS})"}
        oracle.is_whole(cluster, nodes)

    runner.until(is_upgraded, 1200)
    runner.notes["healed"] = round(time.time() - began)
    assert min(capacities) >= len(WORKERS), f"at one time only {min(capacities)} workers took pods"
    oracle.pods_run(cluster, "full", replicas)
    cluster.kubectl("delete", "deployment,pdb", "-l", "app=full")
    return [(node, UPGRADE) for node in WORKERS]


PLAYS = {
    play.__name__.replace("_", "-"): play
    for play in (
        *(hung_worker, dead_worker, deleted_worker, deleted_control_plane),
        *(half_partitioned, cut_off, stopped_by_hand, full_etcd, surge),
    )
}


def _delete(cluster, node):
    cluster.cloud.compute.delete_server(server := cluster.servers()[node])
    cluster.cloud.compute.wait_for_delete(server, interval=0.5)


def _await_healing(cluster, runner, name):
    """Notes how long the node took to be Ready: from the fault, and from the end of `repair.after`."""
    began, missed = time.time(), []

    def is_back():
        nodes = cluster.nodes()
        is_ready, since = readiness(nodes[name]) if name in nodes else (False, None)
        if since and not is_ready:
            missed.append(since)
        assert any((each["node"], each["event"]) == (name, "up") for each in runner.entries()), f"{name} is not up"
        oracle.is_whole(cluster, nodes)
        return since

    ready = runner.until(is_back)
    runner.notes["healed"] = round(ready - began)
    if missed:
        runner.notes["beyond"] = round(ready - missed[0] - AFTER)
    oracle.told_why(cluster, name)


def _sit_out(runner, alert):
    """Leaves the fault in place until the alert fires, and until a repair would long have begun."""
    runner.reach("fault")
    runner.wait(_TO_NOTICE + AFTER)
    runner.until(lambda: oracle.alert_fires(runner.watch, alert), 300)
    runner.notes["alert"] = alert
    runner.wait(_TO_ACT)
    oracle.did_exactly([], runner.entries())


def _await_recovery(cluster, runner):
    runner.reach("cleared")
    runner.until(lambda: oracle.is_whole(cluster, cluster.nodes()))


def _has_failed_a_round(runner):
    assert "round: failure" in runner.said(), "no round has met the dead node"


def _filling_deployment(cluster, replicas):
    deployment, budget = guarded_deployment("full", replicas)
    cores = cluster.nodes()[WORKERS[0]]["status"]["allocatable"]["cpu"]
    share = f"{900 * int(cores) // _PODS_PER_NODE}m"
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": share}}
    budget["spec"]["minAvailable"] = replicas - 1
    return deployment, budget
