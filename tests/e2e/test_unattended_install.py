"""Bare metal under contract 1.14, where a machine installs in the background and never returns to maintenance mode."""

import pytest

from support.rack import machines_of, metal_declaration, rack
from support.stack import TIMEOUTS, Stack

CLOUD = False
pytestmark = pytest.mark.thorough


def test_a_failed_installation_is_named_and_ends_with_the_corrected_config(lab, tmp_path):
    spec = metal_declaration("iron", 1, 1, "v1.14.1")
    spec["talos"] |= {"configContract": "v1.14", "installer": "registry.example/missing"}
    spec["timeouts"]["node"] = "15s"
    # Until it has installed 1.14.1, a machine answers with this version, which must not be taken for an upgrade.
    rack(lab, machines_of(spec), "v1.14.0")
    stack = Stack(lab, tmp_path, {"iron": spec})
    assert "waiting for iron-controlplane-1 to install Talos" in stack.up(ok=False)

    del spec["talos"]["installer"]
    spec["timeouts"] = dict(TIMEOUTS)
    stack.up()
    stack.save_credentials()
    assert stack.ready_nodes() == ["iron-controlplane-1", "iron-general-1"]
    assert stack.who("upgrade") == []
    stack.assert_settled()
