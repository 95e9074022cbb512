"""docs/how-to/adopt.md, followed on a cluster that plain talosctl commands built."""

import json
import os
from types import SimpleNamespace

import pytest
import yaml

from lab import environment
from lab.install import servers
from support import foreign_state, leaks, workloads
from support.command import WITHOUT_PULUMI, Folder
from support.hand_built import HandBuilt, eventually
from support.manual import Reader, snippet
from support.rack import in_maintenance_mode, rack
from support.scenarios import continues
from support.stack import Stack, secret
from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.spec import documents
from talostack.spec.layouts import lookup
from talostack.spec.layouts.layout import Group

CLOUD = False
VIP, PASSWORD = "192.0.2.10", "the-registrys-password"
CP, WORKER = "old-cp1", "old-w1"
LOGIN = {"registry.example": {"auth": {"username": "robot", "password": PASSWORD}}}
EVERYWHERE = {"machine": {"sysctls": {"vm.max_map_count": "262144"}, "registries": {"config": LOGIN}}}
LINK = {"deviceSelector": {"physical": True}, "dhcp": True, "vip": {"ip": VIP}}
ENCRYPTED = """
terraform {
  encryption {
    key_provider "pbkdf2" "old" { passphrase = "the old state's passphrase" }
    method "aes_gcm" "old" { keys = key_provider.pbkdf2.old }
    state { method = method.aes_gcm.old }
  }
}
"""


@pytest.fixture(scope="module")
def old(lab, tmp_path_factory, thoroughly):
    (folder := tmp_path_factory.mktemp("adopt") / "old").mkdir()
    cluster = HandBuilt(lab, folder, VIP, talos="v1.11.6", kubernetes="1.33.5")
    for number in (1, 2, 3) if thoroughly else (1,):
        shared_address = {"machine": {"network": {"interfaces": [LINK]}}}
        cluster.add(f"old-cp{number}", f"192.0.2.1{number}", "controlplane", EVERYWHERE, shared_address)
    for number in (1, 2) if thoroughly else (1,):
        cluster.add(f"old-w{number}", f"192.0.2.2{number}", "worker", EVERYWHERE)
    cluster.bootstrap(CP)
    eventually(lambda: cluster.ready_nodes() == set(cluster.addresses))
    eventually(lambda: set(cluster.voters(CP)) == {name for name in cluster.addresses if "-cp" in name})
    cluster.kubectl("create", "secret", "generic", "older", "--from-literal=word=kept")
    if thoroughly:
        cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(workloads.guarded_deployment("web", 2)))
    return cluster


@pytest.fixture(scope="module")
def reader(lab, old):
    return Reader(lab, old.folder.parent, WITHOUT_PULUMI)


@pytest.fixture(scope="module")
def prod(lab, old, reader):
    reader.follow("adopt.md#write-the-declaration")
    return Folder(lab, reader.folder)


@pytest.fixture(scope="module")
def stored(old):
    """The Talos provider's resources, had it built this cluster."""
    bundle, addresses = (old.folder / "secrets.yaml").read_text(), list(old.addresses.values())
    return foreign_state.resources(bundle, addresses[0], addresses, resets=True)


@pytest.fixture(scope="module")
def drifted(old, prod):
    """Since the declaration was written."""
    old.patch(WORKER, {"machine": {"sysctls": {"vm.max_map_count": "65530"}}}, "--mode=no-reboot")


def nodes(old):
    return {node["metadata"]["name"]: node for node in old.get("nodes")["items"]}


def look(old):
    """All that Talostack could change."""
    every, system = nodes(old), old.get("namespace", "kube-system")
    marks = {name: (node["metadata"]["labels"], node["metadata"].get("annotations")) for name, node in every.items()}
    configs = {name: MachineConfig.parse(old.spec(name, "machineconfig", "v1alpha1")) for name in every}
    boots = {name: node["status"]["nodeInfo"]["bootID"] for name, node in every.items()}
    return SimpleNamespace(marks=marks, configs=configs, boots=boots, notes=system["metadata"].get("annotations"))


def changed_paths(before, after):
    return {
        name: {each.path for each in diff.changes(before.configs[name], now)} for name, now in after.configs.items()
    }


def since(lab):
    """A function that gives who has had an event of some kinds since now."""
    start = len(lab.journal())
    return lambda *kinds: [entry["node"] for entry in lab.journal()[start:] if entry["event"] in kinds]


def declared(folder):
    return yaml.safe_load((folder / "cluster.yaml").read_text())


def assert_runs(old):
    eventually(lambda: old.ready_nodes() == set(old.addresses))
    assert old.get("secret", "older")["data"] == {"word": "a2VwdA=="}


def test_the_declaration_is_written_from_the_live_nodes_with_its_secrets_apart(old, reader, prod):
    written = declared(prod.path)
    for pool in (written["controlPlane"], written["workers"]["general"]):
        pool["machines"] = {name: each for name, each in pool["machines"].items() if name in (CP, WORKER)}
    # What adopt writes has no types of its own: the inputs and Talos give them.
    assert documents.load(json.dumps(written)) == documents.load(snippet("adopt.md#write-the-declaration"))
    assert all(f"{name}: no differences" in reader.transcript[0] for name in old.addresses)
    assert PASSWORD in (prod.path / "secrets.yaml").read_text()


def test_opentofus_state_gives_the_same_declaration_and_only_what_writes_to_nodes_is_forgotten(
    lab, prod, stored, tmp_path
):
    (project := tmp_path / "old").mkdir()
    (project / "main.tf").write_text(ENCRYPTED)
    path = os.pathsep.join([str(servers.tofu().parent), environment.for_caller(lab.state, "default")["PATH"]])
    reader = Reader(lab, tmp_path, WITHOUT_PULUMI | {"PATH": path})

    def tofu(*arguments, stdin=""):
        return lab.run([servers.tofu(), *arguments], cwd=project, stdin=stdin).stdout

    tofu("state", "push", "-", stdin=foreign_state.tofu_state(stored))
    refusal = Folder(lab, tmp_path / "raw").run("adopt", project / "terraform.tfstate", status=2)
    assert "it is an encrypted OpenTofu state" in refusal.stderr
    assert "talos_machine_configuration_apply.this would reset a node" in reader.follow("adopt.md#from-opentofu:1")
    assert declared(reader.folder) == declared(prod.path)

    before = tofu("state", "list").split()
    reader.follow("adopt.md#from-opentofu:2")
    kept = [address for address in before if ".talos_machine_configuration_apply." not in address]
    assert tofu("state", "list").split() == kept != before


def test_a_pulumiverse_stacks_export_gives_the_same_declaration(lab, prod, stored, tmp_path):
    (project := tmp_path / "old").mkdir()
    (project / "Pulumi.yaml").write_text("name: old\nruntime: yaml\n")
    stack = Stack(lab, project)
    state = json.loads(stack.export())
    state["deployment"]["resources"] = foreign_state.pulumi_resources(stored, "old", stack.name)
    stack.pulumi("stack", "import", stdin=json.dumps(state))
    assert '"ciphertext"' in stack.export()

    reader = Reader(lab, tmp_path)
    assert "would reset a node" in reader.follow("adopt.md#from-the-pulumiverse-provider")
    assert declared(reader.folder) == declared(prod.path)


@pytest.mark.thorough
def test_a_bundle_or_a_control_planes_config_is_a_way_in_and_a_staged_config_is_named(lab, old, prod, tmp_path):
    folder = Folder(lab, tmp_path)
    old.patch(WORKER, {"machine": {"env": {"COLOUR": "green"}}}, "--mode=staged")
    said = folder.run("adopt", old.folder / "controlplane.yaml", "--dry-run").stderr
    old.patch(WORKER, {"machine": {"type": "worker"}}, "--mode=staged")
    assert f"{WORKER} has a staged config" in said
    assert list(tmp_path.iterdir()) == []
    assert "is a worker" in folder.run("adopt", old.folder / "secrets.yaml", "-e", "192.0.2.21", status=1).stderr
    assert not folder.run("adopt", old.folder / "secrets.yaml", "-e", "192.0.2.11").stderr
    assert declared(tmp_path) == declared(prod.path)


def test_a_locked_adoption_shows_the_differences_and_changes_nothing(lab, old, reader, prod, drifted):
    before, who = look(old), since(lab)
    output = reader.follow("adopt.md#read-the-differences")
    assert f"{CP}: take it over (no differences): waits, as adoption.locked is set" in output
    assert " ".join(snippet("adopt.md#read-the-differences", "text").split()) in " ".join(output.split())
    assert "The adoption is locked" in prod.run("prune-images", "--yes", status=2).stderr
    assert who("apply", "boot", "bootstrap", "reset", "cordon") == []
    assert look(old) == before


@pytest.mark.thorough
@continues(test_a_locked_adoption_shows_the_differences_and_changes_nothing)
def test_a_locked_adoption_holds_an_upgrade_refuses_another_identity_and_can_start_over(lab, old, prod):
    before, who, text = look(old), since(lab), (prod.path / "cluster.yaml").read_text()
    with prod.editing() as spec:
        spec["talos"]["version"], spec["kubernetes"]["version"] = "v1.12.6", "1.34.3"
        spec["certificates"] = {"talosCaGeneration": 2}
    assert "upgrade Talos v1.11.6 -> v1.12.6: waits" in prod.run("converge").stdout
    assert "leave its machines running" in prod.run("destroy", "--yes").stdout

    (prod.path / "cluster.yaml").write_text(text)
    with prod.editing() as spec:
        spec["kubernetes"]["podCidrs"] = ["10.42.0.0/16"]
        spec["workers"]["general"]["machines"]["renamed"] = spec["workers"]["general"]["machines"].pop(WORKER)
        del spec["controlPlane"]["machines"]["old-cp3"]
    said = prod.run("converge", status=2).stderr
    for words in ("it differs from the running cluster", f"is the node {WORKER}", "etcd also has old-cp3"):
        assert words in said
    (prod.path / "cluster.yaml").write_text(text)
    prod.run("converge")
    assert who("apply", "boot", "bootstrap", "reset", "cordon") == []
    assert look(old) == before


def test_an_unlocked_adoption_takes_the_nodes_over_without_a_reboot(lab, old, reader, prod, drifted):
    before, who = look(old), since(lab)
    with prod.editing() as spec:
        spec["adoption"]["locked"] = False
    reader.follow("adopt.md#unlock")
    after = look(old)
    assert who("boot", "bootstrap", "reset", "cordon") == []
    assert after.boots == before.boots
    shown = {
        (n, path)
        for n, paths in changed_paths(before, after).items()
        for path in paths
        if not lookup.is_in(path, Group.OWNERSHIP)
    }
    assert shown == {(WORKER, "machine.sysctls.vm.max_map_count")}
    assert all("talostack.io/record" in annotations for _, annotations in after.marks.values())
    assert prod.run("plan").stdout == "cluster: unchanged\n"


@continues(test_an_unlocked_adoption_takes_the_nodes_over_without_a_reboot)
def test_the_adopted_cluster_is_upgraded(lab, old, prod):
    who = since(lab)
    with prod.editing() as spec:
        spec["talos"]["version"], spec["kubernetes"]["version"] = "v1.12.6", "1.34.3"
    prod.run("converge")
    assert sorted(who("boot")) == list(old.addresses)
    assert who("bootstrap", "reset") == []
    running = {name: node["status"]["nodeInfo"] for name, node in nodes(old).items()}
    versions = {name: (info["osImage"], info["kubeletVersion"]) for name, info in running.items()}
    assert versions == dict.fromkeys(old.addresses, ("Talos (v1.12.6)", "v1.34.3"))
    assert_runs(old)


@pytest.mark.thorough
@continues(test_the_adopted_cluster_is_upgraded)
def test_a_new_machine_joins_and_one_that_leaves_is_reset_only_if_that_is_allowed(lab, old, prod):
    new, who = {"new-w3": {"address": "192.0.2.23", "installDisk": "/dev/sda"}}, since(lab)
    rack(lab, new)
    with prod.editing() as spec:
        spec["nodeOverrides"] = {WORKER: {"generation": 1}}
    assert "an adopted cluster's machine is not reset" in prod.run("converge", "--yes", status=2).stderr
    with prod.editing() as spec:
        del spec["nodeOverrides"], spec["workers"]["general"]["machines"]["old-w2"]
        spec["workers"]["general"]["machines"] |= new
    assert "old-w2 is not reset" in prod.run("converge", "--yes").stderr
    assert (who("reset"), {"old-w2", "new-w3"} & set(nodes(old))) == ([], {"new-w3"})
    lab.fault("old-w2", "power-off")
    del old.addresses["old-w2"]

    with prod.editing() as spec:
        spec["adoption"]["mayReset"] = True
    prod.run("converge")
    with prod.editing() as spec:
        del spec["workers"]["general"]["machines"]["new-w3"]
    prod.run("converge", "--yes")
    assert who("reset") == ["new-w3"]
    assert in_maintenance_mode(lab, "192.0.2.23")


@continues(test_an_unlocked_adoption_takes_the_nodes_over_without_a_reboot)
def test_a_released_cluster_runs_on_and_no_secret_was_shown(lab, old, reader, prod):
    before, who = look(old), since(lab)
    assert "There is no terminal" in prod.run("release", "../released", status=3).stderr
    output = reader.follow("adopt.md#release", answers=["y"])
    assert (output.count(" Ready "), "LEADER" in output) == (len(old.addresses), True)
    assert who("boot", "reset", "cordon") == []
    assert_runs(old)
    eventually(lambda: "talostack" not in str([list(notes or ()) for _, notes in look(old).marks.values()]), 30)
    after, marks = look(old), {f"machine.nodeAnnotations.talostack.io/{name}" for name in ("claimant", "name")}
    assert changed_paths(before, after) == dict.fromkeys(old.addresses, marks)
    for name, config in after.configs.items():
        assert MachineConfig.parse((reader.folder / f"nodes/{name}.yaml").read_text()) == config
    bundle = (old.folder / "secrets.yaml").read_text()
    assert yaml.safe_load((reader.folder / "secrets.yaml").read_text()) == yaml.safe_load(bundle)
    assert "The state has no cluster" in prod.run("status", status=1).stderr

    places = leaks.files_under(prod.path) | {"output": "".join(reader.transcript + prod.transcript)}
    assert leaks.leaked(leaks.needles(bundle, PASSWORD), places) == [str(prod.path / "secrets.yaml")]


@pytest.mark.thorough
@continues(test_a_released_cluster_runs_on_and_no_secret_was_shown)
def test_a_program_adopts_rotates_and_lets_go(lab, old, prod, tmp_path):
    spec, hidden = declared(prod.path), yaml.safe_load((prod.path / "secrets.yaml").read_text())
    spec["talos"]["secretsBundle"] = secret((old.folder / "controlplane.yaml").read_text())
    spec["talos"]["configPatches"] += [secret(json.dumps(each)) for each in hidden["talos"]["configPatches"]]
    stack, who = Stack(lab, tmp_path / "program", {"byhand": spec}), since(lab)
    stack.up()
    stack.assert_settled()
    spec["certificates"] = {"talosCaGeneration": 2}
    stack.up()
    stack.assert_settled()

    release = ("talostack", "release", tmp_path / "released", "--yes")
    assert "Give it the option retainOnDelete" in stack.run(*release, check=False).stderr
    stack.options, spec["deletionProtection"] = {"retainOnDelete": True}, False
    stack.up()
    stack.run(*release)
    stack.clusters = None
    (stack.folder / "Pulumi.yaml").write_text("name: byhand\nruntime: yaml\n")
    stack.up()
    assert "talostack:" not in stack.export()
    assert who("boot", "bootstrap", "reset", "cordon") == []
    assert_runs(old)
    lab.run(["talosctl", "--talosconfig", tmp_path / "released/talosconfig", "--nodes", "192.0.2.21", "version"])
