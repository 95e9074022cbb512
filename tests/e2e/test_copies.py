"""Two copies of one state: one run at a time, and none from the older copy."""

import contextlib
import copy
import json
import os
import shutil
import signal
import threading

import pytest
import yaml

from support.command import Folder
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import guarded_deployment, immovable_pod

pytestmark = pytest.mark.thorough
OLDER, HELD = "This state is older than the cluster", "Another run holds the cluster's lease"
WORKER = "iron-general-1"
GATE = 'touch "$GATE.asked"; until [ -e "$GATE" ]; do sleep 0.2; done'


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    folder = Folder(lab, tmp_path_factory.mktemp("shop"))
    (folder.path / "cluster.yaml").write_text(yaml.safe_dump(declaration(1, 0, "v1.12.5") | {"name": "shop"}))
    (folder.path / "secrets.yaml").write_text(yaml.safe_dump({"state": {"passphrase": "a long passphrase"}}))
    (folder.path / "secrets.yaml").chmod(0o600)
    folder.run("converge")
    folder.run("kubeconfig", "kubeconfig")
    return folder


def copy_of(folder, path):
    return Folder(folder.lab, shutil.copytree(folder.path, path / "copy"))


def events(lab, kind):
    return [entry["node"] for entry in lab.journal() if entry["event"] == kind]


def test_a_copy_from_before_an_upgrade_neither_takes_it_back_nor_destroys(lab, shop, tmp_path):
    old = copy_of(shop, tmp_path)
    with shop.editing() as spec:
        spec["talos"]["version"] = "v1.12.6"
    shop.run("converge")
    for command in (["converge"], ["destroy", "--yes"]):
        said = old.run(*command, status=2).stderr
        assert OLDER in said
        assert "`talostack recover`" in said
    assert events(lab, "upgrade") == ["shop-controlplane-1"]
    assert len(list(lab.openstack().compute.servers())) == 1


def test_of_two_copies_that_add_a_worker_at_once_one_is_refused(lab, shop, tmp_path):
    with shop.editing() as spec:
        spec["workers"] = {"general": {"count": 1, "flavor": "medium"}}
    other = copy_of(shop, tmp_path)
    with shop.started("converge") as one, other.started("converge") as two:
        statuses = [one.wait(900), two.wait(900)]
    cloud = lab.openstack()
    made = [list(cloud.compute.servers(name="shop-general-1")), list(cloud.network.ports(name="shop-general-1"))]
    assert list(map(len, made)) == [1, 1]
    # Which refusal it meets depends on how far the other has come.
    assert sorted(statuses) in ([0, 2], [0, 4])
    if statuses[0]:
        shop.path = other.path


@continues(test_a_copy_from_before_an_upgrade_neither_takes_it_back_nor_destroys)
@continues(test_of_two_copies_that_add_a_worker_at_once_one_is_refused)
def test_an_interrupted_command_names_the_node_that_it_left_cordoned(shop):
    def kubectl(*arguments):
        return shop.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments)

    (shop.path / "pod.yaml").write_text(yaml.safe_dump_all(guarded_deployment("lonely", 1, "shop-general-1")))
    kubectl("apply", "-f", "pod.yaml")
    eventually(lambda: kubectl("get", "pdb", "lonely", "-o", "jsonpath={.status.currentHealthy}") == "1")
    with shop.editing() as spec:
        spec["workers"]["general"]["talosVersion"] = "v1.12.7"
    with shop.started("converge", "--yes", "--no-backup") as command:
        eventually(lambda: "draining shop-general-1" in command.said() or command.poll() is not None, 600)
        command.terminate()
        assert command.wait(300) == 143
    assert "This run left nodes cordoned: shop-general-1" in command.said()
    shop.run("destroy", "--yes", "--no-backup")


def backend(folder):
    return {"PULUMI_BACKEND_URL": folder.as_uri(), "GATE": str(folder / "gate")}


@pytest.fixture(scope="module")
def iron(lab, tmp_path_factory):
    spec = metal_declaration("iron", 1, 1, "v1.12.5") | {"deletionProtection": False}
    spec["rollout"] = {"checks": [GATE], "backup": False}
    rack(lab, machines_of(spec), "v1.12.5")
    folder = tmp_path_factory.mktemp("iron")
    stack = Stack(lab, folder, {"iron": spec}, env=backend(folder))
    stack.up()
    stack.save_credentials()
    stack.assert_settled()
    return stack


def fork(stack, path):
    """As on a colleague's machine, but for the plugins."""
    other = copy.copy(stack)
    other.folder = shutil.copytree(stack.folder, path, ignore=shutil.ignore_patterns("locks"))
    other.clusters, other.env = copy.deepcopy(stack.clusters), backend(other.folder)
    return other


def leases(stack):
    every = json.loads(stack.kubectl("get", "leases", "-n", "kube-system", "-o", "json"))["items"]
    return [each["metadata"]["name"] for each in every if each["metadata"]["name"].startswith("talostack-")]


@contextlib.contextmanager
def updating(stack):
    lines = []
    with stack.spawn("pulumi", "up", "--yes", "--skip-preview", "--stack", stack.name, "--non-interactive") as process:
        streams = (process.stdout, process.stderr)
        readers = [threading.Thread(target=lambda s=s: [lines.append(line) for line in s]) for s in streams]
        for reader in readers:
            reader.start()
        process.said = lambda: "".join(lines)
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for reader in readers:
                reader.join(30)
            print(process.said())


def at_the_gate(stack, process):
    eventually(lambda: (stack.folder / "gate.asked").exists() or process.poll() is not None, 600)
    (stack.folder / "gate.asked").unlink()


def test_under_a_live_run_a_copy_changes_nothing_and_a_run_that_loses_its_lease_stops(lab, iron, tmp_path):
    iron.spec["workers"]["general"]["talosVersion"] = "v1.12.6"
    with updating(iron) as process:
        at_the_gate(iron, process)
        other = fork(iron, tmp_path / "other")
        other.spec["labels"] = {"by": "another"}
        (other.folder / "gate").touch()
        said = other.up(ok=False)
        assert f"(pid {process.pid})" in said.partition(HELD)[2], said
        assert HELD in other.destroy(lift=False, ok=False)

        (lease,) = leases(iron)
        iron.kubectl("annotate", "--overwrite", "-n", "kube-system", "lease", lease, "talostack.io/run=another")
        (iron.folder / "gate").touch()
        assert process.wait(300)
    assert "stops before its next change" in process.said()
    assert [node for kind in ("cordon", "reset") for node in events(lab, kind) if node.startswith("iron")] == []
    assert leases(iron) == [lease]


@continues(test_under_a_live_run_a_copy_changes_nothing_and_a_run_that_loses_its_lease_stops)
def test_a_dead_strangers_lease_ends_by_itself_and_ctrl_c_names_the_cordoned_node(iron):
    with immovable_pod(iron, WORKER):
        with updating(iron) as process:
            eventually(lambda: f"draining {WORKER}" in process.said() or process.poll() is not None, 600)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(300)
        assert "to see whether the lease's holder is alive" in process.said()
        assert f"This run left nodes cordoned: {WORKER}" in process.said()
        assert leases(iron) == []
        iron.up_until(f"draining {WORKER}")
    assert leases(iron)
    assert f"left these nodes cordoned, unless it is still at work: {WORKER}" in iron.preview()
    assert "to see whether the lease's holder is alive" not in iron.resume()
    assert (iron.who("upgrade"), leases(iron)) == ([WORKER], [])
    iron.assert_settled()


def test_a_run_that_changes_nothing_outdates_no_copy_and_a_config_change_does(iron, tmp_path):
    old = fork(iron, tmp_path / "old")
    iron.up()
    old.assert_settled()
    iron.spec["talos"]["configPatches"] = ["machine: {sysctls: {vm.swappiness: '10'}}"]
    iron.up()
    assert OLDER in old.preview(ok=False)
    assert OLDER in old.up(ok=False)
    assert old.who("apply") == []


@pytest.mark.parametrize("raised", [("talos",), ("talos", "kubernetes")], ids="-and-".join)
@continues(test_a_dead_strangers_lease_ends_by_itself_and_ctrl_c_names_the_cordoned_node)
def test_a_copy_from_before_a_rotation_is_refused(iron, tmp_path, raised):
    old = fork(iron, tmp_path / "old")
    generations = iron.spec.setdefault("certificates", {"restartPods": False})
    for key in (f"{kind}CaGeneration" for kind in raised):
        generations[key] = generations.get(key, 1) + 1
    iron.up()
    iron.save_credentials()
    assert leases(iron) == []
    assert OLDER in old.preview(ok=False)
    assert OLDER in old.up(ok=False)
    iron.assert_settled()
