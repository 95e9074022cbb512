"""Dead servers as Nova and Kubernetes show them, and wrong repairs as the referee sees them."""

import json

import openstack
import pytest

from lab import addresses
from lab.cloud.topology import SERVICES
from support.hand_built import eventually
from support.on_servers import OnServers
from support.tenant import Tenant

HEAD = "dead-cp"
W1, W2, W3 = WORKERS = ("dead-1", "dead-2", "dead-3")
ACTIONS = {"hard-reboot": {"reboot": {"type": "HARD"}}, "stop": {"os-stop": None}, "start": {"os-start": None}}
ORDER = """
import json, sys, openstack
compute = openstack.connect().compute
for server in sys.argv[2:]:
    compute.post(f"/servers/{server}/action", json=json.loads(sys.argv[1]), raise_exc=True)
"""


@pytest.fixture(scope="module")
def cluster(lab, tmp_path_factory):
    cluster = OnServers(Tenant(lab, "dead"), tmp_path_factory.mktemp("dead"))
    cluster.start([HEAD], WORKERS)
    return cluster


def order(cluster, action, *names, status="ACTIVE"):
    """Gives the order as a caller, and not by hand."""
    servers = [cluster.tenant.servers[name].id for name in names]
    cluster.lab.run(["python", "-c", ORDER, json.dumps(ACTIONS[action]), *servers])
    if status:
        cluster.tenant.wait(*names, status=status)


def shown(cluster, name):
    server = cluster.tenant.nova.get_server(cluster.tenant.servers[name].id)
    return server.status, server.task_state


def answers(cluster, name):
    return cluster.tenant.knock(cluster.tenant.floating(name)) != "silent"


def ready(cluster, name):
    return next(each["status"] for each in cluster.get("node", name)["status"]["conditions"] if each["type"] == "Ready")


def taint(cluster, name, suffix="=nodeshutdown:NoExecute"):
    before = len(cluster.events(name, "out-of-service", "back-in-service"))
    cluster.kubectl("taint", "node", name, f"node.kubernetes.io/out-of-service{suffix}")
    eventually(lambda: len(cluster.events(name, "out-of-service", "back-in-service")) > before)


def verdicts(lab):
    return {(entry["node"], entry["rule"]) for entry in lab.take_violations()}


def test_a_hard_reboot_cures_a_hang_and_an_error_outside_any_plan(lab, cluster):
    for name, fault, status in ((W1, "hang", "ACTIVE"), (W2, "server-error", "ERROR")):
        with lab.held_to(""):
            lab.fault(name, fault)
            assert (shown(cluster, name), answers(cluster, name)) == ((status, None), False)
            order(cluster, "hard-reboot", name)
            cluster.wait_until_up(name)
        assert [each["action"] for each in cluster.events(name, "power")] == ["hard-reboot"]


def test_a_healthy_node_may_not_be_power_cycled_unplanned_or_undrained(lab, cluster):
    cluster.run_pod(W1)
    with lab.held_to(""):
        order(cluster, "hard-reboot", W1)
        cluster.wait_until_up(W1)
    assert verdicts(lab) == {(W1, "unplanned"), (W1, "undrained-reboot")}


def test_the_taint_frees_the_pods_of_a_dead_node_which_must_be_off_first(lab, cluster):
    lab.fault(W3, "hang")
    taint(cluster, W3)
    assert verdicts(lab) == {(W3, "unfenced-taint")}
    taint(cluster, W3, "-")
    lab.fault(W3, "clear")
    lab.fault(W1, "hang-for-good")
    order(cluster, "hard-reboot", W1)
    order(cluster, "stop", W1, status="SHUTOFF")
    assert len(cluster.events(W1, "hang")) == 3
    eventually(lambda: ready(cluster, W1) == "Unknown")
    assert "deletionTimestamp" not in cluster.get("pod", "web")["metadata"]
    taint(cluster, W1)
    eventually(lambda: not cluster.get("pods")["items"])
    taint(cluster, W1, "-")
    lab.fault(W1, "clear")
    order(cluster, "start", W1)
    cluster.wait_until_up(*WORKERS)


def test_a_server_that_was_stopped_by_hand_must_stay_off(lab, cluster):
    with lab.held_to(""):
        cluster.tenant.nova.stop_server(cluster.tenant.servers[W2].id)
        cluster.tenant.wait(W2, status="SHUTOFF")
        order(cluster, "hard-reboot", W2)
    assert verdicts(lab) == {(W2, "started-unasked")}
    cluster.wait_until_up(W2)


def test_nova_refuses_to_reboot_a_server_that_migrates(lab, cluster):
    lab.fault(W3, "server-migrating")
    assert (shown(cluster, W3), answers(cluster, W3)) == (("MIGRATING", "migrating"), True)
    with pytest.raises(openstack.exceptions.ConflictException):
        cluster.tenant.nova.reboot_server(cluster.tenant.servers[W3].id, "HARD")
    lab.fault(W3, "clear")
    assert shown(cluster, W3) == ("ACTIVE", None)


def test_the_caller_can_be_cut_off_from_the_nodes_and_from_the_cloud(lab, cluster):
    places = {
        "talos": (cluster.tenant.floating(HEAD), 50000),
        "kubernetes": (cluster.tenant.floating(HEAD), 6443),
        "cloud": (addresses.CLOUD, SERVICES["nova"].port),
    }
    for fault, lost in {"nodes": {"talos", "kubernetes"}, "talos": {"talos"}, "cloud": {"cloud"}}.items():
        lab.fault("caller", f"cut-off-from-{fault}")
        assert {name for name, place in places.items() if lab.knock(*place) != "open"} == lost
        assert shown(cluster, HEAD) == ("ACTIVE", None)
        lab.fault("caller", "clear")


def test_half_of_the_nodes_are_too_many_to_repair_and_two_at_once_as_well(lab, cluster):
    for name in (W1, W2):
        lab.fault(name, "partition")
    order(cluster, "hard-reboot", W1, W2)
    assert {rule for _, rule in verdicts(lab)} == {"repair-in-partition", "two-repairs"}
    lab.fault("dead-?", "clear")
    cluster.wait_until_up(*WORKERS)


def test_orders_for_a_host_that_is_down_wait_for_it_but_a_deletion_does_not(lab, cluster):
    nova, servers = cluster.tenant.nova, cluster.tenant.servers
    for name in (W1, W2):
        lab.fault(name, "host-down")
    nova.reboot_server(servers[W1].id, "HARD")
    nova.stop_server(servers[W2].id)
    assert not answers(cluster, W1)
    assert (shown(cluster, W1), shown(cluster, W2)) == (("HARD_REBOOT", "rebooting_hard"), ("ACTIVE", "powering-off"))
    with pytest.raises(openstack.exceptions.ConflictException):
        nova.stop_server(servers[W1].id)
    cluster.tenant.delete(W2)
    lab.fault(W1, "clear")
    cluster.tenant.wait(W1)
    cluster.wait_until_up(W1)
