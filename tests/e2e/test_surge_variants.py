"""Spare nodes under plain Pulumi, in two zones, with one floating IP. The tests share one cluster."""

import pytest

from support.scenarios import continues
from support.stack import Stack, declaration
from support.workloads import assert_converged, started

pytestmark = pytest.mark.thorough
CONTROL_PLANE, CONTROL_PLANE_SPARE = "wave-controlplane-1", "wave-controlplane-spare1"
WORKERS, SPARES = ([f"wave-general-{kind}{number}" for number in (1, 2)] for kind in ("", "spare"))
BRAKE = "kubectl annotate --overwrite namespace kube-system talostack.io/brake=on"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(control_planes=1, talos="v1.10.9", kubernetes="1.33.4") | {"rollout": {"maxSurge": 1}}
    spec["openstack"]["nodeFloatingIps"] = "first"
    spec["workers"]["general"]["zones"] = ["az1", "az2"]
    return started(Stack(lab, tmp_path_factory.mktemp("wave"), {"wave": spec}))


def waiting(stack):
    return dict(
        line.split(": remove this spare: waits, as ") for line in stack.outputs()["waiting"] if "spare:" in line
    )


def spare_ports(lab):
    return [each.name for each in lab.openstack().network.ports() if "spare" in each.name]


def test_spares_that_a_killed_update_left_outside_the_state_go_when_the_edit_is_undone(lab, stack):
    stack.spec["workers"]["general"]["flavor"] = "large"
    stack.up_until(lambda: stack.servers().keys() & SPARES)
    stack.spec["workers"]["general"]["flavor"] = "medium"
    stack.resume("--refresh")
    # One that joined while its server was deleted leaves a Node, which the next update removes.
    stack.resume()
    assert not set(stack.who("cordon")) & {CONTROL_PLANE, *WORKERS}
    assert spare_ports(lab) == []
    assert_converged(stack)


def test_a_long_upgrade_keeps_its_spares_through_the_brake_and_the_next_update_removes_them(lab, stack):
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.12.6", "1.34.3"
    stack.spec["rollout"]["checks"] = [f'[ "$TALOSTACK_NODE" != {WORKERS[1]} ] || {BRAKE}']
    assert "On the way: Talos v1.11" in stack.up()
    assert stack.who("cordon") == [CONTROL_PLANE, WORKERS[0]]
    assert [stack.server(name).availability_zone for name in SPARES] == ["az1", "az2"]
    assert [reason.partition(" (")[0] for reason in waiting(stack).values()] == ["the brake is on"] * 2

    spares, stack.spec["rollout"]["checks"] = {name: stack.server(name).id for name in SPARES}, []
    stack.run("talostack", "sweep", "--yes")
    stack.run("talostack", "recover")
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")
    stack.up()
    assert not set(stack.who("cordon")) & set(SPARES)
    assert stack.server_ids().items() >= spares.items()
    assert list(waiting(stack)) == SPARES
    assert {(each["kubernetesVersion"], each["inSync"]) for each in stack.outputs()["nodes"].values()} == {
        ("1.34.3", True)
    }
    stack.pulumi("up", "--yes")
    assert spare_ports(lab) == []
    assert_converged(stack)


@continues(test_a_long_upgrade_keeps_its_spares_through_the_brake_and_the_next_update_removes_them)
def test_the_only_control_plane_is_rebuilt_behind_the_only_floating_ip(stack):
    old, stack.spec["nodeOverrides"] = stack.server(CONTROL_PLANE).id, {CONTROL_PLANE: {"generation": 1}}
    stack.pulumi("up", "--yes")
    assert stack.server(CONTROL_PLANE).id != old
    assert stack.members(CONTROL_PLANE) == [CONTROL_PLANE, CONTROL_PLANE_SPARE]
    stack.up()
    assert stack.members(CONTROL_PLANE) == [CONTROL_PLANE]
    assert_converged(stack)


@continues(test_the_only_control_plane_is_rebuilt_behind_the_only_floating_ip)
def test_three_control_planes_are_never_fewer_during_a_rebuild(stack):
    stack.spec["controlPlane"]["count"] = 3
    stack.up()
    stack.spec["nodeOverrides"][rebuilt := "wave-controlplane-2"] = {"generation": 1}
    stack.up()
    stack.resume()
    assert stack.events("etcd-join", "etcd-leave") == [
        (CONTROL_PLANE_SPARE, "etcd-join"),
        (rebuilt, "etcd-leave"),
        (rebuilt, "etcd-join"),
        (CONTROL_PLANE_SPARE, "etcd-leave"),
    ]
    assert_converged(stack)


@continues(test_a_long_upgrade_keeps_its_spares_through_the_brake_and_the_next_update_removes_them)
def test_a_rotation_waits_for_its_spares_and_a_destroy_takes_them_along(lab, stack):
    stack.spec["certificates"] = {"kubernetesCaGeneration": 2}
    stack.up()
    assert (stack.who("cordon"), stack.servers().keys() >= set(SPARES)) == ([], True)
    assert "The next update does it" in "".join(stack.outputs()["waiting"])
    stack.up()
    assert set(stack.who("cordon")) >= set(WORKERS)
    assert list(waiting(stack)) == SPARES
    stack.destroy()
    assert (stack.servers(), spare_ports(lab)) == ({}, [])
