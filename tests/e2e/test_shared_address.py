"""The API's address takes as long to leave a dead control plane as it does on Talos."""

import pytest

from support.rack import machines_of, metal_declaration, rack
from support.stack import Stack

CLOUD = False


@pytest.mark.thorough
def test_a_plan_that_starts_as_the_holder_dies_waits_for_the_address_to_move(lab, tmp_path):
    spec = metal_declaration("prod") | {"workers": {}}
    rack(lab, machines_of(spec))
    lab.fault("prod-*", "address-moves-slowly")
    stack = Stack(lab, tmp_path, {"prod": spec})
    stack.up()
    stack.save_credentials()
    [holder] = (name for name in machines_of(spec) if "192.0.2.10/32" in stack.talosctl(name, "get", "addresses"))
    lab.fault(holder, "power-off")
    output = stack.preview()
    assert "The cluster does not answer" not in output
    assert f"{holder} does not answer" in output
