"""Data volumes outlive their entry, their node and their cluster, also in a stack whose state says to delete them.

The tests share one cluster, and run in order.
"""

import contextlib
from types import SimpleNamespace

import psutil
import pytest
import yaml

from releases import builds
from support.command import Folder
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import declaration
from support.workloads import immovable_pod
from talostack.errors import NotConfirmed

pytestmark = pytest.mark.thorough
# Its volumes were not retained by default.
RELEASE = "3332ccc"
FIRST, SECOND = "store-general-1", "store-general-2"
LIFE = ("cordon", "down", "detach", "uncordon")
ONE_GIB = {"sizeGb": 1}


@pytest.fixture(scope="module")
def made_by_the_release(lab, tmp_path_factory):
    if not builds.is_in_history(RELEASE):
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    programs = builds.install(RELEASE, tmp_path_factory.mktemp("release"))

    def make(name, spec):
        folder = Folder(lab, tmp_path_factory.mktemp(name))
        folder.tool(programs / "talostack", "init", name)
        (folder.path / "cluster.yaml").write_text(yaml.safe_dump({"name": name} | spec))
        folder.tool(programs / "talostack", "converge")
        return folder

    return make


@pytest.fixture(scope="module")
def folder(made_by_the_release):
    spec = declaration(control_planes=1)
    spec["workers"]["general"]["dataVolumes"] = {"db": ONE_GIB, "logs": dict(ONE_GIB)}
    return made_by_the_release("store", spec)


def volumes(lab, prefix="store"):
    found = sorted((each.name, each.id, each.status) for each in lab.openstack().block_storage.volumes())
    return [each for each in found if each[0].startswith(prefix)]


def free(lab):
    return [name for name, _, status in volumes(lab) if status == "available"]


def life_since(lab, start):
    lab.settle()
    return [(each["node"], each["event"]) for each in lab.journal()[start:] if each["event"] in LIFE]


def kill_with_family(process):
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def test_the_first_update_removes_a_node_and_an_entry_and_loses_no_volume(lab, folder):
    before, start = volumes(lab), len(lab.journal())
    with folder.editing() as spec:
        spec["workers"]["general"] |= {"count": 1, "dataVolumes": {"db": ONE_GIB}}
    assert f"{FIRST}: detach its volume logs (drain and reboot)" in folder.run("converge", "--yes").stdout
    assert [each[:2] for each in volumes(lab)] == [each[:2] for each in before]
    assert free(lab) == [f"{FIRST}-logs", f"{SECOND}-db", f"{SECOND}-logs"]
    assert [event for node, event in life_since(lab, start) if node == FIRST] == list(LIFE)
    assert "cluster: unchanged" in folder.run("plan").stdout

    with folder.editing() as spec:
        spec["workers"]["general"] |= {"count": 2, "dataVolumes": {"db": ONE_GIB, "logs": dict(ONE_GIB)}}
    folder.run("converge")
    assert volumes(lab) == before


@continues(test_the_first_update_removes_a_node_and_an_entry_and_loses_no_volume)
def test_a_roll_that_a_budget_stops_can_be_taken_back(lab, folder):
    before, start = volumes(lab), len(lab.journal())
    folder.run("kubeconfig", "kubeconfig")
    cluster = SimpleNamespace(
        kubectl=lambda *words: folder.tool("kubectl", "--kubeconfig", "kubeconfig", *words),
        apply=lambda *objects: lab.run(
            ["kubectl", "--kubeconfig", "kubeconfig", "apply", "-f", "-"],
            cwd=folder.path,
            stdin=yaml.safe_dump_all(objects),
        ),
    )
    with immovable_pod(cluster, SECOND):
        with folder.editing() as spec:
            del spec["workers"]["general"]["dataVolumes"]["logs"]
            spec["timeouts"]["drain"] = "10s"
        assert "lonely" in folder.run("converge", "--yes", status=1).stderr
    assert (free(lab), life_since(lab, start)[-2:]) == ([f"{FIRST}-logs"], [(SECOND, "cordon"), (SECOND, "uncordon")])
    with folder.editing() as spec:
        spec["workers"]["general"]["dataVolumes"]["logs"] = dict(ONE_GIB)
        spec["timeouts"]["drain"] = "90s"
    folder.run("converge", "--no-refresh")
    assert volumes(lab) == before


@continues(test_the_first_update_removes_a_node_and_an_entry_and_loses_no_volume)
def test_a_renamed_entry_waits_for_a_hold_and_then_goes_node_by_node_even_after_a_kill(lab, folder):
    before, start = volumes(lab), len(lab.journal())
    with folder.editing() as spec:
        spec["workers"]["general"]["dataVolumes"] = {"db": ONE_GIB, "log": dict(ONE_GIB)}
        spec["rollout"] = {"paused": True, "maxUnavailable": 2}
    said = folder.run("converge", "--yes").stdout
    assert (volumes(lab), life_since(lab, start)) == (before, [])
    assert f"{SECOND}: detach its volume logs: waits, as rollout.paused" in said

    with folder.editing() as spec:
        spec["rollout"]["paused"] = False
    with folder.started("converge", "--yes") as process:
        eventually(lambda: any(each["event"] == "down" for each in lab.journal()[start:]), 600)
        kill_with_family(process)
    folder.run("unlock", "--yes")
    folder.run("converge", "--yes", "--no-refresh")
    assert life_since(lab, start) == [(node, event) for node in (FIRST, SECOND) for event in LIFE]
    assert free(lab) == [f"{FIRST}-logs", f"{SECOND}-logs"]


@continues(test_a_renamed_entry_waits_for_a_hold_and_then_goes_node_by_node_even_after_a_kill)
def test_sweep_lists_retained_volumes_and_deletes_them_only_when_told(lab, folder):
    before = volumes(lab)
    listed = folder.run("sweep", "--yes").stdout
    assert [name for name, identifier, _ in before if identifier in listed] == [f"{FIRST}-logs", f"{SECOND}-logs"]
    assert "takes --yes" in folder.run("sweep", "--volumes", status=NotConfirmed.exit_code).stderr
    assert volumes(lab) == before
    folder.run("sweep", "--volumes", "--yes")
    assert volumes(lab) == [each for each in before if each[2] == "in-use"]
    assert "cluster: unchanged" in folder.run("plan", "--no-refresh").stdout


def test_a_destroy_keeps_the_volumes_and_sweep_finds_them_without_a_state(lab, made_by_the_release):
    spec, others = declaration(control_planes=1, workers=0), volumes(lab)
    spec["controlPlane"]["dataVolumes"] = {"db": ONE_GIB}
    folder = made_by_the_release("brief", spec)
    [(name, identifier, _)] = volumes(lab, "brief")
    folder.run("destroy", "--yes")
    assert volumes(lab, "brief") == [(name, identifier, "available")]
    assert identifier in folder.run("sweep").stdout
    folder.run("sweep", "--volumes", "--yes")
    assert (volumes(lab, "brief"), volumes(lab)) == ([], others)


def test_the_first_update_removes_the_last_pool_of_servers_and_keeps_its_volume(lab, made_by_the_release):
    spec = metal_declaration("mixed", control_planes=1, workers=0)
    spec["openstack"] = declaration()["openstack"] | {"network": {"cidr": "10.7.0.0/24"}}
    spec["workers"] = {"general": {"count": 1, "flavor": "medium", "dataVolumes": {"db": ONE_GIB}}}
    rack(lab, machines_of(spec))
    folder = made_by_the_release("mixed", spec)
    [(name, identifier, _)] = volumes(lab, "mixed")
    with folder.editing() as edited:
        del edited["openstack"], edited["workers"]
    for _ in range(2):
        folder.run("converge", "--yes", "--allow-loss", "pool/general")
        assert volumes(lab, "mixed") == [(name, identifier, "available")]
    assert identifier in folder.run("sweep", "--volumes", "--dry-run").stdout
