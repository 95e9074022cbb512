"""Someone deletes a control plane's floating IP, and its successor is in no certificate."""

import pytest

from support.stack import Stack, declaration

pytestmark = pytest.mark.thorough

FIRST = "prod-controlplane-1"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": declaration(control_planes=1, workers=0)})
    stack.up()
    return stack


def floating_ip(stack):
    neutron = stack.lab.openstack().network
    [port] = neutron.ports(device_id=stack.server(FIRST).id)
    [found] = neutron.ips(port_id=port.id)
    return found


def replace_it(stack, old):
    """Returns the first control plane's address afterwards."""
    neutron = stack.lab.openstack().network
    neutron.delete_ip(old, ignore_missing=False)
    # Or Neutron might hand the same address out again.
    admin = stack.lab.openstack("admin").network
    admin.create_ip(floating_network_id=old.floating_network_id, floating_ip_address=old.floating_ip_address)
    stack.up("--refresh")
    return floating_ip(stack).floating_ip_address


def assert_reached_at(stack, address):
    stack.save_credentials()
    assert address in stack.live_config(FIRST)["machine"]["certSANs"]
    assert "v1.12.6" in stack.talosctl(FIRST, "--endpoints", address, "version")
    assert stack.events("down", "bootstrap") == []
    stack.assert_settled()


def test_a_lone_control_plane_gets_the_new_address_into_its_certificate(stack):
    assert_reached_at(stack, replace_it(stack, floating_ip(stack)))


def test_so_does_the_api(stack):
    (old,) = stack.lab.openstack().network.ips(floating_ip_address=stack.outputs()["apiAddress"])
    replace_it(stack, old)
    assert stack.save_credentials()["apiAddress"] != old.floating_ip_address
    assert stack.ready_nodes() == [FIRST]
    stack.assert_settled()


def test_one_of_three_is_mended_through_the_others(stack):
    stack.spec["controlPlane"]["count"] = 3
    stack.up()
    assert_reached_at(stack, replace_it(stack, floating_ip(stack)))
