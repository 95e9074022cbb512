"""No node is given a system that its firmware would refuse."""

from dataclasses import replace

import pytest

from support.model_cluster import SHAPE, TALOS, host, look, wanted
from talostack.plan.first_contact import Expected, Waiting, objection
from talostack.plan.node_work import Software
from talostack.plan.planner import DesiredCluster, decide
from talostack.preflight import checks
from unit.declarations import declare, merged, problems

ID = "a" * 64
SIGNED, UNSIGNED = (f"factory.example/metal-installer{ending}/{ID}" for ending in ("-secureboot", ""))
MACHINES = {"machines": {"a": {"address": "192.0.2.5", "installDisk": "/dev/sda"}}}
OWN_IMAGE = {"talos": {"installer": SIGNED}, "openstack": {"image": {"name": "signed"}}}


def pool(source, **settings):
    return {"workers": {"w": source | settings}}


def installer(change):
    assert problems(change) == []
    return checks.boots(declare(change).spec)["w"].installer


def test_the_input_picks_the_signed_installer_of_the_pools_platform():
    assert "/hcloud-installer-secureboot/" in installer(pool(MACHINES, platform="hcloud", secureBoot=True))
    assert "/metal-installer/" in installer(pool(MACHINES))


@pytest.mark.parametrize("image", [{"extensions": ["zfs"]}, {"kernelArgs": ["a"]}, {"schematic": ID}])
def test_a_pool_that_leaves_the_clusters_signed_installer_has_to_say_which_it_needs(image):
    def cluster(**more):
        return merged(OWN_IMAGE, pool({"flavor": "small"}, **image, **more))

    [problem] = problems(cluster())
    assert problem.startswith("workers.w.secureBoot: talos.installer is signed")
    assert "/openstack-installer-secureboot/" in installer(cluster(secureBoot=True))
    assert "/openstack-installer/" in installer(cluster(secureBoot=False))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pool(MACHINES, secureBoot=True, installer=UNSIGNED), "is not signed"),
        (pool(MACHINES, secureBoot=True) | {"talos": {"installer": "ghcr.io/siderolabs/installer"}}, "is not signed"),
        (pool({"flavor": "small"}, secureBoot=True), "the image that Talostack uploads"),
        (pool({"pods": {"namespace": "a"}}, secureBoot=True), "a container has no firmware"),
    ],
)
def test_the_input_is_refused_where_it_would_not_hold(change, cause):
    assert any(each.startswith("workers.w.secureBoot: ") and cause in each for each in problems(change))


@pytest.mark.parametrize(
    ("image", "declared", "enforced", "cause"),
    [
        (f"{UNSIGNED}:v1.12.6", False, True, "Secure Boot on"),
        ("ghcr.io/siderolabs/installer:v1.12.6", False, True, "Secure Boot on"),
        (f"{SIGNED}:v1.12.6", True, False, "Secure Boot off"),
        (f"{SIGNED}:v1.12.6", True, True, None),
        (f"{SIGNED}:v1.12.6", False, False, None),
        ("registry.example/installer:v1.12.6", False, True, None),
        ("", False, True, None),
    ],
)
def test_a_waiting_machines_firmware_has_to_fit(image, declared, enforced, cause):
    expected = Expected("a", "192.0.2.5", "v1.12", "1.34.3", installer=image, secure_boot=declared)
    refusal = objection(expected, Waiting("", "v1.12.6", (), secure_boot=enforced))
    assert cause in refusal.cause if cause else refusal is None


def refusals(image, talos=TALOS, held=None, generation="0"):
    machine_spec = replace(SHAPE, source="metal")
    live = look({"cp0": host(talos), "w0": host(machine_spec=machine_spec)})
    live.machines["w0"] = replace(live.machines["w0"], secure_boot=True)
    node = wanted("w0", machine_spec=replace(machine_spec, generation=generation), pool=("workers", "w"))
    nodes = [wanted("cp0", talos), replace(node, software=Software(talos, ID, f"{image}:{talos}"))]
    return [problem.path for problem in decide(DesiredCluster(nodes, "1.33.4"), live, held).problems]


def test_a_running_node_is_refused_only_for_work_that_would_install():
    assert refusals(UNSIGNED, "v1.12.6") == refusals(UNSIGNED, generation="1") == [("workers", "w", "secureBoot")]
    assert refusals(UNSIGNED) == refusals(UNSIGNED, "v1.12.6", held="paused") == refusals(SIGNED, "v1.12.6") == []
