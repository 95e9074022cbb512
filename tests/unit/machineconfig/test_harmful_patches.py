"""Patches that talosctl accepts, and that would harm the cluster."""

import pytest

from support.rack import machines_of
from unit.declarations import (
    CONTROL_PLANE,
    FIRST_PATCH,
    WITH_WORKER,
    WORKER,
    at,
    configs,
    patched,
    run_preflight,
)

DIGEST = "@sha256:" + "a" * 64
OWN_DISK = {"workers": {"general": {"flavor": "large", "ephemeralDisk": {"source": "volume", "sizeGb": 20}}}}
MACHINES = {
    "openstack": None,
    "controlPlane": {
        "count": None,
        "flavor": None,
        "vip": {"address": "192.0.2.10"},
        "machines": {"cp": {"address": "192.0.2.11", "installDisk": "/dev/sda"}},
    },
    "workers": {"general": {"machines": {"w": {"address": "192.0.2.21", "installDisk": "/dev/sda"}}}},
}


def document(kind, rest=""):
    return f"{{apiVersion: v1alpha1, kind: {kind}, {rest}}}"


def of_kind(config, kind):
    (found,) = config.of_kind(kind)
    return found


def errors(*changes, **marks):
    return [problem for problem in run_preflight(*changes, **marks).problems if not problem.warning]


def refusal(*changes):
    (problem,) = errors(*changes)
    return str(problem)


def pod_security(configuration):
    return f"cluster: {{apiServer: {{admissionControl: [{{name: PodSecurity, configuration: {configuration}}}]}}}}"


def test_an_exemption_that_is_given_twice_stands_once():
    patch = pod_security("{exemptions: {namespaces: [kube-system, storage], usernames: [ci], runtimeClasses: [kata]}}")
    (plugin,) = at(configs(patched(patch, patch))[CONTROL_PLANE], "cluster.apiServer.admissionControl")
    assert plugin["configuration"]["exemptions"] == {
        "namespaces": ["kube-system", "storage"],
        "usernames": ["ci"],
        "runtimeClasses": ["kata"],
    }


def test_a_later_patch_of_a_volume_keeps_its_disk_and_its_sizes():
    encrypted = "name: EPHEMERAL, encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}"
    sized = document("VolumeConfig", "name: EPHEMERAL, provisioning: {minSize: 5GiB, maxSize: 15GiB}")
    unlimited = document("VolumeConfig", "name: EPHEMERAL, provisioning: {maxSize: {$patch: delete}}")
    patches = sized, unlimited, document("VolumeConfig", encrypted)
    volume = of_kind(configs(OWN_DISK, patched(*patches))[WORKER], "VolumeConfig")
    assert volume["encryption"]["provider"] == "luks2"
    assert volume["provisioning"] == {
        "diskSelector": {"match": "!system_disk && disk.size == 20u * GiB"},
        "minSize": "5GiB",
    }


def test_a_volume_that_a_patch_has_deleted_starts_afresh():
    rests = "provisioning: {maxSize: 15GiB}", "$patch: delete", "provisioning: {minSize: 5GiB}"
    patches = [document("VolumeConfig", f"name: EPHEMERAL, {rest}") for rest in rests]
    assert of_kind(configs(patched(*patches))[CONTROL_PLANE], "VolumeConfig")["provisioning"] == {"minSize": "5GiB"}


def on_workers(*patches):
    return {"workers": {"general": {"configPatches": list(patches)}}}


OVERRIDES = {
    "another disk": (
        OWN_DISK,
        document("VolumeConfig", "name: EPHEMERAL, provisioning: {diskSelector: {match: system_disk}}"),
        "ephemeralDisk",
    ),
    "no disk": (OWN_DISK, document("VolumeConfig", "name: EPHEMERAL, $patch: delete"), "ephemeralDisk"),
    "a label's value": ({"labels": {"team": "a"}}, "machine: {nodeLabels: {team: b}}", "Set labels"),
    "every label": ({}, "machine: {nodeLabels: {$patch: delete}}", "Set labels"),
    "the taints": (
        {"workers": {"general": {"taints": {"a": "b:NoSchedule"}}}},
        "machine: {kubelet: {extraConfig: {$patch: delete}}}",
        "Set taints",
    ),
    "no_proxy": (
        {"talos": {"proxy": {"http": "http://proxy.example:3128"}}},
        "machine: {env: {no_proxy: corp.example}}",
        "talos.proxy.noProxy",
    ),
    "the node's name": ({}, "machine: {kubelet: {extraArgs: {hostname-override: a}}}", "share the node's name"),
    "the Node": ({}, "machine: {kubelet: {skipNodeRegistration: true}}", "its Node"),
}


@pytest.mark.parametrize(("inputs", "patch", "fix"), OVERRIDES.values(), ids=OVERRIDES)
def test_a_patch_that_undoes_an_input_is_refused_with_that_input(inputs, patch, fix):
    found = refusal(WITH_WORKER, inputs, on_workers(patch, "machine: {sysctls: {a: b}}"))
    assert found.startswith("workers.general.configPatches[0]: ")
    assert fix in found


CONTROL_PLANE_HARMS = {
    "cluster: {apiServer: {certSANs: {$patch: delete}}}": "kubernetes.certSans",
    "cluster: {apiServer: {extraArgs: {secure-port: '443'}}}": "6443",
    "cluster: {apiServer: {extraArgs: {bind-address: 127.0.0.1}}}": "bind-address",
    "cluster: {controllerManager: {extraArgs: {cluster-cidr: 10.9.0.0/16}}}": "kubernetes.podCidrs",
    "cluster: {apiServer: {auditPolicy: {rules: [{level: None}]}}}": "apiVersion: audit.k8s.io/v1",
    "cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: All}]}}}": "level",
    pod_security("{defaults: {enforce: Restricted}}"): "privileged, baseline or restricted",
    pod_security("{defaults: {enforce-version: '1.32'}}"): "like v1.32",
    pod_security("{exemptions: {namespace: [storage]}}"): "only namespaces, runtimeClasses and usernames",
    pod_security("{exemptions: {namespaces: ['team-*']}}"): "in full",
    f"cluster: {{apiServer: {{image: 'mirror.example/kube-apiserver:v1.31.0{DIGEST}'}}}}": "the digest of v1.32.4",
    f"machine: {{kubelet: {{image: 'mirror.example/kubelet{DIGEST}'}}}}": "the digest of v1.32.4",
}


@pytest.mark.parametrize(("patch", "fix"), CONTROL_PLANE_HARMS.items())
def test_a_patch_that_would_stop_or_hide_a_control_plane_is_refused(patch, fix):
    found = refusal(patched(patch))
    assert found.startswith("talos.configPatches[0]: ")
    assert fix in found


def test_patches_that_only_add_to_the_inputs_or_repeat_them_pass():
    inputs = {"labels": {"team": "a"}, "talos": {"proxy": {"http": "http://proxy.example:3128"}}}
    patches = patched(
        "machine: {nodeLabels: {team: a, rack: b}, env: {$patch: delete}}",
        "cluster: {apiServer: {certSANs: [a.example], extraArgs: {secure-port: '6443', bind-address: '::'}}}",
        pod_security("{defaults: {enforce: restricted, enforce-version: v1.32}}"),
        f"cluster: {{apiServer: {{image: 'mirror.example/kube-apiserver:v1.32.4{DIGEST}'}}}}",
    )
    found = configs(WITH_WORKER, inputs, patches)[CONTROL_PLANE]
    assert found.images["apiserver"].endswith(f":v1.32.4{DIGEST}")


RESOLVER = document("ResolverConfig", "nameservers: [{address: 192.0.2.53}]")
LOCKED = "encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}, lockToState: true}]}"
ON_A_DISK = "name: a, provisioning: {diskSelector: {match: system_disk}, maxSize: 1GiB}"
TOO_NEW = [
    ("v1.11.6", RESOLVER, "ResolverConfig", "v1.12.0"),
    ("v1.10.9", document("UserVolumeConfig", f"{ON_A_DISK}, {LOCKED}"), "encryption.keys.lockToState", "v1.11.0"),
    ("v1.12.3", "machine: {network: {kubespan: {filters: {excludeAdvertisedNetworks: [10.0.0.0/8]}}}}", "", "v1.12.4"),
    # The talosctl that suits does not know this one either.
    ("v1.12.6", document("EnvironmentConfig", "variables: {A: b}"), "EnvironmentConfig", "v1.13.0"),
]


@pytest.mark.parametrize(("talos", "patch", "name", "first"), TOO_NEW)
def test_what_a_pools_talos_does_not_know_is_refused_with_the_first_that_does(talos, patch, name, first):
    (problem,) = errors({"workers": {"general": {"flavor": "x", "talosVersion": talos}}}, patched(patch))
    assert problem.path == FIRST_PATCH
    assert f"Talos {talos} does not know " in problem.cause
    assert name in problem.cause
    assert f"Talos {first}" in problem.fix


def test_a_kind_that_is_no_name_is_talosctls_to_refuse():
    assert refusal(patched(document("[ResolverConfig]"))).startswith("talos.configPatches[0]: it does not work")


def test_an_older_pool_may_delete_the_document_that_it_does_not_know():
    pool = {"flavor": "x", "talosVersion": "v1.11.6", "configPatches": [document("ResolverConfig", "$patch: delete")]}
    assert errors({"workers": {"general": pool}}, patched(RESOLVER)) == []


LOOPBACK = document("LinkConfig", "name: lo, addresses: [{address: 169.254.20.10/32}]")
DHCP = document("DHCPv4Config", "name: eth0")
STORAGE = {"workers": {"general": {"flavor": "x", "extraNetworks": {"storage": {"network": "storage"}}}}}
WITHOUT_ADDRESS = {
    "a server": (WITH_WORKER, [LOOPBACK]),
    "DHCP on another network alone": (STORAGE, [LOOPBACK]),
    "a link that is down": (WITH_WORKER, [DHCP, document("LinkConfig", "name: eth0, up: false")]),
    "a dummy link": (MACHINES, [document("DummyLinkConfig", "name: a, addresses: [{address: 192.0.2.99/32}]")]),
    "IPv6 alone": (MACHINES, [document("DHCPv6Config", "name: eth0")]),
    "every link": (MACHINES, ["machine: {network: {interfaces: [{deviceSelector: {physical: true}, mtu: 9000}]}}"]),
}


@pytest.mark.parametrize(("inputs", "patches"), WITHOUT_ADDRESS.values(), ids=WITHOUT_ADDRESS)
def test_a_node_that_would_be_left_without_an_address_is_refused(inputs, patches):
    (problem,) = errors(inputs, on_workers(*patches))
    assert problem.path == ("workers", "general", "configPatches", len(patches) - 1)
    assert "DHCP" in problem.cause


WITH_ADDRESS = {
    "DHCP in a later patch": (WITH_WORKER, [LOOPBACK, DHCP]),
    "the cloud's own DHCP": (WITH_WORKER, ["machine: {network: {interfaces: [{interface: eth0, mtu: 1400}]}}"]),
    "a static one": (MACHINES, [document("LinkConfig", "name: enp1s0, addresses: [{address: 192.0.2.21/24}]")]),
    "one on a VLAN": (
        MACHINES,
        [LOOPBACK, "machine: {network: {interfaces: [{interface: enp1s0, vlans: [{vlanId: 5, dhcp: true}]}]}}"],
    ),
}


@pytest.mark.parametrize(("inputs", "patches"), WITH_ADDRESS.values(), ids=WITH_ADDRESS)
def test_link_settings_pass_if_the_node_keeps_an_address(inputs, patches):
    assert errors(inputs, on_workers(*patches)) == []


def rule(name, ports, *subnets, protocol="tcp"):
    ingress = ", ".join(f"{{subnet: {subnet}}}" for subnet in subnets)
    selector = f"{{ports: [{ports}], protocol: {protocol}}}"
    return document("NetworkRuleConfig", f"name: {name}, portSelector: {selector}, ingress: [{ingress}]")


BLOCK = document("NetworkDefaultActionConfig", "ingress: block")
THREE = {"controlPlane": {"count": 3}, **WITH_WORKER}
NODES, RUNNER = "10.0.0.0/24", "198.51.100.7/32"
OPEN = {
    "apis": rule("apis", "50000, 6443", NODES, RUNNER),
    "nodes": rule("nodes", "50001, 2379-2380, 10250", f"{NODES}, except: 10.0.0.1/32"),
    "flannel": rule("flannel", 4789, NODES, protocol="udp"),
}


@pytest.mark.parametrize("patch", [BLOCK, rule("pods", "1-65535", "10.244.0.0/16")])
def test_a_firewall_that_shuts_everyone_out_is_refused_with_the_ports_to_keep_open(patch):
    (problem,) = errors(THREE, patched(patch))
    assert problem.path == FIRST_PATCH
    for words in ("50000", "50001", "6443", "2379", "2380", "10250", NODES, "198.51.100.0/24"):
        assert words in problem.fix


SHUT = {
    "the runner": ([BLOCK, *(OPEN | {"apis": rule("apis", "50000, 6443", NODES)}).values()], "50000"),
    "the pods' network": ([BLOCK, OPEN["apis"], OPEN["nodes"]], "UDP 4789"),
    "half of the subnet": ([rule("etcd", 2380, "10.0.0.0/25")], "2380"),
    "two rules, each of which drops what the other admits": (
        [rule("a", 50000, NODES), rule("b", 50000, RUNNER)],
        "50000",
    ),
}


@pytest.mark.parametrize(("patches", "port"), SHUT.values(), ids=SHUT)
def test_one_shut_port_is_named(patches, port):
    assert port in errors(THREE, patched(*patches))[0].cause


def test_a_firewall_passes_that_admits_the_nodes_and_the_runner():
    assert errors(THREE, patched(BLOCK, *OPEN.values())) == []
    assert errors(THREE, patched(rule("metrics", 9100, "10.244.0.0/16"))) == []


def test_a_firewall_must_admit_each_machine():
    assert errors(MACHINES, patched(rule("trustd", 50001, "192.0.2.21/32"))) == []
    assert "192.0.2.21" in refusal(MACHINES, patched(rule("trustd", 50001, "192.0.2.22/32")))


@pytest.mark.parametrize("patching", [patched, on_workers])
def test_a_machines_firewall_must_admit_a_caller_that_is_no_machine(patching):
    own = [f"{each['address']}/32" for each in machines_of(MACHINES).values()]
    assert "TCP 50000 to whoever runs Pulumi" in refusal(MACHINES, patching(rule("apid", 50000, *own)))
    assert errors(MACHINES, patching(rule("apid", 50000, *own, RUNNER))) == []


def test_a_firewall_is_not_judged_by_what_the_preview_does_not_know():
    assert errors(THREE, patched(BLOCK, None), unknown=[("talos", "configPatches", 1)]) == []
    existing = {"openstack": {"network": {"name": "theirs"}}}
    assert errors(THREE, existing, patched(rule("etcd", 2380, "172.16.0.0/24"))) == []
    assert "2380" in refusal(THREE, existing, patched(rule("etcd", 2380, "10.244.0.0/16")))
