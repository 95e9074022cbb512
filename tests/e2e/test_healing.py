"""What a kill or a full disk leaves, and the next run puts right. The tests of `shop` share it."""

import contextlib
import errno
import json
import os
import shutil
import time

import psutil
import pytest
import yaml

from support import leaks
from support.command import Folder
from support.hand_built import eventually
from support.manual import Reader
from support.scenarios import continues
from support.stack import Stack, declaration

pytestmark = pytest.mark.thorough


def folder_of(lab, path, name, **state):
    folder = Folder(lab, path)
    (path / "cluster.yaml").write_text(yaml.safe_dump(declaration(1, 0) | {"name": name}))
    (path / "secrets.yaml").write_text(yaml.safe_dump({"state": {"passphrase": "a long passphrase"} | state}))
    (path / "secrets.yaml").chmod(0o600)
    return folder


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    return folder_of(lab, tmp_path_factory.mktemp("shop"), "shop")


def state_of(shop):
    return next(shop.path.glob(".talostack/**/stacks/talostack/shop.json"), None)


def latest(file):
    return json.loads(file.read_text())["checkpoint"].get("latest", {}) if file else {}


def is_cut(file):
    try:
        latest(file)
    except ValueError:
        return True
    return False


def unrecorded(lab, file, name):
    """The cluster's resources in the cloud that its state lacks."""
    cloud, saved = lab.openstack(), {each.get("id") for each in latest(file).get("resources", ())}
    network = cloud.network
    groups = [each for each in network.security_groups() if each.name.startswith(name)]
    named = [*network.networks(), *network.routers(), *network.ports(), *cloud.compute.servers(), *groups]
    found = [each.id for each in named if each.name.startswith(name)]
    found += [each.id for each in network.ips() if each.description.startswith(name)]
    found += [rule["id"] for each in groups for rule in each.security_group_rules if rule["direction"] == "ingress"]
    return set(found) - saved


def engine_of(command):
    for child in psutil.Process(command.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if child.name() == "pulumi" and "up" in child.cmdline():
                return child
    return None


def kill_during(shop, kind, has_happened):
    """Kills the command and the engine once the cloud has done what the engine has not noted. The plugins live on."""
    with shop.started("converge", "--yes") as command:
        while True:
            assert command.poll() is None, command.said()
            begun = latest(state_of(shop)).get("pending_operations", ())
            if any(each["resource"]["type"].endswith(f":{kind}") for each in begun) and (engine := engine_of(command)):
                engine.suspend()
                with contextlib.suppress(AssertionError):
                    eventually(has_happened, 10)
                    break
                engine.resume()
            time.sleep(0.02)
        plugins = engine.children()
        command.kill()
        engine.kill()
    return plugins


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_healed(lab, shop):
    said = shop.run("converge")
    assert "pending operations" not in said.stdout + said.stderr
    assert unrecorded(lab, state_of(shop), "shop") == set()
    assert "pending_operations" not in latest(state_of(shop))
    again = shop.run("converge")
    assert (again.stdout, again.stderr) == ("cluster: unchanged\n", "")


def test_converge_recovers_by_itself_from_kills_while_rules_addresses_and_servers_are_made(lab, shop):
    cloud = lab.openstack()

    def lost(things):
        return lambda: {each.id for each in things()} & unrecorded(lab, state_of(shop), "shop")

    plugins = kill_during(shop, "SecGroupRule", lost(cloud.network.security_group_rules))
    before = unrecorded(lab, state_of(shop), "shop"), state_of(shop).read_text(), list(shop.path.rglob("locks/**/*"))
    shop.run("plan")
    assert (unrecorded(lab, state_of(shop), "shop"), state_of(shop).read_text()) == before[:2]
    assert list(shop.path.rglob("locks/**/*")) == before[2]

    plugins += kill_during(shop, "FloatingIp", lost(cloud.network.ips))
    plugins += kill_during(shop, "Instance", lost(cloud.compute.servers))
    assert_healed(lab, shop)
    assert list(filter(is_alive, plugins)) == []


@continues(test_converge_recovers_by_itself_from_kills_while_rules_addresses_and_servers_are_made)
def test_converge_recovers_from_kills_while_a_volume_is_made_and_attached(lab, shop):
    cloud = lab.openstack()
    with shop.editing() as spec:
        spec["workers"] = {"db": {"count": 1, "flavor": "medium", "dataVolumes": {"data": {"sizeGb": 1}}}}

    def volumes():
        return [each for each in cloud.block_storage.volumes() if each.name.startswith("shop")]

    kill_during(shop, "Volume", volumes)
    kill_during(shop, "VolumeAttach", lambda: any(each.attachments for each in volumes()))
    (attached,) = volumes()
    assert_healed(lab, shop)
    assert [(each.id, each.attachments) for each in volumes()] == [(attached.id, attached.attachments)]


@continues(test_converge_recovers_from_kills_while_a_volume_is_made_and_attached)
def test_converge_finishes_its_own_resize_and_leaves_one_by_hand_to_its_owner(lab, shop):
    compute = lab.openstack().compute
    server = compute.find_server("shop-db-1")

    def awaits_confirmation():
        return compute.get_server(server.id).status == "VERIFY_RESIZE"

    compute.resize_server(server, compute.find_flavor("large").id)
    eventually(awaits_confirmation)
    assert "openstack server resize revert shop-db-1" in shop.run("converge").stderr
    compute.revert_server_resize(server)
    eventually(lambda: compute.get_server(server.id).status == "ACTIVE")

    with shop.editing() as spec:
        spec["workers"]["db"]["flavor"] = "large"
    kill_during(shop, "Command", lambda: "RESIZE" in compute.get_server(server.id).status)
    eventually(awaits_confirmation)
    assert "shop-db-1 is left out of the refresh" in shop.run("plan").stderr
    assert awaits_confirmation()
    assert_healed(lab, shop)
    after = compute.get_server(server.id)
    assert (after.status, after.flavor.original_name) == ("ACTIVE", "large")


@continues(test_converge_recovers_from_kills_while_a_volume_is_made_and_attached)
def test_a_resize_that_waits_for_its_owner_stops_no_destroy(lab, shop):
    compute = lab.openstack().compute
    server = compute.find_server("shop-db-1")
    flavor = lab.openstack("admin").compute.create_flavor(name="by-hand", vcpus=2, ram=4096, disk=80)
    compute.resize_server(server, flavor.id)
    eventually(lambda: compute.get_server(server.id).status == "VERIFY_RESIZE")
    shop.run("destroy", "--yes")
    assert list(compute.servers(name="^shop-")) == []


def fill(disk):
    """With the links, a file that Pulumi deletes frees nothing, as when another program takes all new room."""
    filler = disk / "filler"
    with contextlib.suppress(OSError):
        shutil.copytree(disk / "backend", filler / str(time.time_ns()), copy_function=os.link)
    with (filler / "zeros").open("ab", buffering=0) as file, pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        while True:
            file.write(bytes(1 << 20))


def fill_once_a_server_exists(lab, run, state, name):
    """Returns the tag with the cluster's id. The run ends once Pulumi has spoilt the state and its own copy."""
    compute, disk, spare = lab.openstack().compute, lab.small_disk(), state.with_suffix(".json.bak")
    (server,) = eventually(lambda: list(compute.servers(name=f"^{name}-")), 240)
    eventually(lambda: fill(disk) or is_cut(state))
    eventually(lambda: fill(disk) or is_cut(spare) or run.poll() is not None, 240)
    for process in [*psutil.Process(run.pid).children(recursive=True), run] if run.poll() is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    spare.unlink()  # It lasts by luck, if there was no room to spoil it.
    shutil.rmtree(disk / "filler")
    return next(tag for tag in compute.get_server(server.id).tags if tag.startswith("talostack:id="))


def test_the_command_keeps_the_secrets_of_a_first_update_that_fills_the_disk(lab, tmp_path):
    (backend := lab.small_disk() / "backend").mkdir(exist_ok=True)
    folder = folder_of(lab, tmp_path, "tight", backend=f"file://{backend}")
    state = backend / ".pulumi/stacks/talostack/tight.json"
    with folder.started("converge") as command:
        tag = fill_once_a_server_exists(lab, command, state, "tight")
    refusal = folder.run("plan", status=1).stderr
    assert is_cut(state)
    folder.run("converge")
    assert "`talostack converge`" in refusal
    assert [tag in each.tags for each in lab.openstack().compute.servers(name="^tight-")] == [True]
    assert unrecorded(lab, state, "tight") == set()
    assert folder.run("converge").stdout == "cluster: unchanged\n"


def test_plain_pulumi_keeps_the_secrets_of_a_first_update_that_fills_the_disk(lab, tmp_path):
    (backend := lab.small_disk() / "backend").mkdir(exist_ok=True)
    variables = {"PULUMI_BACKEND_URL": f"file://{backend}"}
    stack = Stack(lab, tmp_path, {"plain": declaration(1, 0)}, env=variables)
    state = backend / ".pulumi/stacks/plain/dev.json"
    with stack.spawn("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as engine:
        tag = fill_once_a_server_exists(lab, engine, state, "plain")
    assert [file for file in backend.rglob("dev.*") if file.is_file() and b"plain-secrets" in file.read_bytes()]
    stack.run("talostack", "unlock", "--yes")
    Reader(lab, stack.folder, variables).follow("recover.md#clean-up-after-a-killed-run", answers=["y"])
    outputs = stack.outputs()
    assert (f"talostack:id={outputs['clusterId']}", unrecorded(lab, state, "plain")) == (tag, set())
    stack.run("talostack", "sweep")
    assert "pending_operations" not in latest(state)
    assert leaks.leaked(leaks.needles(outputs["secretsBundle"]), leaks.files_under(backend)) == []
    stack.assert_settled()
