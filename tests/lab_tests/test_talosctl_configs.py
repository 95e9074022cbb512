"""The stand-in talosctl's commands that need no node."""

import base64
import json
import os
import subprocess

import pytest
import yaml

from lab.talosctl import cache, real
from lab.talosctl.config import documents, patching
from lab.talosctl.config.validation import validate
from lab.talosctl.errors import Failure

V13, V14 = "v1.13.9", "v1.14.1"


@pytest.fixture(scope="module")
def talosctl(tmp_path_factory):
    folder = cache.prepare(tmp_path_factory.mktemp("stand-ins") / "cache", os.environ)

    def run(version, *arguments, check=True):
        binary = cache.binary(folder, version) if version else real.BINARY
        done = subprocess.run([binary, *arguments], cwd=folder, capture_output=True, text=True)
        assert bool(done.returncode) != check, done.stderr
        return done.stdout if check else done.stderr

    run(V14, "gen", "secrets")
    run.folder = folder
    return run


def generate(talosctl, version, contract, role, *flags, check=True):
    line = ["gen", "config", "demo", "https://192.0.2.1:6443", "--with-secrets", "secrets.yaml", "-t", role, "-o", "-"]
    line += ["--talos-version", contract, "--kubernetes-version", "1.34.3", "--install-image", "example/installer:v1"]
    return talosctl(version, *line, "--with-docs=false", "--with-examples=false", *flags, check=check)


@pytest.fixture(scope="module")
def configs(talosctl):
    return {role: generate(talosctl, V14, "v1.14", role).encode() for role in ("controlplane", "worker")}


@pytest.fixture(scope="module")
def old_config(talosctl):
    return generate(talosctl, None, "v1.12", "controlplane").encode()


def of(kind, body=""):
    return f"apiVersion: v1alpha1\nkind: {kind}\n{body}\n"


def patched(config, *patches, minor=14):
    return documents.dump(patching.patch(config, [each.encode() for each in patches], minor))


def by_kind(text):
    return {each.get("kind", "main"): each for each in yaml.safe_load_all(text)}


@pytest.mark.parametrize(("version", "contract", "role"), [(V13, "v1.9", "worker"), (V14, "v1.12", "controlplane")])
def test_an_old_contract_gives_what_the_real_talosctl_gives(talosctl, version, contract, role):
    main = "machine: {files: [{path: /var/a, op: create, permissions: 0o644, content: 'no'}], nodeLabels: {a: 1.10}}"
    arguments = "machine: {kubelet: {extraArgs: {v: 2}}}\n---\n" + of(
        "KmsgLogConfig", "name: a\nurl: tcp://192.0.2.1:1"
    )
    flags = ["--config-patch", main, "--config-patch", arguments]
    ours, theirs = (generate(talosctl, client, contract, role, *flags) for client in (version, None))
    assert json.dumps(list(yaml.safe_load_all(ours))) == json.dumps(list(yaml.safe_load_all(theirs)))


def test_contract_1_13_has_kubespan_in_a_document(talosctl):
    config = by_kind(generate(talosctl, V13, "v1.13", "worker", "--with-kubespan"))
    assert config["KubeSpanConfig"]["enabled"]
    assert "network" not in config["main"]["machine"]


def test_contract_1_14_keeps_the_same_secrets_in_documents(talosctl, configs):
    bundle = yaml.safe_load((talosctl.folder / "secrets.yaml").read_text())
    plane, worker = by_kind(configs["controlplane"]), by_kind(configs["worker"])
    assert (list(plane["main"]["cluster"]), list(worker["main"]["cluster"])) == (["token", "etcd"], ["token"])
    assert worker["KubeAPIServerCAConfig"]["acceptedCAs"] == [base64.b64decode(bundle["certs"]["k8s"]["crt"]).decode()]
    assert b"PRIVATE KEY" not in configs["worker"]
    (talosctl.folder / "plane.yaml").write_bytes(configs["controlplane"])
    again = talosctl(V14, "gen", "secrets", "--from-controlplane-config", "plane.yaml", "-o", "-")
    assert yaml.safe_load(again) == bundle


@pytest.mark.parametrize("mode", ["cloud", "metal", "container"])
def test_what_is_generated_is_valid_for_1_14_alone(configs, mode):
    assert [validate(config, 14, mode) for config in configs.values()] == [[], []]
    with pytest.raises(Failure, match="not registered"):
        validate(configs["worker"], 13, mode)


MERGED = {
    "a list grows": ("KubeAPIServerConfig", ["certExtraSANs: [a]", "certExtraSANs: [b]"], "certExtraSANs", ["a", "b"]),
    "ranges are replaced": ("KubeNetworkConfig", ["podSubnets: [10.1.0.0/16]"], "podSubnets", ["10.1.0.0/16"]),
    "a policy is replaced": ("KubeAuditPolicyConfig", ["configuration: {a: 1}"], "configuration", {"a": 1}),
    "free form merges": (
        "KubeletConfig",
        ["config: {a: {b: 1}}", "config: {a: {c: no}}"],
        "config",
        {"a": {"b": 1, "c": "no"}},
    ),
    "empty text is no value": (
        "KubeNodeConfig",
        ["annotations: {a: 1.10}", "annotations: {a: ''}"],
        "annotations",
        {"a": "1.10"},
    ),
    "false is a value": ("KubeCoreDNSConfig", ["enabled: false"], "enabled", False),
    "an argument is replaced": (
        "KubeletConfig",
        ["extraArgs: {a: [b]}", "extraArgs: {a: [1]}"],
        "extraArgs",
        {"a": ["1"]},
    ),
    "a URL keeps its path": ("DiscoveryServiceConfig", ["name: default\nendpoint: http://a"], "endpoint", "http://a/"),
    "a selector is erased": ("UnattendedInstallConfig", ["reboot: true"], "provisioning", {"wipe": False}),
    "a key is deleted": (
        "KubeNodeConfig",
        ["taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}"],
        "taints",
        None,
    ),
    "an added field outlives a patch": (
        "VolumeConfig",
        ["name: EPHEMERAL\nprovisioning: {grow: true}"],
        "mount",
        {"secure": True},
    ),
    "an added field is deleted": ("ResolverConfig", ["hostDNS: {$patch: delete}"], "hostDNS", None),
    "an item is deleted": (
        "ResolverConfig",
        [
            "nameservers: [{address: 192.0.2.1}, {address: 192.0.2.2}]",
            "nameservers: [{address: 192.0.2.1, $patch: delete}]",
        ],
        "nameservers",
        [{"address": "192.0.2.2"}],
    ),
}


@pytest.mark.parametrize(("kind", "bodies", "key", "wanted"), MERGED.values(), ids=MERGED)
def test_patches_merge_by_the_rules_of_talos(configs, kind, bodies, key, wanted):
    assert by_kind(patched(configs["controlplane"], *(of(kind, body) for body in bodies)))[kind].get(key) == wanted


def test_documents_are_deleted_and_added_in_order(configs):
    gone = [of(kind, "$patch: delete") for kind in ("KubePrismConfig", "HostnameConfig", "KubeProxyConfig")]
    added = [
        of("SysctlConfig", "params: {a: 1}"),
        of("HostnameConfig", "hostname: a"),
        of("SysctlConfig", "params: {b: 2}"),
    ]
    config = by_kind(patched(configs["worker"], "---\n".join(gone), "---\n".join(added)))
    assert list(config)[-3:] == ["KubeAPIServerCAConfig", "SysctlConfig", "HostnameConfig"]
    assert config["SysctlConfig"]["params"] == {"a": "1", "b": "2"}
    assert "auto" not in config["HostnameConfig"]


def test_from_1_13_an_argument_may_be_a_list(old_config):
    config = patched(old_config, "cluster: {apiServer: {extraArgs: {a: [b, c], d: ''}}}", minor=13)
    assert by_kind(config)["main"]["cluster"]["apiServer"]["extraArgs"] == {"a": ["b", "c"], "d": None}
    assert validate(config, 13, "cloud") == []


@pytest.mark.parametrize(
    ("patch", "error"),
    [
        (of("KubeNodeConfig", "nodeIP: {oops: 1}"), "unknown keys found during decoding:\nnodeIP:\n    oops: 1"),
        (of("VolumeConfig", "name: EPHEMERAL\noops: 1"), "unknown keys found during decoding:\noops: 1"),
        (of("KubePrismConfig", "port: '1'"), "cannot unmarshal"),
        (of("OopsConfig"), '"OopsConfig" "v1alpha1": not registered'),
        ("kind: KubeletConfig", "missing apiVersion"),
        (of("KubeNodeConfig", "labels: {a: {$patch: delete}}"), "lookup failed"),
        ('[{"op": "remove", "path": "/debug"}]', "not supported for multi-document"),
    ],
)
def test_a_patch_that_talos_cannot_apply_is_refused(talosctl, patch, error):
    assert error in generate(talosctl, V14, "v1.14", "worker", "--config-patch", patch, check=False)


INVALID = {
    "machine: {kubelet: {}}": "kubelet config is already set",
    "machine: {nodeLabels: {a: b}}": ".machine.nodeLabels is already set",
    "machine: {install: {disk: /dev/sda}}": "incompatible with v1alpha1 config",
    "machine: {features: {hostDNS: {enabled: true}}}": "hostDNS is already set",
    "machine: {network: {nameservers: [192.0.2.1]}}": "nameservers is already set",
    "cluster: {network: {cni: {name: none}}}": "cluster network config is already set",
    "cluster: {allowSchedulingOnControlPlanes: false}": "allowSchedulingOnControlPlanes is already set",
    "machine: {type: worker}": "only allowed on control plane machines",
    of("KubeAPIServerConfig", "extraArgs: {oidc-client-id: a}"): "use KubeAuthenticationConfig",
    of("KubeEtcdEncryptionConfig", "$patch: delete"): "etcd encryption config is required",
    of("KubeServiceAccountConfig", "issuer: {privateKey: oops}"): "private key is invalid",
    of("KubeNetworkConfig", "serviceSubnets: [10.0.0.0/8]"): "is too large",
    of("KubeNetworkConfig", "podSubnets: [10.244.0.0/16, 'fd00::/56']"): "must match the number",
    of("KubeNodeConfig", "labels: {'a b': c}"): "node labels",
    of("KubeletConfig", "config: {port: 1}"): "can't be overridden",
    of("UnattendedInstallConfig", "provisioning: {diskSelector: {match: oops}}"): "UnattendedInstallConfig: disk sel",
    of("VolumeConfig", "name: ETCD\nprovisioning: {minSize: 2GB, maxSize: 1GB}"): "VolumeConfig/ETCD: min size is",
    of("VolumeConfig", "name: LOG\nmount: {secure: true}"): "dedicated partition",
    of("VolumeConfig", "name: OOPS"): "volumes are supported",
}


@pytest.mark.parametrize(("patch", "error"), INVALID.items(), ids=INVALID.values())
def test_1_14_refuses_an_invalid_config(configs, patch, error):
    config = patched(configs["controlplane"], patch)
    with pytest.raises(Failure, match=error):
        validate(config, 14, "cloud")


def test_only_1_14_has_dedicated_partitions(old_config):
    config = patched(old_config, of("VolumeConfig", "name: ETCD\nprovisioning: {maxSize: 2GB}"))
    assert validate(config, 14, "metal") == []
    with pytest.raises(Failure, match="volumes are supported"):
        validate(config, 13, "metal")
