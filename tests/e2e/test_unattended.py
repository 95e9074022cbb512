"""A cut file, and a --yes that nobody reads. The tests share one cluster."""

import pytest
import yaml

from support.command import Folder, plain
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import declaration

pytestmark = pytest.mark.thorough
FIRST, SECOND = "night-general-1", "night-general-2"
NAMES = f"pool/general,dataVolume/{FIRST}-db,dataVolume/{SECOND}-db"


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    folder = Folder(lab, tmp_path_factory.mktemp("night"))
    folder.run("init", "night")
    spec = {"name": "night"} | declaration(control_planes=1)
    spec["workers"]["general"]["dataVolumes"] = {"db": {"sizeGb": 1, "retain": False}}
    whole = yaml.safe_dump(spec)
    (folder.path / "whole.yaml").write_text(whole)
    (folder.path / "cut.yaml").write_text(whole.partition("workers:")[0])
    put(folder, "whole.yaml")
    folder.run("converge")
    return folder


def put(folder, name):
    (folder.path / "cluster.yaml").write_text((folder.path / name).read_text())


def in_cloud(lab):
    cloud = lab.openstack()
    return sorted(each.name for each in (*cloud.compute.servers(), *cloud.block_storage.volumes()))


def cordoned(lab):
    lab.settle()
    return [each["node"] for each in lab.journal() if each["event"] == "cordon"]


def next_words(watch, since, *words):
    """All that it has said from `since` on, once that has one of the words."""
    eventually(lambda: any(each in watch.said()[since:] for each in words) or watch.poll() is not None, 600)
    return watch.said()[since:]


def test_a_file_that_is_cut_under_watch_loses_nothing_whether_it_comes_back_or_not(lab, folder):
    before = in_cloud(lab)
    with folder.started("watch", "--yes", "--interval", "3s") as watch:
        since = len(next_words(watch, 0, "round: "))
        put(folder, "cut.yaml")
        next_words(watch, since, "waiting until the files", "Plan for")
        put(folder, "whole.yaml")
        since = len(watch.said())
        said = next_words(watch, since, "round: ")
        assert (in_cloud(lab), cordoned(lab)) == (before, [])
        assert "round: success" in said

        put(folder, "cut.yaml")
        said = next_words(watch, since, "round: failure")
        assert f"allowLoss: [{NAMES.replace(',', ', ')}]" in said
        watch.terminate()
        watch.wait(120)
    assert f"--allow-loss {NAMES}" in folder.run("converge", "--yes", "--no-refresh", status=3).stderr
    assert (in_cloud(lab), cordoned(lab)) == (before, [])


def test_a_file_that_changes_in_the_middle_of_a_run_stops_the_next_removal(lab, folder):
    before = in_cloud(lab)
    put(folder, "cut.yaml")
    with folder.editing() as spec:
        check = f'[ "$TALOSTACK_NODE" != {FIRST} ] || cp {folder.path}/whole.yaml {folder.path}/cluster.yaml'
        spec["rollout"] = {"checks": [check]}
    said = folder.run("converge", "--yes", "--no-refresh", "--allow-loss", NAMES, status=1).stderr
    assert "cluster.yaml changed after the plan was made" in said
    assert (in_cloud(lab), cordoned(lab)) == (before, [SECOND])


def test_entries_in_the_file_are_consent_and_are_named_once_they_cover_nothing(lab, folder):
    put(folder, "cut.yaml")
    with folder.editing() as spec:
        spec["rollout"] = {"allowLoss": NAMES.split(",")}
    assert "covers nothing" not in folder.run("converge", "--yes", "--no-refresh").stderr
    assert in_cloud(lab) == ["night-controlplane-1"]
    assert f"rollout.allowLoss has {NAMES.replace(',', ', ')}, which" in folder.run("plan", "--no-refresh").stderr


@continues(test_entries_in_the_file_are_consent_and_are_named_once_they_cover_nothing)
def test_a_downgrade_is_called_one_and_asks(lab, folder):
    with folder.editing() as spec:
        spec["talos"]["version"], spec["kubernetes"]["version"] = "v1.12.5", "1.34.2"
        spec["rollout"] = {"allowLoss": ["*", "downgrade/talos/v1.12.4"]}
    refused = folder.run("converge", "--yes", "--no-refresh", status=3)
    assert "downgrade Talos v1.12.6 -> v1.12.5" in refused.stdout
    assert "Downgrade to Kubernetes 1.34.2" in refused.stdout
    assert "upgrade" not in refused.stdout + refused.stderr
    assert "[downgrade/talos/v1.12.5, downgrade/kubernetes/1.34.2]" in refused.stderr
    assert "night-controlplane-1" not in cordoned(lab)

    screen = plain(folder.in_terminal("converge", "--no-refresh", answer="y"))
    assert "downgrade Talos to v1.12.5" in screen.partition("This cannot be undone")[2]
    assert "before the upgrade" not in screen
    (node,) = folder.data("status")["nodes"]
    assert (node["talos"], node["kubernetes"]) == ("v1.12.5", "1.34.2")
