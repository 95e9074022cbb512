"""docs/how-to/backup.md, with a cluster.yaml. The tests share one cluster."""

import io
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml

from lab import environment
from lab.install import servers
from support import leaks, object_store
from support.command import Folder, plain
from support.hand_built import eventually
from support.manual import Reader, snippet
from support.scenarios import continues
from support.stack import declaration
from talostack.backup.client import age, archive

PROFILE = "strict"
CONTROL_PLANES, WORKER = [f"prod-controlplane-{number}" for number in (1, 2, 3)], "prod-general-1"
PASSPHRASE, WORD = "the passphrase of the backups", "an-unmistakable-word"
THE_LABS_S3 = {"https://s3.example.org": object_store.ENDPOINT}
ANOTHER_CLUSTERS = Path(__file__).parents[1] / "fixtures/backups/format-1.tar.age"
OWN_FOLDER = ".talostack-backups"
HARM = ("down", "reset", "apply", "bootstrap", "boot", "cordon", "upgrade")
IN_PARTS = """
import random, sys
from talostack.backup.client import s3, stores
content, store = random.Random(0).randbytes(s3.PART_SIZE + 1000), stores.at(sys.argv[1])
with store.drafting("large") as draft:
    draft.write(content)
with store.reading("large") as copy:
    print(copy.read() == content, *store.names())
"""


class Cluster(Folder):
    def kubectl(self, *arguments):
        """With the kubeconfig of the first day."""
        return self.tool("kubectl", "--kubeconfig", "kubeconfig", "--request-timeout=20s", *arguments)

    def talosctl(self, names, *arguments):
        nodes = ",".join(self.addresses[name] for name in names)
        return self.tool("talosctl", "--talosconfig", "talosconfig", "--nodes", nodes, *arguments)

    def servers(self):
        return {server.name: server.id for server in self.lab.openstack().compute.servers()}

    def begin(self):
        self._seen = len(self.lab.journal())

    def events(self, *kinds):
        """Since `begin`, as (node, event)."""
        return [(each["node"], each["event"]) for each in self.lab.journal()[self._seen :] if each["event"] in kinds]

    def restore_until(self, words, *arguments):
        with self.started("restore", "--yes", *arguments) as process:
            while words not in process.said():
                assert process.poll() is None, process.said()
                time.sleep(0.05)
            os.killpg(process.pid, signal.SIGKILL)
        return process.said()

    def assert_restored(self):
        """At once: a restore that has ended leaves nothing to wait for."""
        found = json.loads(self.kubectl("get", "configmaps,secrets", "--selector=mine", "-o", "json"))["items"]
        assert found == self.written
        ready = [line.split()[:2] for line in self.kubectl("get", "nodes", "--no-headers").splitlines()]
        assert ready == [[name, "Ready"] for name in (*CONTROL_PLANES, WORKER)]
        members = [line.split() for line in self.talosctl(CONTROL_PLANES[:1], "etcd", "members").splitlines()[1:]]
        assert sorted((row[2], row[-1]) for row in members) == [(name, "false") for name in CONTROL_PLANES]
        assert "restoring" not in self.talosctl(CONTROL_PLANES, "get", "machineconfig", "-o", "json")
        assert WORKER not in dict(self.events("down", "reset", "boot"))


@pytest.fixture(scope="module")
def cluster(lab, tmp_path_factory):
    path = os.pathsep.join([environment.for_caller(lab.state, "default")["PATH"], str(servers.age())])
    variables = object_store.VARIABLES | {"PATH": path, "TALOSTACK_BACKUP_PASSPHRASE": PASSPHRASE}
    cluster = Cluster(lab, tmp_path_factory.mktemp("prod"), **variables)
    spec = declaration(workers=1) | {"name": "prod"}
    spec["timeouts"]["safe"] = "10s"
    (cluster.path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (cluster.path / "secrets.yaml").touch(0o600)
    (cluster.path / "secrets.yaml").write_text("state: {passphrase: that of the state}")
    (cluster.path / "passphrase.txt").write_text(PASSPHRASE + "\n")
    cluster.run("converge")
    cluster.run("kubeconfig", "kubeconfig")
    cluster.run("talosconfig", "talosconfig")
    nodes = json.loads(cluster.kubectl("get", "nodes", "-o", "json"))["items"]
    cluster.addresses = {node["metadata"]["name"]: node["status"]["addresses"][0]["address"] for node in nodes}
    cluster.written = [write(cluster, kind, "kept") for kind in ("ConfigMap", "Secret")]
    return cluster


@pytest.fixture(scope="module")
def reader(lab, cluster, tmp_path_factory):
    with object_store.object_store(lab, tmp_path_factory.mktemp("s3")):
        yield Reader(lab, cluster.path, cluster.env | {"TALOSTACK_BACKUP_PASSPHRASE": None})


def write(cluster, kind, name):
    data = {"stringData" if kind == "Secret" else "data": {"word": WORD}}
    manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"mine": "yes"}}} | data
    (cluster.path / "object.json").write_text(json.dumps(manifest))
    return json.loads(cluster.kubectl("create", "-f", "object.json", "-o", "json"))


def backups(cluster, kind, folder="backups"):
    return sorted((cluster.path / folder).glob(f"prod-*-{kind}-*"))


def without_own_key(cluster):
    return Folder(cluster.lab, cluster.path, **cluster.env | {"TALOSTACK_BACKUP_PASSPHRASE": None})


def test_a_backup_in_a_folder_opens_with_age_and_tar(cluster, reader):
    output = reader.follow("backup.md#take-a-backup")
    (file,) = (cluster.path / "backups").iterdir()
    assert output.split()[-5:] == [
        f"backups/{file.name}", "manifest.json", "secrets.yaml", "declaration.json", "etcd.snapshot",
    ]  # fmt: skip
    assert file.stat().st_mode & 0o777 == 0o600
    assert WORD.encode() not in file.read_bytes()


@continues(test_a_backup_in_a_folder_opens_with_age_and_tar)
def test_a_backup_goes_to_s3_and_one_that_fails_leaves_nothing(lab, cluster, reader):
    reader.env["FILE"] = reader.follow("backup.md#to-s3", THE_LABS_S3).strip()
    (key,) = object_store.keys(lab)
    assert reader.env["FILE"] == f"s3://backups/{key}?endpoint={object_store.ENDPOINT}"

    place = f"s3://backups/other?endpoint={object_store.ENDPOINT}"
    wrong = Folder(lab, cluster.path, **reader.env | {"AWS_SECRET_ACCESS_KEY": "another-secret"})
    assert "SignatureDoesNotMatch" in wrong.run("backup", "--to", place, status=1).stderr
    assert cluster.tool(sys.executable, "-c", IN_PARTS, place) == "True large\n"


@continues(test_a_backup_goes_to_s3_and_one_that_fails_leaves_nothing)
def test_watch_takes_backups_and_deletes_only_its_own_oldest(lab, cluster, reader):
    recipient = cluster.tool("age-keygen", "-y", "backup.key").strip()
    before = object_store.keys(lab)
    with cluster.editing() as spec:
        spec.update(yaml.safe_load(snippet("backup.md#on-a-schedule", "yaml", THE_LABS_S3)))
        spec["backup"] |= {"recipients": [recipient], "every": "1s", "keep": 2}
    with cluster.started("watch", "--dry-run") as watch:
        eventually(lambda: "backup: deleted" in watch.said())
        watch.terminate()
        assert watch.wait(60) == 0
    taken = re.findall(r"backup: s3://backups/(\S+)\?", watch.said())
    kept = set(object_store.keys(lab))
    assert "failed" not in watch.said()
    assert taken[0] not in kept
    assert {*before, *taken[-2:]} <= kept


def test_an_upgrade_waits_for_its_backup_and_without_one_nothing_proceeds(cluster, reader):
    cluster.begin()
    with cluster.editing() as spec:
        spec["backup"], spec["deletionProtection"] = {"to": "cluster.yaml"}, True
        spec["workers"]["general"]["extensions"] = ["siderolabs/iscsi-tools"]
    output = without_own_key(cluster).run("converge", "--no-refresh", status=1).stderr
    assert "The backup before the upgrade failed, so nothing proceeds. No backup can be written" in output
    assert "give --no-backup" in output
    assert cluster.events(*HARM) == []

    with cluster.editing() as spec:
        del spec["backup"]
    screen = plain(without_own_key(cluster).in_terminal("converge", "--no-refresh", columns=200))
    (file,) = backups(cluster, "update", OWN_FOLDER)
    (cordon,) = (each for each in cluster.lab.journal() if each["event"] == "cordon")
    assert (WORKER, "upgrade") in cluster.events("upgrade")
    assert file.stat().st_mtime < cordon["time"]
    assert file.name in screen
    cluster.tool("git", "init", "--quiet")
    assert OWN_FOLDER not in cluster.tool("git", "status", "--short", "--untracked-files=all")


@pytest.mark.thorough
@continues(test_an_upgrade_waits_for_its_backup_and_without_one_nothing_proceeds)
def test_a_flag_lets_an_upgrade_go_without_a_backup(cluster):
    cluster.begin()
    with cluster.editing() as spec:
        spec["backup"], spec["workers"]["general"]["extensions"] = {"to": "cluster.yaml"}, []
    cluster.run("converge", "--no-refresh", "--no-backup")
    assert cluster.events("upgrade") == [(WORKER, "upgrade")]


@pytest.mark.thorough
@continues(test_an_upgrade_waits_for_its_backup_and_without_one_nothing_proceeds)
def test_a_dead_control_plane_is_rebuilt_only_after_a_backup(lab, cluster):
    lab.fault(CONTROL_PLANES[2], "power-off")
    cluster.begin()
    before = cluster.servers()
    with cluster.editing() as spec:
        spec["nodeOverrides"], spec["backup"] = {CONTROL_PLANES[2]: {"generation": 1}}, {"to": "cluster.yaml"}
    output = cluster.run("converge", "--no-refresh", "--yes", status=1).stderr
    assert f"The backup before the removal of {CONTROL_PLANES[2]} failed, so nothing proceeds" in output
    assert (cluster.events("etcd-leave", "reset", "apply", "cordon"), cluster.servers()) == ([], before)

    with cluster.editing() as spec:
        del spec["backup"]
    cluster.run("converge", "--no-refresh", "--yes")
    assert len(backups(cluster, "update", OWN_FOLDER)) == 2
    assert [name for name, server in cluster.servers().items() if server != before[name]] == CONTROL_PLANES[2:]


@continues(test_an_upgrade_waits_for_its_backup_and_without_one_nothing_proceeds)
def test_a_healthy_cluster_is_not_restored(cluster, reader):
    """The file is under the state's passphrase, and opens although another is set for backups."""
    cluster.begin()
    file = backups(cluster, "update", OWN_FOLDER)[0]
    assert "a healthy cluster is not restored" in cluster.run("restore", file, "--yes", status=1).stderr
    assert cluster.events(*HARM) == []


@continues(test_a_backup_in_a_folder_opens_with_age_and_tar)
def test_a_damaged_or_foreign_backup_is_refused_before_any_node_is_touched(lab, cluster, reader):
    """Two control planes die first, so that nothing but the file stands in the way."""
    write(cluster, "ConfigMap", "later")
    for name in CONTROL_PLANES[1:]:
        lab.fault(name, "power-off")
    cluster.begin()
    before, (file,) = cluster.servers(), backups(cluster, "manual")
    whole, middle = file.read_bytes(), file.stat().st_size // 2
    for damaged in (whole[:-1], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        (cluster.path / "damaged").write_bytes(damaged)
        output = cluster.run("restore", "damaged", "--identity", "backup.key", "--yes", status=2).stderr
        assert "it is cut short or altered" in output
    assert "a backup of another cluster" in cluster.run("restore", ANOTHER_CLUSTERS, "--yes", status=2).stderr
    assert (cluster.events("reset", "apply", "bootstrap", "boot"), cluster.servers()) == ([], before)


@pytest.mark.thorough
@continues(test_a_damaged_or_foreign_backup_is_refused_before_any_node_is_touched)
def test_a_survivor_is_backed_up_without_quorum(cluster):
    result = cluster.run("backup", "--to", "survivor")
    assert "may lack the latest writes" in result.stderr
    with (cluster.path / result.stdout.strip()).open("rb") as sealed:
        archive.read(sealed, age.Keys(PASSPHRASE), snapshot := io.BytesIO())
    assert b"/registry/configmaps/default/later" in snapshot.getvalue()


@continues(test_a_damaged_or_foreign_backup_is_refused_before_any_node_is_touched)
def test_with_two_of_three_dead_a_restore_that_is_killed_finishes_on_the_next_run(cluster):
    before, arguments = cluster.servers(), (backups(cluster, "manual")[0], "--identity", "backup.key")
    cluster.restore_until("etcd runs on", *arguments)
    assert "An earlier run has put this backup into etcd" in cluster.run("restore", "--yes", *arguments).stderr
    cluster.assert_restored()
    assert cluster.events("reset", "bootstrap") == [(CONTROL_PLANES[0], "reset"), (CONTROL_PLANES[0], "bootstrap")]
    assert sorted(name for name, server in cluster.servers().items() if server != before[name]) == CONTROL_PLANES[1:]


@pytest.mark.thorough
@continues(test_a_backup_goes_to_s3_and_one_that_fails_leaves_nothing)
def test_with_every_control_plane_deleted_the_old_kubeconfig_reads_the_same_values(lab, cluster, reader):
    """R45. The first restore loses its data to a reboot, which the second has to see for itself."""
    before, compute = cluster.servers(), lab.openstack().compute
    for name in CONTROL_PLANES:
        lab.fault(name, "power-off")
    for name in CONTROL_PLANES:
        compute.delete_server(before[name], force=True)
    eventually(lambda: list(cluster.servers()) == [WORKER])
    cluster.begin()
    cluster.restore_until("etcd runs on", reader.env["FILE"])
    wipe = ("--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=EPHEMERAL")
    cluster.talosctl(CONTROL_PLANES, "reset", *wipe)
    eventually(lambda: len(cluster.events("boot")) == 6)
    assert "though this cluster had one" in cluster.run("converge", "--no-refresh", "--yes", status=1).stderr

    output = reader.follow("backup.md#restore:1", answers=["y"])
    assert "A restore would:" in output
    assert "An earlier run" not in output
    cluster.assert_restored()
    assert cluster.events("down", "bootstrap")[-1] == (CONTROL_PLANES[0], "bootstrap")
    _, *later = (each["recover"] for each in lab.journal() if each["event"] == "bootstrap")
    assert set(later) == {True}

    cluster.begin()
    reader.follow("backup.md#restore:2")
    assert cluster.events("down", "bootstrap") == []
    assert "cluster: unchanged" in cluster.run("plan").stdout


@continues(test_a_backup_in_a_folder_opens_with_age_and_tar)
def test_no_secret_is_in_any_output_or_in_the_state(cluster, reader):
    file = backups(cluster, "manual")[0]
    bundle = cluster.tool("sh", "-c", 'age -d -i backup.key "$0" | tar -xO secrets.yaml', file)
    places = leaks.files_under(cluster.path / ".talostack")
    places["output"] = "".join([*cluster.transcript, *reader.transcript])
    assert leaks.leaked(leaks.needles(bundle, PASSPHRASE, object_store.SECRET), places) == []


@continues(test_an_upgrade_waits_for_its_backup_and_without_one_nothing_proceeds)
def test_destroy_lifts_the_protection_and_needs_no_living_node(lab, cluster):
    assert "Delete that line" in cluster.run("destroy", "--yes", status=2).stderr
    with cluster.editing() as spec:
        del spec["deletionProtection"]
    for name in cluster.servers():
        lab.fault(name, "power-off")
    assert "go without a last backup" in cluster.run("destroy", status=3).stderr
    assert "No backup is taken, as no control plane answers" in cluster.run("destroy", "--yes").stderr
    assert (cluster.servers(), lab.openstack().network.find_network("prod")) == ({}, None)
    assert backups(cluster, "update", OWN_FOLDER)
