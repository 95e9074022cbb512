"""Which nodes a plan drains, and what is left of it without consent."""

from dataclasses import replace

import pytest

from support.model_cluster import SHAPE, Host, dead, host, look, plan_for, wanted
from talostack.plan import losses
from talostack.plan.actions import Simple
from talostack.plan.rotation import Rotation
from talostack.spec.bundle import KUBERNETES, TALOS

HOSTS = {"cp1": Host(), "w1": Host(), "w2": Host()}
NEW_SERVER = replace(SHAPE, generation="1")


@pytest.mark.parametrize(
    ("change", "drains"),
    [
        ({"sysctl": "2"}, False),
        ({"udev": "2"}, True),
        ({"talos": "v1.12.6"}, True),
        ({"machine_spec": replace(SHAPE, flavor="large")}, True),
        ({"machine_spec": NEW_SERVER}, True),
        ({"udev": "2", "hold": True}, False),
    ],
    ids=str,
)
def test_only_the_nodes_that_go_down_are_looked_at(change, drains):
    plan = plan_for(HOSTS, [wanted("cp1"), wanted("w1", **change), wanted("w3")])
    assert losses.drained_by(plan, look(HOSTS)) == {"w2", *["w1"] * drains}


@pytest.mark.parametrize(
    ("kind", "restarts", "drains"), [(KUBERNETES, True, True), (KUBERNETES, False, False), (TALOS, True, False)]
)
def test_a_rotation_that_reboots_drains_other_stacks_nodes_too(kind, restarts, drains):
    plan = plan_for(HOSTS, list(map(wanted, HOSTS)), rotation=Rotation((kind,), restarts_pods=restarts))
    live = look(HOSTS | {"guest": host()})
    assert losses.drained_by(plan, live) == ({*HOSTS, "guest"} if drains else set())


def held_back(hosts, nodes, *blocked):
    return losses.held_back(plan_for(hosts, nodes), plan_for(hosts, nodes, held=losses.HELD), look(hosts), blocked)


def test_without_consent_no_living_node_goes_down_and_the_rest_is_done():
    plan = held_back(HOSTS, [wanted("cp1", udev="2"), wanted("w1", sysctl="2"), wanted("w3")], "w2")
    assert (losses.drained_by(plan, look(HOSTS)), plan.problems) == (set(), ())
    assert (plan.nodes["w1"].actions, plan.nodes["w3"].joins) == ((Simple.APPLY_CONFIG,), True)


def test_a_dead_node_is_repaired_unless_its_own_volume_lacks_consent():
    hosts = HOSTS | {"w3": dead(), "w4": dead(), "w5": dead(), "w6": dead()}
    nodes = [wanted("cp1"), *(wanted(name, machine_spec=NEW_SERVER) for name in ("w1", "w2", "w3", "w4"))]
    plan = held_back(hosts, nodes, "w1", "w4", "w6")
    assert losses.drained_by(plan, look(hosts)) == {"w3", "w5"}
    assert any("w3" in wave for wave in plan.first)


def test_a_new_control_plane_does_not_wait_in_vain_for_a_dead_one_that_lacks_consent():
    hosts = {"cp1": Host(), "cp2": Host(), "cp3": dead()}
    assert held_back(hosts, list(map(wanted, ["cp1", "cp2", "cp4"])), "cp3").leaving == ("cp3",)


def test_the_suggested_variable_stays_short():
    found = [losses.of_pod("w1", f"ci/runner-{n}", str(n), "why") for n in range(500)]
    assert f"{losses.VARIABLE}=pod/ci/*," in losses.refusal(found)
