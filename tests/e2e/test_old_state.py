"""A state that lacks what the cluster has: an old copy, one that forgot, and a killed run's."""

import contextlib
import json
import shutil

import pytest
import yaml

from support import leaks
from support.command import Folder
from support.consent import allow
from support.hand_built import eventually
from support.manual import Reader
from support.pod_host import RANGES, PodHost
from support.rack import rack
from support.scenarios import continues
from support.stack import Stack, declaration, interrupt
from talostack.project import state

pytestmark = pytest.mark.thorough
PASSPHRASE = {"TALOSTACK_BACKUP_PASSPHRASE": "a passphrase for the lab's backups"}
HEAD, WORKER, MACHINE = "prod-controlplane-1", "prod-general-1", "prod-rack"
OLD = "so it may be an old copy"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": declaration(1, 0)}, env=PASSPHRASE)
    stack.spec["issueJoinToken"] = True
    # The program's own, which depends on the cluster.
    stack.resources = {"note": {"type": "pulumi:index:Stash", "properties": {"input": "${prod.kubeconfig}"}}}
    stack.up()
    stack.save_credentials()
    return stack


def put_in_place(stack, state):
    (stack.folder / "state.json").write_text(state)
    stack.pulumi("stack", "import", "--file", "state.json")


def talostack(stack, *arguments, status=0):
    result = stack.run("talostack", *arguments, check=False)
    stack.transcript.append(result.stdout + result.stderr)
    assert result.returncode == status, stack.transcript[-1]
    return stack.transcript[-1]


def in_cloud(lab):
    cloud = lab.openstack()
    network = cloud.network
    listings = [network.networks, network.ports, network.ips, network.security_group_rules, cloud.compute.servers]
    return {each.id for listing in (*listings, cloud.block_storage.volumes) for each in listing()}


def in_state(stack):
    return {each["urn"]: each.get("id") for each in json.loads(stack.export())["deployment"]["resources"]}


@contextlib.contextmanager
def untouched(lab):
    before, seen = in_cloud(lab), len(lab.journal())
    yield
    assert (in_cloud(lab), lab.journal()[seen:]) == (before, [])


def recover(stack, *arguments):
    said = talostack(stack, "recover", *arguments)
    stack.assert_settled()
    return said


@pytest.fixture(scope="module")
def first_day(stack):
    """The state before the cluster got a worker, and a volume that is retained."""
    state = stack.export()
    volumes = {"data": {"sizeGb": 1}, "spare": {"sizeGb": 1}}
    stack.spec["workers"] = {"general": {"count": 1, "flavor": "medium", "dataVolumes": volumes}}
    stack.up()
    del volumes["spare"]
    stack.up()
    return state


def test_an_old_copy_is_refused_before_anything_changes_also_if_the_cluster_does_not_answer(lab, stack, first_day):
    put_in_place(stack, first_day)
    with untouched(lab):
        said = [stack.preview(ok=False), stack.up(ok=False)]
    before = in_cloud(lab)
    lab.fault(HEAD, "partition")
    said.append(stack.up("--refresh", ok=False))
    lab.fault(HEAD, "clear")
    eventually(lambda: stack.ready_nodes() == [HEAD, WORKER])
    assert in_cloud(lab) == before
    assert all(f"it lacks the server {WORKER}" in each and "`talostack recover`" in each for each in said), said


@continues(test_an_old_copy_is_refused_before_anything_changes_also_if_the_cluster_does_not_answer)
def test_a_recovery_whose_declaration_lacks_a_node_leaves_the_state_as_it_was(lab, stack, first_day):
    before, workers = in_state(stack), stack.spec.pop("workers")
    with untouched(lab):
        said = talostack(stack, "recover", status=1)
    stack.spec["workers"] = workers
    assert (f"The cluster has {WORKER}, which the declaration lacks" in said, in_state(stack)) == (True, before), said


@continues(test_an_old_copy_is_refused_before_anything_changes_also_if_the_cluster_does_not_answer)
def test_a_killed_recovery_keeps_the_secrets_and_the_protection_and_lets_no_update_run(lab, stack, first_day):
    before = in_state(stack)
    assert WORKER in talostack(stack, "recover", "--dry-run")
    assert in_state(stack) == before
    with untouched(lab):
        with stack.spawn("talostack", "recover") as process:
            said = []
            while "prod-secrets: done" not in "".join(said[-1:]):
                said.append(process.stdout.readline())
                assert said[-1], "".join(said) + process.stderr.read()
            interrupt(process)
        stack.unlock()
        assert "only half recovered" in stack.resume(ok=False)
        assert "kept-by-deletionProtection" in stack.pulumi("destroy", "--yes", ok=False)


@continues(test_an_old_copy_is_refused_before_anything_changes_also_if_the_cluster_does_not_answer)
def test_a_recovery_needs_no_backup_touches_no_node_and_keeps_a_retained_volume(lab, stack, first_day):
    with untouched(lab):
        stack.transcript.append(Reader(lab, stack.folder).follow("recover.md#an-outdated-state"))
        assert stack.changes() == {"note": "update"}
        stack.resources = {}
        stack.up()
    stack.assert_settled()
    state, volumes = stack.export(), {each.id for each in lab.openstack().block_storage.volumes()}
    assert (len(volumes & set(in_state(stack).values())), "before-recovery" in state) == (2, False)
    assert f"{WORKER}-volume-spare" in state
    places = {"state": state, "output": "".join(stack.transcript)}
    assert leaks.leaked(leaks.needles(stack.outputs()["secretsBundle"]), places) == []


@continues(test_a_recovery_needs_no_backup_touches_no_node_and_keeps_a_retained_volume)
def test_a_state_that_a_refresh_has_emptied_makes_no_second_network(lab, stack):
    """As after one with another project's login, to which every resource is gone."""
    whole = {urn: each for urn, each in in_state(stack).items() if "$openstack:" in urn}
    put_in_place(stack, json.dumps(state.without(json.loads(stack.export()), whole)))
    with untouched(lab):
        said = stack.preview(ok=False), stack.up(ok=False)
        assert all("it lacks the network prod" in each and "server delete" not in each for each in said), said
        recover(stack)
    assert whole.items() <= in_state(stack).items()


@continues(test_a_recovery_needs_no_backup_touches_no_node_and_keeps_a_retained_volume)
def test_a_copy_from_before_a_removal_does_not_make_the_node_again(lab, stack):
    state, workers = stack.export(), stack.spec["workers"]
    stack.spec["workers"] = {}
    allow(stack, "pool/general")
    stack.up()
    latest, stack.spec["workers"] = stack.export(), workers
    put_in_place(stack, state)
    with untouched(lab):
        assert f"it has {WORKER}, whose server and port are gone" in stack.up("--refresh", ok=False)
    put_in_place(stack, latest)


def test_a_server_that_a_killed_run_never_saved_is_taken_into_the_state(stack):
    stack.spec["workers"] = {"general": {"count": 1, "flavor": "medium"}}
    stack.up_until(lambda: WORKER in stack.servers())
    lost = stack.server(WORKER).id
    assert lost not in in_state(stack).values()
    stack.resume()
    assert (stack.server(WORKER).id, stack.story(WORKER, "cordon", "delete")) == (lost, [])
    stack.assert_settled()


@continues(test_a_server_that_a_killed_run_never_saved_is_taken_into_the_state)
def test_so_is_one_of_a_killed_rebuild_which_an_old_copy_is_refused_for(lab, stack):
    state, first = stack.export(), stack.server(WORKER).id
    stack.spec["nodeOverrides"] = {WORKER: {"generation": 1}}
    stack.up_until(lambda: stack.server_ids().get(WORKER, first) != first)
    lost = stack.server(WORKER).id
    assert lost not in in_state(stack).values()
    talostack(stack, "sweep", "--yes")
    stack.resume()
    assert stack.server(WORKER).id == lost
    stack.assert_settled()

    latest = stack.export()
    put_in_place(stack, state)
    with untouched(lab):
        assert f"another server for {WORKER}" in stack.up(ok=False)
    put_in_place(stack, latest)


@continues(test_a_server_that_a_killed_run_never_saved_is_taken_into_the_state)
def test_a_pool_that_lacks_a_machine_is_refused_and_recovered(lab, stack, tmp_path):
    machines = {name: {"address": f"192.0.2.{21 + n}", "installDisk": "/dev/sda"} for n, name in enumerate("ab")}
    rack(lab, machines := {f"{MACHINE}-{name}": each for name, each in machines.items()})
    stack.spec["openstack"]["allow"]["nodes"] = ["192.0.2.0/24"]
    stack.up()
    spec = {key: stack.spec[key] for key in ("talos", "kubernetes", "timeouts")}
    spec |= {"joinToken": {"fn::secret": stack.outputs()["joinToken"]}, "machines": dict(list(machines.items())[:1])}
    pool = Stack(lab, tmp_path, {"rack": spec}, name="pool")
    pool.up()
    state, before = pool.export(), spec["machines"]
    spec["machines"] = machines
    pool.up()
    put_in_place(pool, state)
    with untouched(lab):
        spec["machines"] = before
        assert f"it lacks the node {MACHINE}-b" in pool.preview(ok=False)
        assert "`talostack recover`" in pool.up(ok=False)
        spec["machines"] = machines
        recover(pool)
    pool.destroy()
    assert stack.ready_nodes() == [HEAD, WORKER]


@continues(test_a_recovery_needs_no_backup_touches_no_node_and_keeps_a_retained_volume)
def test_a_copy_from_before_a_rotation_takes_a_backup(lab, stack):
    state = stack.export()
    stack.spec["certificates"] = {"talosCaGeneration": 2}
    stack.up()
    backup, bundle = talostack(stack, "backup", "--to", "backups").split()[0], stack.outputs()["secretsBundle"]
    put_in_place(stack, state)
    assert "the recovery needs a backup" in talostack(stack, "recover", status=1)
    with untouched(lab):
        recover(stack, backup)
    assert stack.outputs()["secretsBundle"] == bundle


@continues(test_a_server_that_a_killed_run_never_saved_is_taken_into_the_state)
def test_a_cluster_that_is_restored_from_before_a_rebuild_goes_on_without_a_recovery(lab, stack):
    backup = talostack(stack, "backup", "--to", "backups").split()[0]
    stack.spec["nodeOverrides"] = {WORKER: {"generation": 2}}
    stack.up()
    lab.fault(HEAD, "power-off")
    lab.openstack().compute.stop_server(stack.server(HEAD))
    eventually(lambda: stack.server(HEAD).status == "SHUTOFF")
    talostack(stack, "restore", backup, "--yes")
    stack.up()
    stack.assert_settled()


def test_the_command_refuses_an_old_copy_of_its_folder_and_recovers_it(lab, tmp_path):
    shop = Folder(lab, tmp_path / "original")
    (shop.path / "cluster.yaml").write_text(yaml.safe_dump(declaration(1, 0) | {"name": "shop"}))
    (shop.path / "secrets.yaml").write_text("state: {passphrase: a long passphrase}")
    shop.run("converge")
    old = Folder(lab, shutil.copytree(shop.path, tmp_path / "copy"))
    with shop.editing() as spec:
        spec["workers"] = declaration(1, 1)["workers"]
    shop.run("converge")
    shutil.copy(shop.path / "cluster.yaml", old.path)
    with untouched(lab):
        assert OLD in old.run("converge", status=1).stderr
        assert "The state lacked shop-general-1-port, shop-general-1-server" in old.run("recover").stdout
        assert old.run("converge").stdout == "cluster: unchanged\n"


def test_a_copy_that_lacks_a_pod_is_recovered_and_can_change_it(lab, tmp_path):
    host = PodHost(lab, tmp_path / "host")
    spec = {key: declaration()[key] for key in ("talos", "timeouts")}
    spec |= {
        "kubernetes": declaration()["kubernetes"] | RANGES,
        "controlPlane": host.pool(1, allow=["198.51.100.0/24"]),
    }
    stack = Stack(lab, tmp_path / "nested", {"nested": spec}, env=host.env)
    stack.up()
    state, stack.spec["workers"] = stack.export(), {"general": host.pool(1)}
    stack.up()
    put_in_place(stack, state)
    with untouched(lab):
        assert "it lacks the node nested-general-1" in stack.preview(ok=False)
        assert "`talostack recover`" in stack.up(ok=False)
        recover(stack)
    stack.spec["workers"] = {"general": host.pool(1, cpus=3)}
    stack.up()
    assert stack.who("cordon") == ["nested-general-1"]
    stack.assert_settled()
