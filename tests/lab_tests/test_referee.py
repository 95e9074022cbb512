"""Breaks each of the referee's rules on one cluster. The tests run in order, and the last ones ruin it."""

from collections.abc import Iterator

import pytest

from support.hand_built import eventually
from support.lab import Lab
from support.on_servers import OnServers
from support.tenant import Tenant

CP1, CP2, CP3 = CONTROL_PLANES = ("foul-cp-1", "foul-cp-2", "foul-cp-3")
W1, W2 = WORKERS = ("foul-worker-1", "foul-worker-2")
NODES = (*CONTROL_PLANES, *WORKERS)


@pytest.fixture(scope="module")
def cluster(lab: Lab, tmp_path_factory: pytest.TempPathFactory) -> Iterator[OnServers]:
    tenant = Tenant(lab, "foul")
    try:
        cluster = OnServers(tenant, tmp_path_factory.mktemp("foul"))
        cluster.start(CONTROL_PLANES, WORKERS)
        yield cluster
    finally:
        tenant.remove()


def verdicts(lab: Lab) -> set[tuple[str, str]]:
    return {(entry["node"], entry["rule"]) for entry in lab.take_violations()}


def test_the_shared_address_answers_only_with_an_address_pair(cluster: OnServers) -> None:
    tenant = cluster.tenant
    eventually(lambda: tenant.knock(tenant.floating("vip"), 6443) == "open")
    for name in CONTROL_PLANES:
        tenant.neutron.update_port(tenant.ports[name].id, allowed_address_pairs=[])
    assert tenant.knock(tenant.floating("vip"), 6443) == "silent"
    assert tenant.knock(tenant.private("vip"), 6443, caller=f"node:{W1}") == "silent"
    for name in CONTROL_PLANES:
        tenant.neutron.update_port(tenant.ports[name].id, allowed_address_pairs=cluster.pairs)
    eventually(lambda: tenant.knock(tenant.private("vip"), 6443, caller=f"node:{W1}") == "open")


def test_two_workers_down_are_too_many_unless_the_limit_is_raised(lab: Lab, cluster: OnServers) -> None:
    eventually(lambda: cluster.kubectl("drain", W1, W2, "--ignore-daemonsets"))
    with lab.workers_down(2):
        cluster.reboot(W1, W2)
    assert verdicts(lab) == set()
    cluster.reboot(W1, W2)
    assert verdicts(lab) == {(W2, "too-many-down")}


def test_a_reboot_needs_a_drain(lab: Lab, cluster: OnServers) -> None:
    cluster.run_pod(W1)
    cluster.reboot(W1)
    assert verdicts(lab) == {(W1, "undrained-reboot")}
    cluster.kubectl("drain", W1, "--force", "--ignore-daemonsets")
    cluster.reboot(W1)
    assert verdicts(lab) == set()


def test_a_workers_reset_needs_a_drain(lab: Lab, cluster: OnServers) -> None:
    cluster.run_pod(W1)
    cluster.reset(W1)
    assert verdicts(lab) == {(W1, "undrained-reboot")}
    cluster.wait_until_up(W1)


def test_a_kubelet_may_not_run_ahead_of_the_api_server(lab: Lab, cluster: OnServers) -> None:
    cluster.patch(W2, {"machine": {"kubelet": {"image": "ghcr.io/siderolabs/kubelet:v1.35.0"}}})
    assert eventually(lambda: verdicts(lab)) == {(W2, "kubelet-too-new")}


def test_stopping_every_server_is_a_shutdown(lab: Lab, cluster: OnServers) -> None:
    tenant = cluster.tenant
    for name in NODES:
        tenant.nova.stop_server(tenant.servers[name].id)
    tenant.wait(*NODES, status="SHUTOFF")
    assert verdicts(lab) == set()
    for name in CONTROL_PLANES:
        tenant.nova.start_server(tenant.servers[name].id)
    cluster.wait_until_up(*CONTROL_PLANES)


def test_a_voters_server_may_not_be_deleted(lab: Lab, cluster: OnServers) -> None:
    cluster.tenant.delete(CP3)
    assert verdicts(lab) == {(CP3, "voter-deleted")}


def test_stopping_a_second_voter_loses_quorum(lab: Lab, cluster: OnServers) -> None:
    cluster.tenant.nova.stop_server(cluster.tenant.servers[CP2].id)
    assert verdicts(lab) == {(CP2, "quorum-lost")}


def test_a_fresh_control_plane_may_not_be_bootstrapped(lab: Lab, cluster: OnServers) -> None:
    cluster.boot("foul-cp-4", "controlplane")
    cluster.tenant.wait("foul-cp-4")
    eventually(lambda: cluster.talosctl("foul-cp-4", "bootstrap") == "")
    assert verdicts(lab) == {("foul-cp-4", "second-bootstrap")}


def test_a_voter_may_not_be_reset(lab: Lab, cluster: OnServers) -> None:
    eventually(lambda: "foul-cp-4" in cluster.voters("foul-cp-4"))
    cluster.reset("foul-cp-4")
    assert verdicts(lab) == {("foul-cp-4", "voter-deleted")}
