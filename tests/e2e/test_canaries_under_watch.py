"""`talostack watch` takes a canary through a long soak without keeping other work waiting."""

import json

import pytest

from support.command import Folder
from support.rack import machines_of, metal_declaration, rack
from support.watching import watching
from talostack.plan import canary_record

CLOUD = False
pytestmark = pytest.mark.thorough
CANARY, OTHER = "owl-general-1", "owl-general-2"


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    spec = metal_declaration("owl", 1, 2) | {"name": "owl", "rollout": {"canary": {"soak": "6h"}}}
    rack(lab, machines_of(spec))
    folder = Folder.declaring(lab, tmp_path_factory.mktemp("owl"), spec)
    folder.run("converge", "--yes")
    (folder.path / "kubeconfig").write_text(folder.run("kubeconfig").stdout)
    return folder


def kubectl(folder, *arguments):
    return json.loads(folder.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments, "-o", "json"))


def pending(folder):
    annotations = kubectl(folder, "get", "namespace", "kube-system")["metadata"]["annotations"]
    return canary_record.decode(annotations).pending


def soaked(folder):
    return canary.soaked if (canary := pending(folder)) else 0


def wait_for_more_soak(watch):
    before = soaked(watch.folder)
    watch.until(lambda: soaked(watch.folder) > before)


def test_a_soak_gives_way_to_edits_and_signals_and_a_dead_canary_stops_the_roll(lab, folder):
    since = len(lab.journal())
    with folder.editing() as spec:
        spec["nodeOverrides"] = {name: {"generation": 1} for name in (CANARY, OTHER)}
    # No round comes by the timetable, so each further one is the soak's own.
    with watching(folder, "--yes", interval="1h") as watch:
        watch.until(lambda: soaked(folder))
        with folder.editing() as spec:
            spec["controlPlane"]["labels"] = {"edited": "during-the-soak"}
        watch.until(lambda: "edited" in kubectl(folder, "get", "node", "owl-controlplane-1")["metadata"]["labels"])

        wait_for_more_soak(watch)
        watch.stop()
        watch.start()
        wait_for_more_soak(watch)

    # That watch was killed. Its update has to give way, or it would keep the lock.
    with watching(folder, "--yes") as watch:
        watch.wait_for(f"Soak the canary {CANARY} for the remaining 5h")
        wait_for_more_soak(watch)
        lab.fault(CANARY, "power-off")
        watch.wait_for(f"The canary {CANARY} failed its soak")
        watch.until(lambda: "TalostackCanaryFailed" in watch.alerts())
        watch.stop()
    assert {entry["node"] for entry in lab.journal()[since:] if entry["event"] in ("cordon", "reset")} == {CANARY}
