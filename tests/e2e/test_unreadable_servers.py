"""Servers in a status that the OpenStack provider cannot read. The tests share a cluster."""

import contextlib
import sqlite3

import pytest

from support.command import Folder
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import declaration

pytestmark = pytest.mark.thorough
ONE, TWO = "nap-general-1", "nap-general-2"


@pytest.fixture(scope="module")
def nap(lab, tmp_path_factory):
    folder = Folder.declaring(lab, tmp_path_factory.mktemp("nap"), declaration(1, 2) | {"name": "nap"})
    folder.run("converge")
    return folder


@pytest.fixture
def nova(lab):
    return lab.openstack().compute


def bring(lab, name, status, action, arguments=None):
    nova = lab.openstack().compute
    server = nova.find_server(name).id
    with lab.harmed_on_purpose():
        nova.post(f"/servers/{server}/action", json={action: arguments}, raise_exc=True)
        eventually(lambda: (now := nova.get_server(server)).status == status and not now.task_state)
        lab.catch_up()
    return server


@contextlib.contextmanager
def at_work(lab, server, task):
    """The lab's hypervisors take no time, so this holds Nova where a real one would."""

    def note(value):
        with contextlib.closing(sqlite3.connect(lab.state.run / "cloud/nova.db", timeout=30)) as database, database:
            assert database.execute("UPDATE instances SET task_state = ? WHERE uuid = ?", (value, server)).rowcount

    note(task)
    try:
        yield
    finally:
        note(None)


def test_a_reboot_is_waited_out(lab, nap, nova):
    with contextlib.ExitStack() as rebooting:
        rebooting.enter_context(at_work(lab, nova.find_server(ONE).id, "rebooting_hard"))
        with nap.started("converge") as command:
            eventually(lambda: "HARD_REBOOT" in command.said() or command.poll() is not None, 120)
            assert command.poll() is None
            lab.fault(ONE, "power-off")
            rebooting.close()
            eventually(lambda: f"waiting for {ONE}" in command.said(), 60)
            lab.fault(ONE, "power-on")
            assert command.wait(240) == 0
    assert ("cluster: unchanged" in command.said(), "warning" in command.said()) == (True, False)


def test_beside_a_suspended_server_a_deleted_one_is_made_again(lab, nap, nova):
    bring(lab, ONE, "SUSPENDED", "suspend")
    with lab.harmed_on_purpose():
        nova.delete_server(gone := nova.find_server(TWO))
        eventually(lambda: not nova.find_server(TWO))
    state = next(nap.path.glob(".talostack/**/stacks/talostack/nap.json"))
    before, (planned,) = state.read_bytes(), nap.data("plan")["parts"]
    assert {"operation": "create", "kind": "Instance", "name": f"{TWO}-server"} in planned["changes"]
    assert f"openstack server resume {ONE}" in " ".join(planned["warnings"])
    assert state.read_bytes() == before

    assert f"openstack server resume {ONE}" in nap.run("converge", status=1).stderr
    assert (nova.find_server(TWO).id != gone.id, nova.get_server(nova.find_server(ONE)).status) == (True, "SUSPENDED")


@continues(test_beside_a_suspended_server_a_deleted_one_is_made_again)
def test_with_a_hold_on_the_suspended_node_watch_succeeds(nap):
    with nap.editing() as spec:
        spec["nodeOverrides"] = {ONE: {"hold": True}}
    with nap.started("watch", "--listen", "127.0.0.1:0") as command:
        eventually(lambda: "round: " in command.said() or command.poll() is not None, 240)
    assert "round: success" in command.said()


@continues(test_beside_a_suspended_server_a_deleted_one_is_made_again)
def test_a_suspended_server_is_rebuilt_in_one_run(nap, nova):
    old = nova.find_server(ONE).id
    with nap.editing() as spec:
        spec["nodeOverrides"] = {ONE: {"generation": 1}}
    assert f"{ONE}-server" in nap.run("plan").stdout
    nap.run("converge", "--yes")
    assert nova.find_server(ONE).id != old


@continues(test_a_suspended_server_is_rebuilt_in_one_run)
def test_a_resize_by_hand_is_left_to_its_owner_and_the_rest_is_converged(lab, nap, nova):
    server = bring(lab, ONE, "VERIFY_RESIZE", "resize", {"flavorRef": nova.find_flavor("large").id})
    with nap.editing() as spec:
        spec["nodeOverrides"][TWO] = {"labels": {"tier": "gold"}}
    assert f"openstack server resize revert {ONE}" in nap.run("converge").stderr
    assert nova.get_server(server).status == "VERIFY_RESIZE"
    nap.run("kubeconfig", "kubeconfig")
    assert TWO in nap.tool("kubectl", "--kubeconfig=kubeconfig", "get", "nodes", "--selector=tier=gold")


def test_a_destroy_leaves_nothing(lab, nap, nova):
    bring(lab, TWO, "RESCUE", "rescue", {})
    nap.run("destroy", "--yes")
    network, tagged = lab.openstack().network, {"tags": "talostack:cluster=nap"}
    listings = (nova.servers, network.networks, network.ports, network.ips, network.security_groups)
    assert [found.name for listing in listings for found in listing(**tagged)] == []
