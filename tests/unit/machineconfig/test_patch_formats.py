"""Patches that are written for another format than the node's config, or that misuse the documents of contract 1.14."""

import re

import pytest

from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import read_patches
from unit.declarations import CONTROL_PLANE, FIRST_PATCH, WITH_WORKER, WORKER, configs, declare, patched, run_preflight

pytestmark = pytest.mark.usefixtures("newer_talosctls")

TALOS = "v1.14.1"
CONTROL_PLANE_PATCH = ("controlPlane", "configPatches", 0)
ROLE = "node-role.kubernetes.io/control-plane"


def under(contract, talos=TALOS):
    return {"talos": {"version": talos, "configContract": contract}}


def document(kind, rest):
    return f"{{apiVersion: v1alpha1, kind: {kind}, {rest}}}"


def on_control_planes(*patches):
    return {"controlPlane": {"configPatches": list(patches)}}


def refusal(*changes, **marks):
    (problem,) = [problem for problem in run_preflight(*changes, **marks).problems if not problem.warning]
    return problem


def said(config, path):
    """Returns the setting as text, without what one format leaves out and the other spells out."""
    flat = MachineConfig([{"value": config.get(path)}]).flatten()
    return {key: text for key, text in flat.items() if text != "false" and not key.endswith(ROLE)}


def forms_in(problem):
    return re.findall(r"`(.+?)`", problem.fix)


# Each row: a setting, a patch of the main document, and the same as a document.
TWINS = [
    (
        "machine.kubelet.extraConfig",
        "{machine: {kubelet: {extraConfig: {maxPods: 9}}}}",
        "KubeletConfig",
        "config: {maxPods: 9}",
    ),
    ("machine.nodeLabels", "{machine: {nodeLabels: {a: b}}}", "KubeNodeConfig", "labels: {a: b}"),
    ("cluster.proxy.disabled", "{cluster: {proxy: {disabled: true}}}", "KubeProxyConfig", "enabled: false"),
    ("cluster.network.cni.name", "{cluster: {network: {cni: {name: none}}}}", "KubeFlannelCNIConfig", "$patch: delete"),
    (
        "machine.features.kubePrism.enabled",
        "{machine: {features: {kubePrism: {enabled: false}}}}",
        "KubePrismConfig",
        "$patch: delete",
    ),
    (
        "machine.install.wipe",
        "{machine: {install: {wipe: true}}}",
        "UnattendedInstallConfig",
        "provisioning: {wipe: true}",
    ),
    (
        "cluster.allowSchedulingOnControlPlanes",
        "{cluster: {allowSchedulingOnControlPlanes: true}}",
        "KubeNodeConfig",
        f"taints: {{{ROLE}: {{$patch: delete}}}}",
    ),
    (
        "cluster.apiServer.admissionControl",
        "{cluster: {apiServer: {admissionControl: [{name: Own, configuration: {a: b}}]}}}",
        "KubeAdmissionControlConfig",
        "name: Own, configuration: {a: b}",
    ),
]


@pytest.mark.parametrize(("path", "old", "kind", "content"), TWINS, ids=[each[0] for each in TWINS])
def test_each_contract_refuses_the_others_patch_and_shows_one_with_the_same_effect(path, old, kind, content):
    new = document(kind, content)
    too_old, too_new = refusal(under("v1.14"), on_control_planes(old)), refusal(under("v1.12"), on_control_planes(new))
    assert (too_old.path, forms_in(too_old)) == (CONTROL_PLANE_PATCH, [new])
    assert (too_new.path, forms_in(too_new)) == (CONTROL_PLANE_PATCH, [old])
    assert too_old.cause.startswith(f"it sets {path}, ")
    assert kind in too_new.cause
    before, after = (
        configs(under(c), on_control_planes(p))[CONTROL_PLANE] for c, p in (("v1.12", old), ("v1.14", new))
    )
    assert said(after, path) == said(before, path)


def test_a_patch_for_every_node_is_shown_in_two_parts_as_workers_refuse_some_documents():
    patch = "{machine: {kubelet: {clusterDNS: [192.0.2.1]}}, cluster: {scheduler: {extraArgs: {v: x}}}}"
    problem = refusal(under("v1.14"), WITH_WORKER, patched(patch))
    everywhere, apart = forms_in(problem)
    assert problem.fix == f"Write `{everywhere}`. In controlPlane.configPatches, write `{apart}`"
    rendered = configs(under("v1.14"), WITH_WORKER, patched(everywhere), on_control_planes(apart))
    assert rendered[CONTROL_PLANE].get("cluster.scheduler.extraArgs") == {"v": "x"}
    misplaced = refusal(under("v1.14"), WITH_WORKER, patched(apart))
    assert misplaced.cause == f"it gives {WORKER} a KubeSchedulerConfig, which Talos allows only on control planes"


@pytest.mark.parametrize(
    ("patch", "fix"),
    [
        (
            "machine: {install: {extraKernelArgs: [quiet]}}",
            "Instead of machine.install.extraKernelArgs, set kernelArgs",
        ),
        ("machine: {kubelet: {extraMounts: [{destination: /a}]}}", "add a UserVolumeConfig"),
        ("cluster: {apiServer: {extraVolumes: [{hostPath: /a}]}}", "Remove cluster.apiServer.extraVolumes"),
        ("cluster: {apiServer: {admissionControl: {$patch: delete}}}", "delete the KubeAdmissionControlConfig"),
        ("machine: {nodeLabels: {a: {$patch: delete}}}", "kind: KubeNodeConfig, labels: {a: {$patch: delete}}}`"),
        ("machine: {network: {nameservers: [192.0.2.1]}}", "nameservers: [{address: 192.0.2.1}]"),
        ("machine: {kubelet: {}}", "Remove it"),
        ("cluster: {acceptedCAs: [{crt: YQ==}]}", "kind: KubeAPIServerCAConfig, acceptedCAs: [...]"),
    ],
)
def test_what_has_no_twin_or_would_be_ignored_is_refused_with_what_to_do(patch, fix):
    problem = refusal(under("v1.14"), patched(patch))
    assert (problem.path, fix in problem.fix) == (FIRST_PATCH, True), str(problem)


@pytest.mark.parametrize(
    ("patch", "form"),
    [
        (document("KubeletConfig", "config: {maxPods: 9}"), "{machine: {kubelet: {extraConfig: {maxPods: 9}}}}"),
        (document("SysctlConfig", "params: {vm.swappiness: '1'}"), '{machine: {sysctls: {vm.swappiness: "1"}}}'),
        (document("KubeSpanConfig", "enabled: true"), "{machine: {network: {kubespan: {enabled: true}}}}"),
    ],
)
@pytest.mark.parametrize("newest", ["v1.12.6", TALOS])
def test_a_document_that_a_nodes_talos_does_not_know_is_shown_as_fields(patch, form, newest):
    pool = {"workers": {"general": {"flavor": "large", "talosVersion": "v1.12.6", "configPatches": [patch]}}}
    problem = refusal(under("v1.12", newest), pool)
    assert (problem.path, forms_in(problem)) == (("workers", "general", "configPatches", 0), [form])


@pytest.mark.parametrize(
    ("contract", "patch"),
    [
        ("v1.14", "cluster: {apiServer: {extraArgs: {a: hunter2}}}"),
        ("v1.12", document("KubeAPIServerConfig", "extraArgs: {a: hunter2}")),
    ],
)
def test_the_right_form_has_no_value_of_a_secret_patch_and_none_that_looks_secret(contract, patch):
    assert "{a: hunter2}" in refusal(under(contract), on_control_planes(patch)).fix
    hidden = refusal(under(contract), on_control_planes(patch), secret=[CONTROL_PLANE_PATCH])
    guessed = refusal(under(contract), on_control_planes(patch.replace("{a:", "{a-token:")))
    assert ("{a: ...}" in hidden.fix, "{a-token: ...}" in guessed.fix) == (True, True)
    assert "hunter2" not in f"{hidden}{guessed}"


def test_a_patch_may_swap_a_field_for_its_document():
    swap = "machine: {features: {kubePrism: {$patch: delete}}}", document("KubePrismConfig", "port: 7000")
    assert configs(under("v1.12"), patched(*swap))[CONTROL_PLANE].kube_prism_port == "7000"


MANAGED = [
    ("KubeClusterConfig", "clusterName: x"),
    ("KubeClusterConfig", "endpoint: 'https://x'"),
    ("KubeClusterConfig", "$patch: delete"),
    ("DiscoveryIdentityConfig", "clusterID: x"),
    ("DiscoveryIdentityConfig", "clusterSecret: {$patch: delete}"),
    ("KubeAPIServerCAConfig", "issuingCA: {key: x}"),
    ("KubeAPIServerCAConfig", "acceptedCAs: {$patch: delete}"),
    ("KubeAggregatorCAConfig", "issuingCA: {cert: x}"),
    ("KubeServiceAccountConfig", "issuer: {privateKey: x}"),
    ("KubeServiceAccountConfig", "issuer: {$patch: delete}"),
    ("KubeEtcdEncryptionConfig", "config: {resources: []}"),
    ("KubeNetworkConfig", "podSubnets: [10.0.0.0/16]"),
    ("KubeNetworkConfig", "serviceSubnets: [10.0.0.0/16]"),
    ("KubeAPIServerConfig", "apiPort: 443"),
    ("KubeAPIServerConfig", "$patch: delete"),
    ("KubeletConfig", "image: {$patch: delete}"),
    ("KubeProxyConfig", "$patch: delete"),
    ("UnattendedInstallConfig", "installer: {image: x}"),
    ("UnattendedInstallConfig", "$patch: delete"),
]


@pytest.mark.parametrize(("kind", "content"), MANAGED)
def test_a_document_does_not_get_past_the_guard_on_what_talostack_manages(kind, content):
    _, [problem] = read_patches(declare(patched(document(kind, content))).spec)
    assert re.fullmatch(rf"it (sets|deletes) {kind}[\w.]*, which (holds what )?Talostack manages", problem.cause)


INPUTS = {
    "talos": {"proxy": {"http": "http://proxy.example"}},
    "kubernetes": {"cni": "none", "kubeProxy": False, "certSans": ["k8s.example"]},
    "controlPlane": {"taints": {"a": "NoSchedule"}},
}
HARMFUL = [
    ("KubeNodeConfig", "labels: {talostack.io/role: worker}", "undoes KubeNodeConfig.labels.talostack.io/role"),
    ("KubeNodeConfig", f"labels: {{{ROLE}: {{$patch: delete}}}}", f"the label {ROLE} is missing"),
    ("KubeNodeConfig", "$patch: delete", "undoes machine.nodeLabels"),
    ("KubeNodeConfig", "skipNodeRegistration: true", "the kubelet would not register"),
    ("KubeProxyConfig", "enabled: true", "undoes KubeProxyConfig.enabled"),
    ("KubeAPIServerConfig", "certExtraSANs: {$patch: delete}", "undoes KubeAPIServerConfig.certExtraSANs"),
    ("KubeAPIServerConfig", "extraArgs: {secure-port: '443'}", "sets KubeAPIServerConfig.extraArgs.secure-port"),
    ("KubeAPIServerConfig", "extraArgs: {etcd-servers: x}", "in KubeAPIServerConfig.extraArgs that service"),
    ("KubeAPIServerConfig", "extraArgs: {tls-min-version: VersionTLS12}", "sets tls-min-version itself"),
    ("KubeletConfig", "extraArgs: {hostname-override: x}", "sets KubeletConfig.extraArgs.hostname-override"),
    ("KubeletConfig", "config: {registerWithTaints: {$patch: delete}}", "undoes KubeletConfig.config.registerWith"),
    ("EnvironmentConfig", "variables: {no_proxy: x}", "undoes machine.env.no_proxy"),
    ("UnattendedInstallConfig", "reboot: false", "would wait for a reboot"),
    ("KubeAuthenticationConfig", "$patch: delete", "would not start without a KubeAuthenticationConfig"),
    ("KubeAuthenticationConfig", "configuration: {anonymous: {enabled: false}}", "refuse the kubelet's probes"),
    ("KubeAuthorizerConfig", "name: rbac, $patch: delete", "has the type RBAC"),
    ("KubeAuditPolicyConfig", "configuration: {rules: [{level: None}]}", "the audit policy is not valid"),
    ("KubeAdmissionControlConfig", "name: PodSecurity, configuration: {defaults: {warn: x}}", "defaults.warn"),
    ("VRFConfig", "name: blue, table: '7'", "turns off Talos's default DHCP"),
]


@pytest.mark.parametrize(("kind", "content", "cause"), HARMFUL)
def test_a_document_that_talos_accepts_is_refused_if_it_would_do_harm(kind, content, cause):
    machines = {"count": None, "flavor": None, "machines": {"cp": {"address": "192.0.2.11", "installDisk": "/dev/sda"}}}
    metal = {"openstack": None, "kubernetes": {"endpoint": "api.example"}, "controlPlane": machines}
    site = metal if kind == "VRFConfig" else INPUTS
    problem = refusal(under("v1.14"), site, on_control_planes("machine: {sysctls: {a: b}}", document(kind, content)))
    assert (problem.path, cause in problem.cause) == (("controlPlane", "configPatches", 1), True), str(problem)


def test_an_authentication_document_is_refused_where_talos_would_ignore_it():
    problem = refusal(
        under("v1.12"), on_control_planes(document("KubeAuthenticationConfig", "configuration: {jwt: []}"))
    )
    assert "Talos would ignore KubeAuthenticationConfig" in problem.cause


def test_the_firewall_has_to_admit_the_port_that_flannel_uses():
    def closing(port):
        rule = f"name: a, portSelector: {{ports: [{port}], protocol: udp}}, ingress: [{{subnet: 192.0.2.0/24}}]"
        return {"workers": {"general": {"flavor": "large", "configPatches": [document("NetworkRuleConfig", rule)]}}}

    moved = on_control_planes(document("KubeFlannelCNIConfig", "backendPort: 8472"))
    assert "close UDP 4789" in refusal(under("v1.14"), closing(4789)).cause
    assert "close UDP 8472" in refusal(under("v1.14"), closing(8472), moved).cause
    assert configs(under("v1.14"), closing(4789), moved)
    assert configs(under("v1.14"), closing(4789), {"kubernetes": {"cni": "none"}})
