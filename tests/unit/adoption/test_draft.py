"""The declaration that `talostack adopt` writes gives back the configs that it was made from."""

import pytest
import yaml

from support import foreign_state, leaks
from talostack.adoption.commands.draft import draft
from talostack.adoption.commands.survey import Found, Survey
from talostack.adoption.rules import installers, lock
from talostack.adoption.rules.installers import Installed
from talostack.adoption.rules.lock import differences
from talostack.machineconfig.boot import DEFAULT_FACTORY, Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.operations import init, validate
from talostack.operations.validate import read_files
from talostack.plan.node_work import config_work
from talostack.plan.observed import KubeNode, Machine
from talostack.project.files import merge
from talostack.spec import bundle
from talostack.spec.nodes import NodeSet
from talostack.spec.parse import parse

STOCK = "ghcr.io/siderolabs/installer"
PLAIN, ISCSI = Schematic().id, Schematic(("siderolabs/iscsi-tools",)).id
AESCBC = "b2xkIGtleSBvZiB0aGlydHktdHdvIGJ5dGVzLi4uLi4="
EVERYWHERE = """
machine:
  sysctls: {vm.max_map_count: "262144"}
  kubelet: {image: registry.example/kubelet:v1.32.4, extraArgs: {rotate-server-certificates: "true"}}
  features: {kubePrism: {$patch: delete}, hostDNS: {forwardKubeDNSToHost: false}}
  registries: {config: {registry.example: {auth: {username: robot, password: hunter2hunter2}}}}
  files: [{path: /var/etc/note, op: create, permissions: 0o644, content: "opaque text\\nof two lines\\n"}]
cluster:
  network: {cni: {name: none}, podSubnets: [10.42.0.0/16], dnsDomain: corp.internal}
---
{apiVersion: v1alpha1, kind: KmsgLogConfig, name: far, url: "tcp://192.0.2.99:5000/"}
"""
CONTROL_PLANES = """
machine:
  nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}
  network: {interfaces: [{interface: eth0, dhcp: true, vip: {ip: 192.0.2.10}}]}
cluster:
  allowSchedulingOnControlPlanes: true
  proxy: {disabled: true}
  apiServer:
    certSANs: [api.example.com, api.example.com]
    auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}
    admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [storage]}}}]
"""
STATIC = """
machine:
  network: {interfaces: [{interface: eth0, addresses: [192.0.2.21/24]}]}
  nodeLabels: {node-role.kubernetes.io/worker: ""}
  install: {disk: {$patch: delete}, diskSelector: {size: ">= 100GB"}}
"""


@pytest.fixture
def node(talosctl, secrets_bundle):
    def make(name, number, role, contract, *patches, platform="metal", endpoint="https://api.example.com"):
        terms = {"cluster": "Old_Prod", "endpoint": endpoint, "role": role, "contract": contract}
        terms |= {"kubernetes": "1.32.4", "installer": f"{STOCK}:v1.12.6", "bundle": secrets_bundle}
        config = MachineConfig.parse(foreign_state.gen_config(talosctl, patches=patches, **terms))
        kube = KubeNode(name, f"192.0.2.{number}", role == "controlplane")
        return Found(kube, Machine("v1.12.6", None, config), Installed(f"{STOCK}:v1.12.6", None, (), platform))

    return make


def drafted(*nodes):
    config = nodes[0].machine.config
    found = Survey(config, bundle.normalise(config.dump()), "https://api.example.com:443", [], list(nodes), {})
    return draft(found, None, DEFAULT_FACTORY)


def test_the_written_files_give_back_every_config_and_keep_the_secrets_apart(node, tmp_path, monkeypatch):
    """R18, R23: the contract is the cluster's own, and no form of host name is changed."""
    nodes = [
        node("cp.example.com", 11, "controlplane", "v1.11", EVERYWHERE, CONTROL_PLANES,
             "machine: {network: {hostname: CP.example.com}, kubelet: {registerWithFQDN: true}}"),
        node("talos-abc-def", 20, "worker", "v1.11", EVERYWHERE),
        node("static", 21, "worker", "v1.12", EVERYWHERE, STATIC),
    ]  # fmt: skip
    monkeypatch.chdir(tmp_path)
    for edit in init.adoption_edits(tmp_path, {}, (found := drafted(*nodes)).plain, found.hidden):
        edit.apply()
    configs = validate.validate(read_files(tmp_path / "cluster.yaml"))[0].configs
    assert {each.node.name: differences(configs[each.node.name], each.machine.config) for each in nodes} == {
        "cp.example.com": [],
        "talos-abc-def": [],
        "static": [],
    }

    text = (tmp_path / "cluster.yaml").read_text()
    plain, hidden = yaml.safe_load(text), yaml.safe_load((tmp_path / "secrets.yaml").read_text())
    assert leaks.leaked(leaks.needles(hidden["talos"]["secretsBundle"]), {"cluster.yaml": text}) == []
    assert "hunter2" not in text
    assert "opaque text" not in text
    assert (tmp_path / "secrets.yaml").stat().st_mode & 0o777 == 0o600
    assert (plain["name"], plain["talos"]["configContract"]) == ("old-prod", "v1.11")
    assert plain["adoption"] == {"locked": True, "clusterName": "Old_Prod", "endpoint": "https://api.example.com"}
    assert plain["kubernetes"].items() >= {"cni": "none", "kubeProxy": False, "podCidrs": ["10.42.0.0/16"]}.items()
    assert "262144" in str(plain["talos"]["configPatches"])
    assert "192.0.2.21/24" in str(plain["workers"]["general"]["machines"]["static"])


def test_a_cluster_from_before_talos_1_3_keeps_the_key_of_its_secrets(node):
    """R18"""
    older = f"cluster: {{aescbcEncryptionSecret: '{AESCBC}', secretboxEncryptionSecret: {{$patch: delete}}}}"
    result = drafted(node("cp", 11, "controlplane", "v1.2", older))
    assert result.differences() == {"cp": []}
    assert result.render()["cp"].get("cluster.aescbcEncryptionSecret") == AESCBC


@pytest.mark.parametrize("patches", [[], [f"cluster: {{aescbcEncryptionSecret: '{AESCBC}'}}"]], ids=["lacks", "has"])
def test_a_worker_of_such_a_cluster_stays_as_it_is_with_or_without_that_key(node, patches):
    older = f"cluster: {{aescbcEncryptionSecret: '{AESCBC}', secretboxEncryptionSecret: {{$patch: delete}}}}"
    worker = node("w", 20, "worker", "v1.11", *patches)
    result = drafted(node("cp", 11, "controlplane", "v1.2", older), worker)
    assert result.differences() == {"cp": [], "w": []}
    work = config_work(result.render()["w"], worker.machine, None, "auto")
    assert [change for change in work.changes if change.path.startswith("cluster.")] == []


def test_a_cluster_that_encrypts_its_disks_keeps_its_keys_and_a_passphrase_stays_secret(node):
    keys = """
machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}
---
apiVersion: v1alpha1
kind: VolumeConfig
name: EPHEMERAL
encryption: {provider: luks2, keys: [{slot: 1, static: {passphrase: hunter2hunter2}, lockToState: true}]}
"""
    result = drafted(node("cp", 11, "controlplane", "v1.12", keys))
    assert result.differences() == {"cp": []}
    assert ["hunter2" in str(each) for each in (result.plain, result.hidden)] == [False, True]


def test_a_lone_nodes_own_address_is_not_given_to_its_pool_and_a_cloud_needs_no_disk(node):
    no_disk = "machine: {install: {disk: {$patch: delete}}}"
    result = drafted(
        node("cp", 11, "controlplane", "v1.12", no_disk, platform="openstack"), node("w", 21, "worker", "v1.12", STATIC)
    )
    assert result.plain["talos"]["configContract"] == "v1.12"
    assert "192.0.2.21" not in str(result.plain["workers"]["general"]["configPatches"])
    assert result.plain["controlPlane"]["machines"] == {"cp": {"address": "192.0.2.11"}}
    assert result.differences()["w"] == []
    ((path, _, image),) = result.differences()["cp"]
    assert (path, image) == ("machine.install.image", f"factory.talos.dev/openstack-installer/{PLAIN}:v1.12.6")


def test_what_an_adopted_node_runs_is_no_harm_but_a_later_patch_can_be(node):
    """Its address may come from its platform or its kernel arguments, which no config shows."""
    odd = (
        "{apiVersion: v1alpha1, kind: LinkConfig, name: lo, addresses: [{address: 169.254.20.10/32}]}",
        "machine: {kubelet: {image: 'a.example/kubelet:v1.31.4@sha256:00', extraArgs: {hostname-override: w}}}",
    )
    nodes = node("cp", 11, "controlplane", "v1.12"), node("w", 21, "worker", "v1.12", *odd)
    result, running = drafted(*nodes), {each.node.name: each.machine.config for each in nodes}
    assert result.differences() == {"cp": [], "w": []}

    def refused():
        spec = parse(merge(result.plain, result.hidden, (), set()), "prod").spec
        return list(lock.new_flaws(spec, NodeSet.declared(spec), result.render(), running))

    assert refused() == []
    result.plain["talos"]["configPatches"] = [
        "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: block}"
    ]
    (problem,) = refused()
    assert (problem.path, "TCP 50000" in problem.cause) == (("talos", "configPatches", 0), True)


def factory(kind, schematic, host="factory.talos.dev"):
    return f"{host}/{kind}/{schematic}"


@pytest.mark.parametrize(
    ("installed", "inputs"),
    [
        (Installed(f"{STOCK}:v1.9.0", None, (), "metal"), {"installer": STOCK}),
        (Installed("", PLAIN, (), "openstack"), {}),
        (Installed(f"{STOCK}:v1.9.0", ISCSI, ("iscsi-tools",), "metal"), {"extensions": ["siderolabs/iscsi-tools"]}),
        (Installed(factory("installer", PLAIN), "a" * 64, ("iscsi-tools",), "openstack"), {"schematic": "a" * 64}),
        (Installed(factory("installer", PLAIN), ISCSI, (), "metal"), {"installer": factory("installer", ISCSI)}),
        (
            Installed(factory("metal-installer", ISCSI, "mirror.example/talos") + ":v1.9.0", ISCSI, (), "metal"),
            {"installer": factory("metal-installer", ISCSI, "mirror.example/talos")},
        ),
        (
            Installed(f"{STOCK}:v1.9.0", PLAIN, (), "metal", secure_boot=True),
            {"secureBoot": True},
        ),
        (
            Installed(factory("metal-installer-secureboot", ISCSI), ISCSI, ("iscsi-tools",), "metal", secure_boot=True),
            {"secureBoot": True, "extensions": ["siderolabs/iscsi-tools"]},
        ),
        (
            Installed(factory("metal-installer-secureboot", PLAIN), PLAIN, (), "metal"),
            {"installer": factory("metal-installer-secureboot", PLAIN)},
        ),
        (Installed("registry.example/own:v1.9.0", None, ("zfs",), "metal"), {"installer": "registry.example/own"}),
        (Installed("own.example/i:v1.9.0-zfs", None, (), "metal"), {"installer": "own.example/i:v1.9.0-zfs"}),
    ],
)  # fmt: skip
def test_an_upgrade_installs_what_the_node_runs_and_not_what_its_config_once_named(installed, inputs):
    assert installers.pool_inputs(installed, "v1.12.6", DEFAULT_FACTORY) == inputs


def test_a_node_that_was_upgraded_to_1_14_has_left_the_stock_installer_behind():
    assert installers.pool_inputs(Installed(f"{STOCK}:v1.12.6", PLAIN, (), "metal"), "v1.14.1", DEFAULT_FACTORY) == {}


def test_extensions_that_an_upgrade_would_drop_are_named():
    assert "would drop zfs" in installers.caveat(Installed(f"{STOCK}:v1.9.0", None, ("zfs",), "metal"))
