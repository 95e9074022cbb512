"""Two runners on one PostgreSQL backend, watch, and a program of the user's own."""

import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from lab.install import servers
from support.command import Folder
from support.hand_built import eventually
from support.postgres import PASSWORD, postgres
from support.rack import machines_of, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack

CLOUD = False
# A node may not set this label, so only Talostack can put it back.
ROLE = "node-role.kubernetes.io/edge"
SPEC = {
    "name": "iron",
    "talos": {"version": "v1.12.5"},
    "kubernetes": {"version": "1.34.3", "endpoint": "192.0.2.11", "imageMaxAge": "7d"},
    "controlPlane": {"machines": {"iron-a": {"address": "192.0.2.11", "installDisk": "/dev/sda"}}},
    "labels": {ROLE: "platform"},
    "timeouts": TIMEOUTS,
}
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode(), end='')"
# Only in the provider, which decides. A step's certificates would not be valid yet.
ELEVEN_MONTHS_ON = """
import sys

if "talostack.plugin.server" in " ".join(sys.orig_argv):
    from datetime import UTC, datetime, timedelta
    from talostack.nodes import pacing

    pacing.now = lambda: datetime.now(UTC) + timedelta(days=340)
"""
PROGRAM = """
import pulumi_talostack as talostack

talostack.TalosCluster(
    "own",
    labels={"node-role.kubernetes.io/edge": "own"},
    talos={"version": "v1.12.6"},
    kubernetes={"version": "1.34.3", "endpoint": "192.0.2.21"},
    control_plane={"machines": {"own-a": {"address": "192.0.2.21", "install_disk": "/dev/sda"}}},
)
"""


@pytest.fixture(scope="module")
def first(lab, tmp_path_factory):
    rack(lab, machines_of(SPEC), "v1.12.5")
    with postgres(lab, tmp_path_factory.mktemp("postgres")) as url:
        folder = Folder(lab, tmp_path_factory.mktemp("first"))
        folder.run("init", "iron")
        with folder.editing() as spec:
            spec.clear()
            spec.update(SPEC)
        with folder.editing("secrets.yaml") as secrets:
            secrets["state"]["backend"] = url
        folder.run("converge")
        folder.run("kubeconfig", "kubeconfig")
        folder.run("talosconfig", "talosconfig")
        yield folder


def kubectl(folder, *arguments):
    return folder.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments)


def metrics(folder):
    return folder.tool(sys.executable, "-S", "-c", FETCH, "http://127.0.0.1:9843/metrics")


def value(folder, metric):
    found = re.search(rf"^talostack_{metric}\{{.*\}} (\S+)$", metrics(folder), re.MULTILINE)
    return found and float(found[1])


def upgrades(lab):
    return [entry["node"] for entry in lab.journal() if entry["event"] == "upgrade"]


def age_limit(folder):
    config = folder.tool("talosctl", "--talosconfig", "talosconfig", "get", "machineconfig", "v1alpha1", "-o", "yaml")
    return re.search(r"imageMaximumGCAge: \W*(\w+)", config)[1]


@pytest.mark.thorough
def test_prune_images_gives_way_to_an_update_that_starts_later(first):
    with first.started("prune-images", "--yes") as pruning:
        eventually(lambda: "kubelets to clean up" in pruning.said() or pruning.poll() is not None)
        with first.editing() as spec:
            spec["kubernetes"]["version"] = "1.34.4"
        first.run("converge")
        assert pruning.wait(30) == 4
    assert age_limit(first) == "604800s"
    assert "images" not in kubectl(first, "get", "namespace", "kube-system", "-o", "yaml")


@pytest.mark.thorough
def test_prune_images_restores_the_limit_when_interrupted_and_a_kill_leaves_drift(first):
    for how, status, limit in ((signal.SIGINT, 130, "604800s"), (signal.SIGKILL, -signal.SIGKILL, "2m0s")):
        with first.started("prune-images", "--yes") as pruning:
            eventually(lambda: "kubelets to clean up" in pruning.said() or pruning.poll() is not None)
            assert age_limit(first) == "2m0s"
            pruning.send_signal(how)
            assert pruning.wait(120) == status
        assert age_limit(first) == limit


def test_watch_repairs_hand_edits_waits_for_its_window_and_stops_cleanly(lab, first):
    later = datetime.now(UTC) + timedelta(hours=6)
    kubectl(first, "label", "node", "iron-a", f"{ROLE}=mine", "--overwrite")
    with first.editing() as spec:
        spec["talos"]["version"] = "v1.12.6"
        spec["rollout"] = {
            "windows": [{"cron": f"0 {later.hour} * * *", "duration": "1h"}],
            "checks": [f"touch {first.path}/asked; test -e {first.path}/go"],
        }
    with first.started("watch", "--interval", "2s") as watch:
        eventually(lambda: "round: " in watch.said() or watch.poll() is not None, 240)
        assert "round: success" in watch.said()
        assert f"{ROLE}=platform" in kubectl(first, "get", "nodes", "--show-labels")
        assert age_limit(first) == "604800s"
        assert "no rollout window is open" in watch.said()
        assert (value(first, "waiting"), value(first, "nodes_in_sync"), upgrades(lab)) == (1, 0, [])
        subprocess.run([servers.promtool(), "check", "metrics"], input=metrics(first), text=True, check=True)

        with first.editing() as spec:
            spec["rollout"]["windows"][0]["cron"] = "* * * * *"
        eventually((first.path / "asked").exists, 240)
        # The update has pulled its installer, and no node is out of service yet.
        first.run("prune-images", "--yes", "--wait", "1s", status=4)
        watch.terminate()
        assert watch.wait(120) == 0
    assert "Traceback" not in watch.said()


@continues(test_watch_repairs_hand_edits_waits_for_its_window_and_stops_cleanly)
def test_two_runners_never_roll_at_once(lab, first, tmp_path):
    """Both start together. The one that has the lock cannot end until the other has given way."""
    second = Folder(lab, shutil.copytree(first.path, tmp_path / "second"))
    with first.started("converge") as one, second.started("converge") as other:
        loser = eventually(lambda: next((each for each in (one, other) if each.poll() is not None), None), 240)
        assert (loser.returncode, upgrades(lab)) == (4, [])
        assert eventually(lambda: "holds the stack's lock" in loser.said(), 5)
        (first.path / "go").touch()
        statuses = sorted([one.wait(240), other.wait(240)])
    if statuses == [4, 4]:  # Each saw the other's lock.
        first.run("converge")
    else:
        assert statuses == [0, 4]
    assert upgrades(lab) == ["iron-a"]
    assert PASSWORD not in "".join(first.transcript + second.transcript)


def test_converge_renews_the_admin_certificates_in_the_second_half_of_their_life(lab, first, tmp_path):
    before = first.run("kubeconfig").stdout
    (tmp_path / "sitecustomize.py").write_text(ELEVEN_MONTHS_ON)
    lab.run(["talostack", "converge", "--no-refresh"], cwd=first.path, env=first.env | {"PYTHONPATH": str(tmp_path)})
    assert first.run("kubeconfig").stdout != before
    first.run("kubeconfig", "kubeconfig", "--yes")
    assert "iron-a" in kubectl(first, "get", "nodes")


@pytest.mark.thorough
def test_the_commands_that_read_work_on_a_program_that_exports_nothing(lab, tmp_path):
    rack(lab, {"own-a": {"address": "192.0.2.21"}})
    (tmp_path / "Pulumi.yaml").write_text("name: own\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(PROGRAM)
    Stack(lab, tmp_path).up()
    folder = Folder(lab, tmp_path)
    folder.env = {}
    assert [(node["name"], node["phase"]) for node in folder.data("status")["nodes"]] == [("own-a", "ready")]
    folder.run("kubeconfig", "kubeconfig")
    kubectl(folder, "label", "node", "own-a", f"{ROLE}-")
    (finding,) = folder.data("check", "--no-releases", status=1)["findings"]
    assert (finding["kind"], finding["message"][:6]) == ("drift", "own-a:")
    with folder.started("watch", "--dry-run") as watch:
        eventually(lambda: "round: " in watch.said() or watch.poll() is not None, 240)
        assert value(folder, "drift") == 1
    assert ROLE not in kubectl(folder, "get", "nodes", "--show-labels")
