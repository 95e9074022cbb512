"""How a simulated node reads the documents of Talos 1.13 and 1.14."""

import base64

import pytest
import yaml

from lab.hardware import GIB, BootImage, Drive
from lab.kubernetes import api_server_files as files
from lab.kubernetes.addons import built_in
from lab.kubernetes.manifests import bootstrap_manifests
from lab.kubernetes.node_rules import registration, with_talos_settings
from lab.talos.config import CONTROL_PLANE, Json, MachineConfig
from lab.talos.drives import Drives, NoDisk
from lab.talos.rules import static_pods

IMAGE = BootImage("v1.14.1", schematic=None)
API_SERVER = {"kind": "KubeAPIServerConfig", "image": "kube-apiserver:v1.34.3"}
NETWORK = {"kind": "KubeNetworkConfig", "podSubnets": ["10.8.0.0/16"], "serviceSubnets": ["10.9.0.0/20"]}
ACCOUNTS = {"kind": "KubeServiceAccountConfig", "issuer": {"privateKey": "new\n", "issuerURL": "https://a.test"}}


def config(*documents: Json, cluster: Json | None = None, **machine: object) -> MachineConfig:
    main = {"machine": {"type": "controlplane", **machine}, "cluster": {"token": "a.b", **(cluster or {})}}
    return MachineConfig.parse(yaml.safe_dump_all([main, *documents]))


def test_a_setting_is_found_in_its_document_and_the_main_document_stays_as_it_is() -> None:
    mixed = config(
        {"kind": "KubeNodeConfig", "nodeIP": {"validSubnets": ["10.0.0.0/8"]}},
        API_SERVER | {"apiPort": 7443},
        cluster={"controlPlane": {"endpoint": "https://a.test:6443"}},
        kubelet={"image": "kubelet:v1.34.3"},
    )
    assert mixed.get("machine.kubelet") == {"image": "kubelet:v1.34.3", "nodeIP": {"validSubnets": ["10.0.0.0/8"]}}
    assert (mixed.endpoint, mixed.api_server_port) == ("https://a.test:6443", 7443)
    assert mixed.main["machine"]["kubelet"] == {"image": "kubelet:v1.34.3"}


def test_the_ca_document_hides_the_accepted_cas_of_the_main_document() -> None:
    left = {"acceptedCAs": [{"crt": base64.b64encode(b"left").decode()}]}
    issuing = config({"kind": "KubeAPIServerCAConfig", "issuingCA": {"cert": "one", "key": "key"}}, cluster=left)
    assert issuing.accepted_authorities("cluster") == b"one"
    assert issuing.decoded("cluster.ca.key") == b"key"
    worker = config({"kind": "KubeAPIServerCAConfig", "acceptedCAs": ["one", "two"]})
    assert worker.accepted_authorities("cluster") == b"twoone"


@pytest.mark.parametrize(
    ("documents", "shipped"),
    [
        ([], {"10-kube-proxy", "11-core-dns"}),
        ([{"kind": "KubeFlannelCNIConfig"}], {"05-flannel", "10-kube-proxy", "11-core-dns"}),
        ([{"kind": kind, "enabled": False} for kind in ("KubeProxyConfig", "KubeCoreDNSConfig")], set()),
    ],
)
def test_only_flannel_needs_a_document_to_run(documents: list[Json], shipped: set[str]) -> None:
    assert built_in(config(NETWORK, *documents)).keys() & {"05-flannel", "10-kube-proxy", "11-core-dns"} == shipped


def test_inline_manifests_of_both_forms_apply() -> None:
    document = {"kind": "KubeInlineManifestConfig", "name": "new", "manifest": "kind: Namespace"}
    both = config(document, cluster={"inlineManifests": [{"name": "old", "contents": "kind: Namespace"}]})
    assert {"99-new", "99-old"} <= bootstrap_manifests(both).keys()


def test_a_node_document_has_to_list_the_label_and_taint_of_a_control_plane() -> None:
    bare = config({"kind": "KubeNodeConfig"})
    node = with_talos_settings(registration(bare, "a", IMAGE), bare, IMAGE, cordon=False)
    assert CONTROL_PLANE not in node["metadata"]["labels"]
    assert not node["spec"]["taints"]


def test_from_1_14_a_kubelet_registers_with_every_taint() -> None:
    worker = config(type="worker", nodeTaints={"gpu": "yes:NoSchedule"})
    assert registration(worker, "a", IMAGE)["spec"]["taints"] == [
        {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    ]


def test_the_api_server_document_implies_no_authentication_and_no_authorizer() -> None:
    assert files.authentication(config(API_SERVER)) == {}
    assert files.authorization(config(API_SERVER))["authorizers"] == []


def test_beside_the_old_section_authentication_is_ignored_and_authorizers_are_completed() -> None:
    old = config(
        {"kind": "KubeAuthenticationConfig", "configuration": {"jwt": []}},
        {"kind": "KubeAuthorizerConfig", "name": "roles", "type": "RBAC"},
    )
    assert files.authentication(old) is None
    assert [each["name"] for each in files.authorization(old)["authorizers"]] == ["node", "roles"]


def test_the_encryption_document_gets_no_identity_provider() -> None:
    resources = [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "a", "secret": "b"}]}}]}]
    document = {"kind": "KubeEtcdEncryptionConfig", "config": {"resources": resources}}
    assert files.encryption(config(document))["resources"] == resources
    assert static_pods.secrets(config(document)) != static_pods.secrets(config())


def test_accepted_service_account_keys_and_issuers_reach_the_api_server() -> None:
    moved = config(ACCOUNTS | {"accepted": {"publicKeys": ["old\n"], "issuers": ["https://b.test"]}})
    assert files.service_account_keys(moved) == b"new\nold\n"
    assert (moved.token_issuers, moved.token_audiences) == (["https://a.test", "https://b.test"], ["https://a.test"])
    assert static_pods.secrets(moved) != static_pods.secrets(config(ACCOUNTS))
    assert static_pods.api_server_flags(moved) != static_pods.api_server_flags(config(ACCOUNTS))


def test_the_install_document_picks_the_first_disk_that_its_expression_matches() -> None:
    def target(match: str) -> str:
        document = {"kind": "UnattendedInstallConfig", "provisioning": {"diskSelector": {"match": match}}}
        drives = Drives([Drive("sda", GIB), Drive("sdb", 9 * GIB), Drive("sdc", 9 * GIB)], None, imaged=False)
        return drives.install_target(config(document)).name

    assert (target('disk.dev_path == "/dev/sdc"'), target("disk.size > 2u * GiB")) == ("sdc", "sdb")
    with pytest.raises(NoDisk):
        target('disk.dev_path == "/dev/vda"')
