"""Only `talostack watch` runs, on a Python program. The tests share one cluster, and one watch."""

import pytest
import yaml

from support.manual import snippet
from support.programs import PythonProgram
from support.repairing import Onlooker
from support.stack import declaration
from support.watching import watching
from unit.declarations import merged

pytestmark = pytest.mark.thorough
FIRST, SECOND, THIRD = (f"heal-general-{number}" for number in (1, 2, 3))
AFTER = 20


@pytest.fixture(scope="module")
def program(lab, tmp_path_factory):
    spec = merged({"name": "heal"} | declaration(1, 3), yaml.safe_load(snippet("healing.md#turn-it-on")))
    spec["repair"]["after"] = f"{AFTER}s"
    spec["workers"]["general"]["repair"] = {"rebuild": True}
    made = PythonProgram(lab, tmp_path_factory.mktemp("heal"), spec)
    made.up()
    return made


@pytest.fixture(scope="module")
def watch(program):
    # So no round comes by itself after the first, and the looks are as far apart as by default.
    with watching(program, interval="1h") as watch:
        watch.wait_for("round: success")
        yield watch


@pytest.fixture(scope="module")
def shared_onlooker(program, tmp_path_factory):
    return Onlooker(program, tmp_path_factory.mktemp("access"))


@pytest.fixture
def cluster(shared_onlooker, watch):
    shared_onlooker.forget()
    return shared_onlooker


def await_health(watch):
    watch.until(lambda: watch.page("/readyz")[0] == 200)


def test_a_hung_worker_is_ready_again_with_no_edit(lab, program, watch, cluster):
    server = cluster.server(FIRST).id
    lab.fault(FIRST, "hang")
    watch.wait_for(f"{FIRST} is not Ready")
    _, lost = cluster.readiness(FIRST)
    watch.wait_for(f"{FIRST}: it is Ready again")
    is_ready, back = cluster.readiness(FIRST)
    print(f"FIGURE: a hung worker was Ready {back - lost - AFTER:.0f} s after repair.after had passed")
    assert (is_ready, cluster.orders(), cluster.server(FIRST).id) == (True, [(FIRST, "hard-reboot")], server)
    events = cluster.events(FIRST)
    assert events.keys() == {"HardRebooting", "Repaired"} and "its server is ACTIVE" in events["HardRebooting"]
    await_health(watch)


def test_nothing_is_done_while_half_is_partitioned_or_watch_is_cut_off(lab, watch, cluster):
    since = len(watch.said())
    for name in (SECOND, THIRD):
        lab.fault(name, "partition")
    watch.wait_for("problem: No node is repaired, as 2 of 4 nodes look dead", since=since)
    assert {"TalostackRepairStopped", "TalostackNodeIsDown"} <= watch.alerts().keys()

    # One dead node is no longer too many, and Kubernetes says so. But its silence on Talos now proves nothing.
    lab.fault("caller", "cut-off-from-talos")
    watch.wait_for("problem: The Talos API does not answer", since=since)
    lab.fault(THIRD, "clear")
    watch.wait_for(f"no longer seen: node-down {THIRD}", since=since)
    _, back = cluster.readiness(THIRD)
    watch.until(lambda: watch.value("last_look_timestamp_seconds") > back + AFTER + 30)
    lab.fault("caller", "cut-off-from-nodes")
    watch.until(lambda: watch.value("problem", kind="kubernetes-silent", subject="") == 1)
    assert "TalostackClusterIsSilent" in watch.alerts()

    lab.fault(SECOND, "clear")
    lab.fault("caller", "clear")
    await_health(watch)
    assert cluster.orders() == []


def test_a_server_that_was_stopped_by_hand_stays_off(lab, program, watch, cluster):
    since, compute = len(watch.said()), lab.openstack().compute
    compute.stop_server(cluster.server(SECOND))
    watch.wait_for(f"problem: {SECOND} is not repaired, as its server was stopped", since=since)
    assert "openstack server start" in program.run("repair", SECOND, "--yes", status=1).stderr
    # A new watch starts with a round, which reads the cloud.
    since = len(watch.said())
    watch.restart()
    watch.wait_for("round: ", since=since)
    assert (cluster.server(SECOND).status, cluster.orders()) == ("SHUTOFF", [])
    assert "was stopped" in cluster.events(SECOND)["RepairStopped"]
    compute.start_server(cluster.server(SECOND))
    watch.wait_for(f"no longer seen: node-down {SECOND}", since=since)
    assert cluster.orders() == []


def test_a_repair_goes_on_after_each_kill_of_watch(lab, program, watch, cluster):
    since, server = len(watch.said()), cluster.server(THIRD).id
    lab.fault(THIRD, "hang-for-good")
    for step in ("hard-reboot its server", "stop its server"):
        watch.wait_for(f"{THIRD}: {step}", since=since)
        watch.restart()
    watch.wait_for(f"{THIRD}: it is Ready again", 900, since)
    assert cluster.orders() == [(THIRD, "hard-reboot"), (THIRD, "stop")]
    assert cluster.server(THIRD).id != server and "taints" not in cluster.node(THIRD)["spec"]
    assert {"Fenced", "RebuildIsDue", "Rebuilding", "Repaired"} <= cluster.events(THIRD).keys()
    watch.wait_for("round: success", since=len(watch.said().rpartition("have an update rebuild it")[0]))
    program.assert_settled()
