"""The tutorial on one control plane, and between its steps the rest of the `talostack` command.

Its upgrade is left to test_tutorial.py.
"""

import io
import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest
import yaml

from support import rancher
from support.command import Folder, plain
from support.manual import Reader, snippet
from support.real_cloud import openstack_client
from support.scenarios import continues
from support.stack import CALLERS, EXAMPLES
from talostack.backup.client import age, archive
from unit.declarations import merged

NODES = CONTROL_PLANE, WORKER, LAST_WORKER = ["tour-controlplane-1", "tour-general-1", "tour-general-2"]
MARKER = "a-value-from-secrets-yaml"


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    """It has the sample add-on installed, and no cloud credential in its environment."""
    packages, uv = tmp_path_factory.mktemp("packages"), Path(sys.executable).with_name("uv")
    offline = ["--offline", "--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable]
    lab.run([uv, "pip", "install", *offline, "--target", packages, EXAMPLES / "plugin"])
    without = {"OS_CLOUD": None, "OS_CLIENT_CONFIG_FILE": None}
    return Folder(lab, tmp_path_factory.mktemp("operator") / "tour", PYTHONPATH=str(packages), **without)


@pytest.fixture(scope="module")
def reader(lab, folder):
    """Its OS_CLOUD names no cloud, so it is the credential in secrets.yaml that counts."""
    folder.path.rmdir()
    return Reader(lab, folder.path.parent, folder.env)


@pytest.fixture(scope="module")
def mock(lab, tmp_path_factory):
    with rancher.serving(lab, tmp_path_factory.mktemp("rancher")) as served:
        yield served


def servers(lab):
    return sorted(server.name for server in lab.openstack().compute.servers())


def edit_as_shown(folder, address):
    with folder.editing() as spec:
        spec |= merged(spec, yaml.safe_load(snippet(address)))


@pytest.mark.anywhere
def test_the_checklists_commands_show_what_the_declaration_names(lab, tmp_path):
    (tmp_path / "openstack").symlink_to(openstack_client())
    reader = Reader(lab, tmp_path, {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    shown = reader.follow("real-cloud.md#checklist", {"mycloud": '"${OS_CLOUD-}"'})
    for name in (lab.inputs["openstack"]["externalNetwork"], lab.inputs["controlPlane"]["flavor"], "In Use"):
        assert f" {name} " in shown


def test_init_an_edit_and_a_plan_make_nothing(lab, folder, reader):
    reader.follow("tutorial.md#declare-it")
    file, auth = (
        folder.path / "cluster.yaml",
        yaml.safe_load(lab.state.clouds_yaml.read_text())["clouds"]["demo"]["auth"],
    )
    edits = {"CHANGE-ME": CALLERS, "m1.medium": "medium", "m1.large": "medium", "count: 3": "count: 1"}
    text = file.read_text()
    for old, new in (edits | {"# inventory:\n#  ": "inventory:\n "}).items():
        text = text.replace(old, new, 1)
    file.write_text(text)
    with folder.editing("secrets.yaml") as secrets:
        secrets["talos"] = {"configPatches": [{"machine": {"nodeAnnotations": {"note": MARKER}}}]}
        secrets["cloud"] = {
            "authUrl": auth["auth_url"],
            "applicationCredentialId": auth["application_credential_id"],
            "applicationCredentialSecret": auth["application_credential_secret"],
            "caFile": str(lab.state.ca_certificate),
        }
    output = folder.run("plan").stdout
    assert f"{WORKER}: join" in output
    assert "inventory: skipped, as the cluster is not created yet" in output
    assert servers(lab) == []


@continues(test_init_an_edit_and_a_plan_make_nothing)
def test_an_image_is_uploaded_ahead_and_the_cluster_boots_it(lab, folder, reader):
    (image,) = folder.data("image", "upload")["uploaded"]
    assert "inventory: updated" in reader.follow("tutorial.md#build-it")
    assert re.findall(r"(\S+) +Ready ", reader.follow("tutorial.md#use-it")) == servers(lab) == NODES
    assert stat.S_IMODE((folder.path / "kubeconfig").stat().st_mode) == 0o600
    assert LAST_WORKER in (folder.path / "hosts").read_text()
    assert [(each["name"], each["usedBy"]) for each in folder.data("image", "list")] == [(image, NODES)]
    assert f"in use by {CONTROL_PLANE}" in folder.run("image", "remove", image, "--yes", status=1).stderr


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_converge_shows_a_patch_and_draws_a_live_table(folder):
    edit_as_shown(folder, "tutorial.md#change-it")
    screen = plain(folder.in_terminal("converge", "--no-refresh", "--only", "cluster"))
    assert snippet("tutorial.md#change-it", "text") in screen
    assert all(words in screen for words in ("KUBERNETES", "working", "cluster: updated"))


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_status_and_doctor_see_every_node(folder):
    status = folder.data("status")
    seen = [(node["name"], node["phase"], node["talos"], node["kubernetes"]) for node in status["nodes"]]
    assert seen == [(name, "ready", "v1.12.6", "1.34.3") for name in NODES]
    assert (status["cloud"]["project"], status["resources"]["Instance"]) == ("demo", 3)
    assert status["addons"] == {"inventory": {"file": "hosts", "nodes": 3}}
    assert f"{CONTROL_PLANE} (leader)" in plain(folder.in_terminal("status"))
    report = folder.data("doctor")
    assert {"credentials", "quota and plan", WORKER, "etcd"} < {link["name"] for link in report["links"]}
    assert (report["cloud"]["offer"]["zones"], report["cloud"]["offer"]["unread"]) == (["az1", "az2"], {})


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_check_finds_each_kind_of_trouble(folder):
    folder.tool("kubectl", "--kubeconfig", "kubeconfig", "cordon", CONTROL_PLANE)
    with folder.editing() as spec:
        spec["workers"]["general"]["labels"] = {"team": "shop"}
    (folder.path / "hosts").write_text("")
    verdict = folder.data("check", "--expiry", "400d", status=1)
    assert {each["kind"] for each in verdict["findings"]} == {"certificate", "drift", "cordon", "release", "inventory"}
    assert "Newer Kubernetes releases are not known" in verdict["warnings"][-1]
    folder.tool("kubectl", "--kubeconfig", "kubeconfig", "uncordon", CONTROL_PLANE)


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_a_deletion_needs_a_yes(lab, folder, reader):
    edit_as_shown(folder, "tutorial.md#shrink-it")
    assert f"remove the node {LAST_WORKER}" in folder.run("converge", "--no-refresh", status=3).stderr
    assert servers(lab) == NODES
    assert "All is well." in reader.follow("tutorial.md#shrink-it", answers=["y"])
    assert servers(lab) == (folder.path / "hosts").read_text().split()[1::2] == [CONTROL_PLANE, WORKER]


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_a_lost_state_or_another_projects_credential_creates_no_duplicate(lab, folder, tmp_path):
    clone = Folder(lab, tmp_path, **folder.env)
    for name in ("cluster.yaml", "secrets.yaml"):
        shutil.copy(folder.path / name, tmp_path)
    assert "that this state does not know" in clone.run("converge", status=2).stderr
    shutil.copytree(folder.path / ".talostack", tmp_path / ".talostack", dirs_exist_ok=True)
    clone.env["OS_CLIENT_CONFIG_FILE"] = str(lab.state.clouds_yaml)
    with clone.editing("secrets.yaml") as secrets:
        secrets["cloud"] = {"name": "tight"}
    assert "Use the cluster's credential" in clone.run("destroy", "--yes", status=2).stderr


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_one_of_our_own_add_ons_uses_the_same_api(folder, mock):
    with folder.editing() as spec, folder.editing("secrets.yaml") as secrets:
        spec["rancher"] = {"url": rancher.URL, "caCertificate": mock.ca}
        secrets["rancher"] = {"token": rancher.TOKEN}
    assert "rancher: updated" in folder.run("converge", "--only", "rancher").stdout
    assert mock.cluster("tour")


@continues(test_an_image_is_uploaded_ahead_and_the_cluster_boots_it)
def test_no_secret_is_in_any_output_or_in_the_state(folder, reader):
    secrets = yaml.safe_load((folder.path / "secrets.yaml").read_text())
    state = [file.read_text() for file in (folder.path / ".talostack").rglob("*.json")]
    assert state
    for secret in (
        MARKER,
        rancher.TOKEN,
        secrets["state"]["passphrase"],
        secrets["cloud"]["applicationCredentialSecret"],
    ):
        assert not any(secret in text for text in [*state, *folder.transcript, *reader.transcript])


@continues(test_a_deletion_needs_a_yes)
def test_destroy_tells_what_stays_and_stops_if_its_backup_fails(lab, folder):
    staying, _, going = plain(folder.in_terminal("destroy", answer="n", status=3)).partition("This cannot be undone")
    staying = staying.partition("These stay:")[2]
    assert all(words in staying for words in ("boot images", "Kubernetes's claims", ".talostack-backups"))
    assert re.search(rf"delete Instance .*{WORKER}-server", going)
    (folder.path / ".talostack-backups").touch()
    assert "give --no-backup" in folder.run("destroy", "--yes", status=1).stderr
    (folder.path / ".talostack-backups").unlink()
    assert (servers(lab), (folder.path / "hosts").exists()) == ([CONTROL_PLANE, WORKER], True)


@continues(test_a_deletion_needs_a_yes)
@continues(test_one_of_our_own_add_ons_uses_the_same_api)
def test_destroy_takes_a_backup_and_the_add_ons_first(lab, folder, reader):
    shown = reader.follow("tutorial.md#remove-it", answers=["y"])
    (file,) = (folder.path / ".talostack-backups").glob("tour-*-destroy-*")
    passphrase = yaml.safe_load((folder.path / "secrets.yaml").read_text())["state"]["passphrase"]
    archive.read(io.BytesIO(file.read_bytes()), age.Keys(passphrase), snapshot := io.BytesIO())
    assert b"/registry/deployments/default/web" in snapshot.getvalue()
    assert re.findall(r"^(\w+): removed$", shown, re.M) == ["inventory", "rancher", "cluster"]
    assert (servers(lab), (folder.path / "hosts").exists()) == ([], False)
    (image,) = lab.openstack().image.images()
    assert image.id in shown
    folder.run("image", "remove", image.id, "--yes")
    assert list(lab.openstack().image.images()) == []
