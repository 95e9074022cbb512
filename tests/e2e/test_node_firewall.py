"""Day 2 on machines whose firewall is as narrow as the manual allows. The tests share one cluster."""

import pytest

from support.hand_built import eventually
from support.rack import in_maintenance_mode, machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import CALLERS, TIMEOUTS, Stack

pytestmark = pytest.mark.thorough
CLOUD = False
CONTROL_PLANES = [f"192.0.2.{number}/32" for number in (11, 12, 13)]
NODES = [*CONTROL_PLANES, "192.0.2.21/32", "192.0.2.22/32"]
# The preview cannot know that the runner is not in it.
RACK = "192.0.2.0/24"
FIRST, SECOND = "walled-general-1", "walled-general-2"


def firewall(tcp):
    opened = [*(("tcp", port, callers) for port, callers in tcp.items()), ("udp", 4789, NODES)]
    rules = [
        {
            "kind": "NetworkRuleConfig",
            "name": f"{protocol}-{port}",
            "portSelector": {"ports": [port], "protocol": protocol},
            "ingress": [{"subnet": each} for each in callers],
        }
        for protocol, port, callers in opened
    ]
    return [
        {"apiVersion": "v1alpha1", **each}
        for each in (*rules, {"kind": "NetworkDefaultActionConfig", "ingress": "block"})
    ]


def of_control_planes(operators):
    apis = {50000: [operators, *CONTROL_PLANES], 6443: [CALLERS, *NODES], 50001: NODES}
    return firewall(apis | dict.fromkeys((2379, 2380, 10250), CONTROL_PLANES))


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("walled", 3, 1, talos="v1.12.5")
    spec["controlPlane"]["configPatches"] = of_control_planes(CALLERS)
    spec["workers"]["general"]["configPatches"] = firewall({50000: [RACK], 10250: CONTROL_PLANES})
    rack(lab, machines_of(spec) | numbered("walled-general", 2, 21), "v1.12.5")
    return Stack(lab, tmp_path_factory.mktemp("walled"), {"walled": spec})


def assert_whole(stack):
    stack.save_credentials()
    assert stack.ready_nodes() == sorted(machines_of(stack.spec))
    stack.assert_settled()


def test_the_cluster_is_built_and_a_worker_shuts_out_the_runner(stack):
    stack.up()
    assert_whole(stack)
    assert "v1.12.5" in stack.talosctl(FIRST, "version")
    probe = ["timeout", "3", "bash", "-c", ": < /dev/tcp/192.0.2.21/50000"]
    assert stack.run(*probe, check=False).returncode == 124


@continues(test_the_cluster_is_built_and_a_worker_shuts_out_the_runner)
def test_a_worker_joins_and_is_rebuilt(stack):
    stack.spec["workers"]["general"]["machines"] = numbered("walled-general", 2, 21)
    stack.up()
    stack.spec["nodeOverrides"][SECOND] = {"generation": 1}
    stack.up()
    assert stack.who("reset") == [SECOND]
    assert_whole(stack)


@continues(test_the_cluster_is_built_and_a_worker_shuts_out_the_runner)
def test_a_firewall_that_shuts_the_runner_out_of_the_control_planes_is_taken_back_at_the_first(stack):
    pool, stack.spec["timeouts"]["reach"] = stack.spec["controlPlane"], "40s"
    pool["configPatches"] = of_control_planes("203.0.113.0/24")
    output = stack.up(ok=False)
    assert "walled-controlplane-1 has its previous config again" in output
    assert stack.who("apply") == ["walled-controlplane-1"]
    pool["configPatches"], stack.spec["timeouts"] = of_control_planes(CALLERS), dict(TIMEOUTS)
    stack.up()
    assert stack.who("apply") == []
    assert_whole(stack)


@continues(test_the_cluster_is_built_and_a_worker_shuts_out_the_runner)
def test_an_upgrade_waits_for_nodes_that_are_unreachable_for_a_minute(lab, stack):
    slow = ["walled-controlplane-1", FIRST]
    for node in slow:
        lab.fault(node, "reboots-slowly")
    stack.spec["talos"]["version"] = "v1.12.6"
    stack.up()
    for node in slow:
        lab.fault(node, "clear")
    assert sorted(stack.who("slow-reboot")) == slow
    assert_whole(stack)


@continues(test_a_worker_joins_and_is_rebuilt)
def test_a_removal_and_a_destroy_leave_the_machines_blank(lab, stack):
    machines = machines_of(stack.spec)
    del stack.spec["workers"]["general"]["machines"][SECOND], stack.spec["nodeOverrides"][SECOND]
    stack.up()
    eventually(lambda: in_maintenance_mode(lab, machines[SECOND]["address"]))
    stack.spec["workers"]["general"]["configPatches"] = firewall({50000: [RACK, CALLERS], 10250: CONTROL_PLANES})
    stack.up()
    stack.destroy()
    eventually(lambda: all(in_maintenance_mode(lab, each["address"]) for each in machines.values()))
