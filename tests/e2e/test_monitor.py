"""What `watch`, `status` and `check` show while a round is stuck. The tests share one cluster, and one watch."""

import subprocess
import time

import pytest

from lab.install import servers
from support import prometheus
from support.command import Folder
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.watching import watching

pytestmark = pytest.mark.thorough
CLOUD = False
CONTROL_PLANES = [f"eye-controlplane-{n}" for n in (1, 2, 3)]
OLD, NEW = "eye-general-1", "eye-general-2"


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    spec, path = {"name": "eye"} | metal_declaration("eye", workers=2), tmp_path_factory.mktemp("eye")
    rack(lab, machines_of(spec))
    del spec["workers"]["general"]["machines"][NEW]
    # A round waits here, before it reboots that worker, until a test lets it go on.
    spec["rollout"] = {"checks": [f'[ "$TALOSTACK_NODE" != {OLD} ] || {{ touch {path}/asked; test -e {path}/go; }}']}
    spec["timeouts"]["check"] = "1h"
    spec["backup"] = {"to": "backups", "every": "1m", "keep": 2}
    folder = Folder.declaring(lab, path, spec)
    folder.run("converge")
    return folder


@pytest.fixture(scope="module")
def watch(folder):
    with watching(folder, interval="10s") as watch:
        yield watch


def await_problems(watch, *expected):
    """Waits until the metrics have these problems. A busy lab may add a late backup."""

    def problems():
        found = (each.labels for each in prometheus.samples(watch.metrics()) if each.name == "talostack_problem")
        return {(each["kind"], each["subject"]) for each in found if each["kind"] != "backup-stale"}

    def has_them():
        assert problems() == set(expected)
        return True

    watch.until(has_them, 300)


def in_status(folder, status=0):
    return {(each["kind"], each["subject"]) for each in folder.data("status", status=status)["findings"]}


def in_check(folder):
    return "\n".join(each["message"] for each in folder.data("check", "--no-releases", status=1)["findings"])


def states(watch):
    found = (each.labels for each in prometheus.samples(watch.metrics()) if each.name == "talostack_node_state")
    return {each["node"]: each["state"] for each in found}


def test_a_healthy_cluster_has_no_alert_and_shows_its_etcd(folder, watch):
    watch.until(lambda: watch.page("/readyz") == (200, "ok\n"))
    text = watch.metrics()
    subprocess.run([servers.promtool(), "check", "metrics"], input=text, text=True, check=True)
    assert prometheus.firing(text, minutes=30) == {}
    assert sorted(prometheus.value(text, "etcd_leader", member=name) for name in CONTROL_PLANES) == [0, 0, 1]
    for name in CONTROL_PLANES:
        used, size, quota = (
            prometheus.value(text, f"etcd_{e}_bytes", member=name) for e in ("in_use", "size", "quota")
        )
        assert 0 < used <= size < quota == 2**31
    assert "2,048 MiB allowed" in folder.run("status").stdout


def test_a_node_that_joins_and_dies_in_a_stuck_round_shows_everywhere(lab, folder, watch):
    with folder.editing() as spec:
        spec["workers"]["general"]["machines"] = numbered("eye-general", 2, 21)
        spec["rollout"]["applyMode"] = "reboot"
        spec["nodeOverrides"] = {OLD: {"configPatches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]}}
    watch.until((folder.path / "asked").exists)
    rounds = watch.said().count(" round: ")
    watch.until(lambda: states(watch).get(NEW) == "ready")

    lab.fault(NEW, "power-off")
    await_problems(watch, ("node-down", NEW))
    assert (states(watch)[NEW], watch.value("node_in_sync", node=NEW)) == ("dead", 0)
    assert [each["subject"] for each in watch.alerts(minutes=3)["TalostackNodeIsDown"]] == [NEW]
    code, body = watch.page("/readyz")
    assert (code, f"node-down {NEW}" in body, watch.page("/healthz")[0]) == (503, True, 200)
    assert ("node-down", NEW) in in_status(folder)
    # Neither a mistake in the file nor the preview that fails for it hides the node.
    with folder.editing() as spec:
        spec["kubernetes"]["versoin"] = "1"
    found = in_check(folder)
    assert (f"{NEW} is not Ready" in found, "versoin" in found) == (True, True), found

    with folder.editing() as spec:
        spec["nodeOverrides"][NEW] = {"hold": True}
    await_problems(watch, ("held-node-down", NEW))
    assert {"TalostackHeldNodeIsDown", "TalostackNodeIsDown"} & watch.alerts().keys() == {"TalostackHeldNodeIsDown"}
    with folder.editing() as spec:
        del spec["nodeOverrides"][NEW], spec["kubernetes"]["versoin"]
    lab.fault(NEW, "power-on")
    await_problems(watch)
    assert watch.said().count(" round: ") == rounds


@continues(test_a_node_that_joins_and_dies_in_a_stuck_round_shows_everywhere)
def test_a_node_that_the_round_reboots_is_no_problem(lab, folder, watch):
    since = len(watch.said())
    lab.fault(OLD, "reboots-slowly")
    (folder.path / "go").touch()
    watch.until(lambda: states(watch)[OLD] == "maintenance")
    said = watch.wait_for(" round: ", since=since)
    assert ("round: success" in said, f"problem: {OLD}" in said) == (True, False)
    lab.fault(OLD, "clear")


@continues(test_a_node_that_the_round_reboots_is_no_problem)
def test_the_monitor_and_the_backups_follow_new_cas_before_their_rotation_ends(lab, folder, watch):
    for name in ("go", "asked"):
        (folder.path / name).unlink()
    with folder.editing() as spec:
        spec["certificates"] = {"talosCaGeneration": 2, "kubernetesCaGeneration": 2}
    watch.until((folder.path / "asked").exists, 1200)
    since, stuck = len(watch.said()), time.time()
    lab.fault(NEW, "power-off")
    await_problems(watch, ("node-down", NEW))
    lab.fault(NEW, "power-on")
    await_problems(watch)
    watch.until(lambda: watch.value("last_backup_timestamp_seconds") > stuck)
    (folder.path / "go").touch()
    assert "round: success" in watch.wait_for(" round: ", 1200, since)


def test_a_watch_that_is_cut_off_serves_no_old_news_and_misses_its_backups(lab, folder, watch):
    watch.until(lambda: watch.value("last_backup_timestamp_seconds") and states(watch))
    lab.fault("caller", "cut-off-from-nodes")
    await_problems(watch, ("kubernetes-silent", ""), ("talos-silent", ""))
    assert (set(states(watch).values()), watch.value("reachable"), watch.value("etcd_leader")) == ({"unknown"}, 0, None)
    watch.until(lambda: watch.value("problem", kind="backup-stale"))
    assert watch.alerts().keys() == {"TalostackClusterIsSilent", "TalostackBackupIsLate"}
    assert ("backup-stale", "") in in_status(folder, status=1)
    lab.fault("caller", "clear")
    await_problems(watch)


def test_etcd_shows_when_its_quorum_is_at_risk_and_when_it_is_lost(lab, folder, watch):
    last, second = CONTROL_PLANES[2], CONTROL_PLANES[1]
    lab.fault(last, "power-off")
    await_problems(watch, ("node-down", last), ("etcd-member-down", last))
    assert "TalostackEtcdMemberIsDown" in watch.alerts()
    assert "one more failure loses the quorum" in folder.run("status").stdout
    with lab.harmed_on_purpose():
        lab.fault(second, "power-off")
        watch.until(lambda: watch.value("problem", kind="etcd-no-quorum"))
        assert "TalostackEtcdHasNoQuorum" in watch.alerts()
        assert ("etcd-no-quorum", "") in in_status(folder, status=1)
        for name in (last, second):
            lab.fault(name, "power-on")
        await_problems(watch)
