"""The example with Octavia in front of the API and ingress. The first tests share one cluster."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.consent import allow
from support.scenarios import continues
from support.stack import CALLERS, Stack, copy_example, declaration

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/load-balancer"
SUBNET = "10.0.0.0/24"
KNOCK = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=1)"


def configure(stack, **settings):
    stack.pulumi("config", "set-all", *(f"--plaintext={key}={value}" for key, value in settings.items()))


def listeners(lab):
    """By port: who is let in, and the members of its monitored pool."""
    octavia = lab.openstack().load_balancer
    pools = {pool.id: pool for pool in octavia.pools() if pool.health_monitor_id}
    return {
        listener.protocol_port: (
            listener.allowed_cidrs,
            sorted(member.name for member in octavia.members(pools[listener.default_pool_id])),
        )
        for listener in octavia.listeners()
    }


def admitted(lab, port):
    rules = lab.openstack().network.security_group_rules()
    return sorted(rule.remote_ip_prefix for rule in rules if rule.port_range_min == port)


def is_silent(lab, address, port, caller="default"):
    return (
        "TimeoutError" in lab.run(["python", "-I", "-c", KNOCK, address, str(port)], caller=caller, check=False).stderr
    )


def assert_only_callers_reach_the_api(stack, nodes):
    address = urlsplit(stack.save_credentials()["endpoint"]).hostname
    assert stack.ready_nodes() == nodes
    assert is_silent(stack.lab, address, 6443, "outsider")
    assert is_silent(stack.lab, address, 50001)
    # So it is the load balancer that answered.
    assert "vip" not in str(stack.live_config(nodes[0])["machine"].get("network"))


def assert_nothing_is_left(lab):
    cloud = lab.openstack()
    listings = (cloud.load_balancer.load_balancers, cloud.network.ports, cloud.network.ips, cloud.compute.servers)
    assert [found.name for listing in listings for found in listing()] == []


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    return Stack(lab, copy_example(EXAMPLE, tmp_path_factory.mktemp("balanced") / "example"))


def test_an_unknown_provider_is_refused_before_anything_is_made(lab, stack):
    configure(stack, apiProvider="amphroa")
    assert "openstack.api.loadBalancer.provider: the cloud's Octavia has no provider 'amphroa'" in stack.up(ok=False)
    assert_nothing_is_left(lab)


def test_amphora_serves_the_api_and_holds_its_allowlist_while_ovn_leaves_that_to_the_members(lab, stack):
    configure(stack, apiProvider="amphora", controlPlanes=1, workers=1)
    stack.up()
    assert_only_callers_reach_the_api(stack, ["demo-controlplane-1", "demo-general-1"])
    assert listeners(lab) == {
        6443: ([SUBNET, CALLERS], ["demo-controlplane-1"]),
        50001: ([SUBNET], ["demo-controlplane-1"]),
        80: (None, ["demo-general-1"]),
        443: (None, ["demo-general-1"]),
    }
    assert (admitted(lab, 6443), admitted(lab, 443)) == ([SUBNET], [SUBNET, CALLERS])


@pytest.mark.thorough
@continues(test_amphora_serves_the_api_and_holds_its_allowlist_while_ovn_leaves_that_to_the_members)
def test_members_follow_a_scale_up(lab, stack):
    configure(stack, controlPlanes=3, workers=2)
    stack.up()
    found = listeners(lab)
    assert found[6443][1] == found[50001][1] == [f"demo-controlplane-{number}" for number in (1, 2, 3)]
    assert found[80][1] == found[443][1] == ["demo-general-1", "demo-general-2"]


@pytest.mark.thorough
@continues(test_members_follow_a_scale_up)
def test_members_follow_a_scale_down_and_ingress_changes_its_provider_but_not_its_address(lab, stack):
    before = stack.outputs()["ingress"]
    configure(stack, controlPlanes=1, workers=1, ingressProvider="amphora")
    allow(stack, "controlPlane/demo-controlplane-2", "controlPlane/demo-controlplane-3")
    stack.up()
    found, cloud = listeners(lab), lab.openstack()
    assert found[6443][1] == found[50001][1] == ["demo-controlplane-1"]
    assert found[80] == found[443] == ([SUBNET, CALLERS], ["demo-general-1"])
    assert cloud.network.find_ip(before).port_id == cloud.load_balancer.find_load_balancer("demo-ingress").vip_port_id
    stack.assert_settled("--refresh")


@continues(test_amphora_serves_the_api_and_holds_its_allowlist_while_ovn_leaves_that_to_the_members)
def test_the_apis_load_balancer_is_fixed_at_creation(stack):
    configure(stack, apiProvider="ovn")
    assert "openstack.api.loadBalancer: the cluster was created with amphora" in stack.preview(ok=False)


@continues(test_amphora_serves_the_api_and_holds_its_allowlist_while_ovn_leaves_that_to_the_members)
def test_destroy_leaves_nothing(lab, stack):
    stack.destroy()
    assert_nothing_is_left(lab)


@pytest.mark.thorough
def test_ovn_serves_the_api_and_the_control_planes_hold_its_allowlist(lab, tmp_path):
    neutron, spec = lab.openstack().network, declaration(control_planes=1, workers=1)
    own = neutron.create_ip(floating_network_id=neutron.find_network("public").id)
    addresses = {"fixedIp": "10.0.0.9", "floatingIp": own.floating_ip_address}
    spec["openstack"]["api"] = {"loadBalancer": {"provider": "ovn"}, **addresses}
    stack = Stack(lab, tmp_path, {"ovn": spec})
    stack.up()
    assert_only_callers_reach_the_api(stack, ["ovn-controlplane-1", "ovn-general-1"])
    assert neutron.get_ip(own).fixed_ip_address == "10.0.0.9"
    stack.assert_settled("--refresh")
    stack.destroy()
    neutron.delete_ip(own, ignore_missing=False)
    assert_nothing_is_left(lab)
