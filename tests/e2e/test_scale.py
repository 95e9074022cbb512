"""Nodes come and go. The tests share one cluster."""

import json
import re

import pytest

from support.consent import allow
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import assert_converged, running_cluster

LIFE = ("cordon", "etcd-leave", "delete", "boot", "etcd-join")


def control_planes(*numbers):
    return [f"scale-controlplane-{number}" for number in numbers]


def removal_of(*numbers):
    return [f"controlPlane/{name}" for name in control_planes(*numbers)]


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    with running_cluster(
        Stack(lab, tmp_path_factory.mktemp("scale"), {"scale": declaration(control_planes=1, workers=1)})
    ) as made:
        yield made


def test_the_only_control_plane_is_never_rebuilt(stack):
    stack.spec["nodeOverrides"] = {"scale-controlplane-1": {"generation": 1}}
    assert "the only etcd member" in stack.up(ok=False)
    stack.spec["nodeOverrides"] = {}
    assert stack.events() == []


def test_one_control_plane_becomes_three_a_count_is_raised_and_a_pool_is_added(stack):
    stack.spec["workers"]["general"]["count"] = 2
    stack.spec["controlPlane"]["count"] = 3
    stack.spec["workers"]["batch"] = {"count": 1, "flavor": "small"}
    changed = {re.sub("-(port|server|ip)$", "", name) for name in stack.changes()}
    # No step runs for the nodes that are there, nor for the cluster.
    assert changed == {*control_planes(2, 3), "scale-general-2", "scale-batch-1", "scale-serial"}
    assert "scale-batch-1: join the cluster" in stack.up()
    assert stack.members("scale-controlplane-1") == control_planes(1, 2, 3)
    assert sorted(stack.who("boot")) == ["scale-batch-1", *control_planes(2, 3), "scale-general-2"]
    assert stack.events("bootstrap", "cordon", "down") == []
    assert sorted(stack.who("apply")) == control_planes(2, 3)
    assert_converged(stack)


@pytest.mark.thorough
@continues(test_one_control_plane_becomes_three_a_count_is_raised_and_a_pool_is_added)
def test_three_become_five_and_three_again(stack):
    stack.spec["controlPlane"]["count"] = 5
    stack.up()
    assert stack.members("scale-controlplane-1") == control_planes(1, 2, 3, 4, 5)
    assert sorted(stack.who("boot")) == control_planes(4, 5)
    assert_converged(stack)

    stack.spec["controlPlane"]["count"] = 3
    allow(stack, *removal_of(4, 5))
    stack.up("--parallel", "64")
    for name in control_planes(4, 5):
        assert stack.story(name, *LIFE) == ["cordon", "etcd-leave", "delete"]
    assert stack.members("scale-controlplane-1") == control_planes(1, 2, 3)
    assert_converged(stack)


@pytest.mark.thorough
@continues(test_one_control_plane_becomes_three_a_count_is_raised_and_a_pool_is_added)
def test_a_generation_rebuilds_one_node_and_a_retired_name_gives_way_to_the_next(stack):
    before = stack.server_ids()
    stack.spec["nodeOverrides"] = {"scale-controlplane-1": {"generation": 1}, "scale-general-1": {"retired": True}}
    stack.up()
    assert stack.story("scale-controlplane-1", *LIFE) == list(LIFE)
    after = stack.server_ids()
    assert sorted(after) == ["scale-batch-1", *control_planes(1, 2, 3), "scale-general-2", "scale-general-3"]
    assert {name for name in after if after[name] != before.get(name)} == {"scale-controlplane-1", "scale-general-3"}
    assert_converged(stack)


@continues(test_one_control_plane_becomes_three_a_count_is_raised_and_a_pool_is_added)
def test_with_one_of_three_dead_no_healthy_control_plane_is_upgraded_or_removed(lab, stack):
    lab.fault("scale-controlplane-2", "power-off")
    eventually(lambda: "scale-controlplane-2" not in stack.ready_nodes())
    stack.spec["timeouts"]["safe"] = "3s"

    stack.spec["talos"]["version"] = "v1.12.5"
    allow(stack, "downgrade/talos/v1.12.5")
    output = stack.up(ok=False)
    assert "warning: scale-controlplane-2 does not answer" in output
    assert "the etcd member scale-controlplane-2 is not healthy" in output
    stack.spec["talos"]["version"] = "v1.12.6"

    stack.spec["nodeOverrides"]["scale-controlplane-3"] = {"generation": 1}
    assert "quorum is at risk" in stack.resume("--continue-on-error", ok=False)
    del stack.spec["nodeOverrides"]["scale-controlplane-3"]
    stack.spec["timeouts"]["safe"] = "20s"
    assert stack.events("cordon", "upgrade", "etcd-leave", "delete") == []


@continues(test_with_one_of_three_dead_no_healthy_control_plane_is_upgraded_or_removed)
def test_with_a_dead_node_an_update_removes_a_worker_and_updates_the_outputs_before_it_fails(stack):
    stack.spec["workers"]["general"]["count"] += 1
    before = set(stack.servers())
    assert "scale-controlplane-2 does not answer, so nothing was checked" in stack.up(ok=False)
    (new,) = set(stack.servers()) - before
    assert stack.outputs()["nodes"][new]["inSync"]
    stack.spec["workers"]["general"]["count"] -= 1
    assert "does not match its declaration" in stack.up(ok=False)
    assert set(stack.servers()) == before


@continues(test_with_one_of_three_dead_no_healthy_control_plane_is_upgraded_or_removed)
def test_the_dead_one_is_replaced_through_the_survivors(stack):
    """R12."""
    stack.spec["nodeOverrides"]["scale-controlplane-2"] = {"retired": True}
    assert "allowLoss: [controlPlane/scale-controlplane-2]" in stack.up(ok=False)
    assert stack.events(*LIFE) == []
    allow(stack, *removal_of(2))
    stack.up()
    assert stack.members("scale-controlplane-1") == control_planes(1, 3, 4)
    assert stack.ready_nodes() == sorted(stack.servers())


@pytest.mark.thorough
@continues(test_the_dead_one_is_replaced_through_the_survivors)
def test_servers_deleted_by_hand_come_back_with_a_refresh_and_nothing_is_bootstrapped(lab, stack):
    """R14."""
    gone, compute = ["scale-controlplane-3", "scale-general-2"], lab.openstack().compute
    before = stack.nodes()
    # As the cloud controller does. It can be set only once.
    provider_id = {"spec": {"providerID": f"openstack:///{stack.server(gone[0]).id}"}}
    stack.kubectl("patch", "node", gone[0], "-p", json.dumps(provider_id))
    for server in [stack.server(name) for name in gone]:
        compute.delete_server(server)
    eventually(lambda: not set(gone) & set(stack.servers()))
    assert [entry["rule"] for entry in lab.take_violations()] == ["voter-deleted"]
    stack.up("--refresh")
    assert sorted(stack.who("boot")) == gone
    renewed = {
        name: node for name, node in stack.nodes().items() if node["metadata"]["uid"] != before[name]["metadata"]["uid"]
    }
    assert {name: node["spec"].get("providerID") for name, node in renewed.items()} == {gone[0]: None}
    assert stack.who("bootstrap") == []
    assert stack.members("scale-controlplane-1") == control_planes(1, 3, 4)
    assert_converged(stack)


@continues(test_the_dead_one_is_replaced_through_the_survivors)
def test_a_member_that_fails_to_leave_etcd_keeps_its_server(lab, stack):
    """R13."""
    servers = stack.server_ids()
    stack.spec["controlPlane"]["count"] = 1
    allow(stack, *removal_of(3, 4))
    stack.spec["timeouts"]["safe"] = "5s"
    lab.fault("scale-controlplane-4", "etcd-leave-fails")
    output = stack.up("--continue-on-error", ok=False)
    lab.fault("scale-controlplane-4", "clear")
    stack.spec["timeouts"]["safe"] = "20s"
    assert "Its server is kept" in output
    assert stack.server_ids() == servers
    assert len(stack.members("scale-controlplane-1")) == 3


@continues(test_a_member_that_fails_to_leave_etcd_keeps_its_server)
def test_three_become_one_a_count_is_lowered_and_a_pool_is_removed(stack):
    """R5."""
    last = max(stack.servers())
    stack.spec["workers"]["general"]["count"] = 1
    del stack.spec["workers"]["batch"]
    allow(stack, "pool/batch")
    assert "scale-controlplane-3: remove: drain, leave etcd" in stack.up("--parallel", "64")
    for name in control_planes(3, 4):
        assert stack.story(name, *LIFE) == ["cordon", "etcd-leave", "delete"]
    for name in (last, "scale-batch-1"):
        assert stack.story(name, *LIFE) == ["cordon", "delete"]
    assert stack.members("scale-controlplane-1") == control_planes(1)
    assert_converged(stack)
