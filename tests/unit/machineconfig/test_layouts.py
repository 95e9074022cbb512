"""A layout that moves settings into documents needs no change to the code that reads, edits or checks them."""

import pytest

from talostack.machineconfig import diff, placeholders, reboots, reproduce
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import read_patches
from talostack.machineconfig.redact import redact_config
from talostack.machineconfig.settings import settings_patch
from talostack.messages import REDACTED
from talostack.spec import bundle, versions
from talostack.spec.layouts.layout import Group, Layout, Place
from talostack.spec.nodes import declared_nodes
from unit.declarations import declare, patched

MOVED = {
    "machine.kubelet": Place("Kubelet"),
    "machine.kubelet.extraConfig": Place("Kubelet", ("config",)),
    "machine.udev": Place("Udev"),
    "cluster.id": Place("Identity", ("value",)),
    "cluster.apiServer": Place("Server"),
    "cluster.apiServer.auditPolicy": Place("Audit", ("policy",)),
}
OLD = MachineConfig.parse("machine: {type: controlplane, kubelet: {image: 'k:v1.33.0'}}\ncluster: {id: one}")
NEW = MachineConfig.parse("""
machine: {type: controlplane}
--- {kind: Kubelet, image: 'k:v1.33.0'}
--- {kind: Identity, value: one}
--- {kind: Udev, rules: [a]}
--- {kind: Server, image: 'a:v1.33.0'}
""")


@pytest.fixture(autouse=True)
def later_layout(monkeypatch):
    monkeypatch.setitem(versions.LAYOUTS, (1, 99), Layout(MOVED, {}))


@pytest.mark.parametrize(("config", "path"), [(OLD, "machine.kubelet.image"), (NEW, "Kubelet.image")])
def test_a_setting_is_read_and_edited_where_the_config_has_it(config, path):
    moved = config.at_version("1.34.3", ["kubelet"])
    assert (config.kubelet_version, moved.kubelet_version) == ("1.33.0", "1.34.3")
    [change] = diff.changes(config, moved)
    assert (change.path, change.is_in(Group.KUBERNETES)) == (path, True)
    assert bundle.as_bundle(config.documents) == {"cluster": {"id": "one"}}


def test_a_moved_setting_stays_secret_and_still_needs_its_reboot():
    assert redact_config(NEW).get("cluster.id") == REDACTED
    changed = NEW.with_values({"machine.udev.rules": ["b"]}).with_kubelet_settings({"maxPods": 9})
    assert reboots.needs_reboot(NEW, changed, "v1.12.6") == ["Udev.rules[0]"]


def test_a_section_is_taken_with_every_document_that_holds_a_part_of_it():
    audited = MachineConfig([*NEW.at_version("1.34.3").documents, {"kind": "Audit", "policy": "all"}])
    taken = NEW.with_api_server_of(audited)
    assert (taken.control_plane_versions, taken.kubelet_version) == (["1.34.3"], "1.33.0")
    assert taken.get("cluster.apiServer.auditPolicy") == "all"
    assert taken.with_api_server_of(NEW).get("cluster.apiServer.auditPolicy") is None


@pytest.mark.parametrize(
    ("contract", "section"), [("v1.12", "machine.kubelet.extraConfig"), ("v1.99", "Kubelet.config")]
)
def test_the_contract_picks_the_format_of_the_settings_patch(contract, section):
    spec = declare("kubernetes: {imageMaxAge: 1h}").spec
    patch = settings_patch(spec, declared_nodes(spec)[0], placeholders.network(spec), contract)
    assert MachineConfig(patch).flatten()[f"{section}.imageMaximumGCAge"] == "3600s"


def test_adoption_patches_a_generated_document_except_for_what_talostack_manages():
    own = {"cluster.id": "other", "machine.udev.rules": None, "machine.kubelet.extraConfig.maxPods": "9"}
    assert reproduce.patches(reproduce.edits(NEW, NEW.with_values(own))) == [
        {"apiVersion": "v1alpha1", "kind": "Udev", "rules": {"$patch": "delete"}},
        {"apiVersion": "v1alpha1", "kind": "Kubelet", "config": {"maxPods": "9"}},
    ]


def test_a_patch_may_not_set_a_managed_setting_in_its_new_place():
    _, [problem] = read_patches(declare(patched({"kind": "Identity", "value": "other"})).spec)
    assert problem.cause == "it sets Identity.value, which Talostack manages"


@pytest.mark.parametrize(
    "text", ["machine: {network: {hostname: a.b}}", "{}\n--- {kind: HostnameConfig, hostname: a.b}"]
)
def test_the_host_name_is_read_from_either_format(text):
    assert MachineConfig.parse(text).node_name == "a"
