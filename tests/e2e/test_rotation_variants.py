"""CA rotations on three control planes, one of them by hand. The tests share a cluster."""

import functools
import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack, secret
from talostack.machineconfig import credentials, trust
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.trust import Trust
from talostack.spec import bundle

CLOUD = False
HEADS = ["192.0.2.11", "192.0.2.12", "192.0.2.13"]
pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("prod", workers=1)
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec})
    stack.up()
    stack.save_credentials()
    return stack


def config_of(stack, node):
    return json.loads(stack.talosctl(node, "get", "machineconfig", "v1alpha1", "-o", "json"))["spec"]


def rotate_by_hand(stack, old, new):
    """In the stages of `talosctl rotate-ca`, which itself needs resources that the simulator lacks."""

    def give(node, stage):
        config = MachineConfig(list(yaml.safe_load_all(config_of(stack, node)))).with_trust("os", stage).documents
        (stack.folder / "node.yaml").write_text(yaml.safe_dump_all(config))
        stack.talosctl(node, "apply-config", "--mode", "no-reboot", "--file", "node.yaml")
        return True

    for signer, stage in ((old, Trust(old, (new.crt,))), (new, Trust(new, (old.crt,))), (new, Trust(new))):
        client = credentials.talos_client(signer, datetime.now(UTC), timedelta(hours=1))
        both = trust.join_pems([old.crt, new.crt])
        (stack.folder / "talosconfig").write_text(credentials.talosconfig("prod", both, client, HEADS, ()))
        for node in machines_of(stack.spec):
            eventually(functools.partial(give, node, stage))


def test_a_rotation_by_hand_is_not_undone_and_can_be_recorded(stack):
    before, first = stack.outputs(), "prod-controlplane-1"
    new = bundle.ca(stack.run("talosctl", "gen", "secrets", "--output-file", "-").stdout, "os")
    rotate_by_hand(stack, bundle.ca(before["secretsBundle"], "os"), new)
    assert "or the CA rotated by hand?" in stack.preview(ok=False)

    stack.spec["talos"]["secretsBundle"] = secret(config_of(stack, first))
    stack.spec["certificates"] = {"talosCaGeneration": 2}
    stack.up()
    after = stack.save_credentials()
    assert stack.who("down") == []
    assert bundle.ca(after["secretsBundle"], "os").crt == new.crt == stack.live_config(first)["machine"]["ca"]["crt"]
    stack.assert_settled()


@continues(test_a_rotation_by_hand_is_not_undone_and_can_be_recorded)
def test_the_kubernetes_ca_rotates_on_three_control_planes_without_a_reboot(lab, stack):
    (stack.folder / "old").write_text(stack.outputs()["kubeconfig"])
    stack.spec["certificates"] |= {"kubernetesCaGeneration": 2, "restartPods": False}
    seen = len(lab.journal())
    # In the second stage, where one API server has a certificate from each CA.
    stack.up_until(lambda: sum(entry["event"] == "apply" for entry in lab.journal()[seen:]) > 4)
    stack.resume()
    stack.save_credentials()
    assert stack.who("down") == []
    assert len(stack.ready_nodes()) == 4
    old = stack.run("kubectl", "--kubeconfig", "old", "--insecure-skip-tls-verify", "get", "nodes", check=False)
    assert "credentials" in old.stderr or "Unauthorized" in old.stderr
    stack.assert_settled()
