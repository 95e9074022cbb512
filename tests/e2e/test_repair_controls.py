"""What stops a repair, and `talostack repair`, with a cluster.yaml. The tests share one cluster."""

import pytest

from support.command import Folder
from support.manual import Reader
from support.repairing import Onlooker
from support.stack import declaration
from support.watching import watching

pytestmark = pytest.mark.thorough
WORKER = "prod-general-1"


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    spec, path = {"name": "prod", "repair": {"after": "10s"}} | declaration(1, 1), tmp_path_factory.mktemp("prod")
    spec["rollout"] = {"checks": [f"touch {path}/asked; test -e {path}/go"]}
    spec["timeouts"]["check"] = "1h"
    folder = Folder.declaring(lab, path, spec)
    folder.run("converge")
    return folder


@pytest.fixture
def cluster(folder, tmp_path):
    return Onlooker(folder, tmp_path)


def test_a_hold_a_pause_and_the_brake_each_keep_a_server_in_error_from_its_reboot(lab, folder, cluster):
    with watching(folder, interval="1h") as watch:
        watch.wait_for("round: success")
        with folder.editing() as spec:
            spec["nodeOverrides"] = {WORKER: {"hold": True}}
        lab.fault(WORKER, "server-error")
        watch.wait_for("It has a hold")
        watch.until(lambda: not cluster.readiness(WORKER)[0])
        _, lost = cluster.readiness(WORKER)
        watch.until(lambda: watch.value("last_look_timestamp_seconds") > lost + 50)
        assert "has hold" in folder.run("repair", WORKER, "--yes", status=1).stderr

        with folder.editing() as spec:
            spec["nodeOverrides"], spec["rollout"]["paused"] = {}, True
        watch.wait_for("No node is repaired, as rollout.paused is set")
        cluster.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake=test")
        with folder.editing() as spec:
            spec["rollout"]["paused"] = False
        watch.wait_for("No node is repaired, as the brake is on")
        assert cluster.orders() == []

        cluster.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")
        watch.wait_for(f"{WORKER}: it is Ready again")
    assert (cluster.orders(), cluster.server(WORKER).status) == ([(WORKER, "hard-reboot")], "ACTIVE")
    assert "its server is in ERROR" in cluster.events(WORKER)["HardRebooting"]


def test_a_person_repairs_a_node_and_clears_its_record(lab, folder, cluster):
    reader = Reader(lab, folder.path, folder.env)
    assert "nothing to repair" in folder.run("repair", WORKER).stdout
    lab.fault(WORKER, "hang")
    assert f"{WORKER}: hard-reboot its server" in folder.run("repair", WORKER, "--dry-run").stdout
    assert "--yes" in folder.run("repair", WORKER, status=3).stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(folder.env, "OS_CLOUD", "tight")
        assert "the cloud credential is for the project tight" in folder.run("repair", WORKER, "--yes", status=1).stderr
    assert cluster.orders() == []

    assert "it is Ready again" in reader.follow("healing.md#repair-a-node-by-hand", answers=["y"])
    assert (cluster.readiness(WORKER)[0], cluster.orders()) == (True, [(WORKER, "hard-reboot")])
    assert "Repaired" in reader.follow("healing.md#see-what-was-done", {"kubectl": cluster.command})
    assert "forget its repair" in reader.follow("healing.md#when-a-repair-fails", answers=["y"])
    assert "no repair to clear" in folder.run("repair", WORKER, "--clear").stdout


def test_a_node_is_rebooted_while_a_round_of_watch_is_stuck(lab, folder, cluster):
    folder.run("repair", WORKER, "--clear", "--yes")
    with folder.editing() as spec:
        spec["rollout"]["applyMode"] = "reboot"
        spec["nodeOverrides"] = {WORKER: {"configPatches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]}}
    with watching(folder, interval="10s") as watch:
        watch.until((folder.path / "asked").exists)
        lab.fault(WORKER, "hang")
        watch.wait_for(f"{WORKER}: it is Ready again")
        assert "round: " not in watch.said() and cluster.orders() == [(WORKER, "hard-reboot")]
        (folder.path / "go").touch()
        watch.wait_for("round: success")
        watch.stop()
