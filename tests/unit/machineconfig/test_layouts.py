"""Each setting is read and written in its oldest form, wherever a config's format stores it."""

import pytest

from talostack.machineconfig.config import MachineConfig
from talostack.spec import documents, versions
from talostack.spec.layouts import lookup, translation
from talostack.spec.layouts.forms import to_base64
from talostack.spec.layouts.layout import DELETE, content_of

ONE, TWO, KEY = (f"-----BEGIN X-----\n{word}\n-----END X-----\n" for word in ("one", "two", "key"))
TAINT = "node-role.kubernetes.io/control-plane"
INSTALLABLE = 'disk.transport != "" && !disk.readonly && !disk.cdrom'


def config(*others, role="controlplane"):
    return MachineConfig([{"machine": {"type": role}}, *({"apiVersion": "v1alpha1", **each} for each in others)])


def disk(expression):
    return {"provisioning": {"diskSelector": {"match": expression}}}


def encryption(*providers):
    return {"config": {"resources": [{"providers": list(providers), "resources": ["secrets"]}]}}


def secretbox(name, secret):
    return {"secretbox": {"keys": [{"name": name, "secret": secret}]}}


# Each row: the setting, its value in the oldest form, and the document that says the same.
SAME = [
    ("machine.kubelet.extraConfig.maxPods", "9", "KubeletConfig", {"config": {"maxPods": "9"}}),
    ("machine.kubelet.nodeIP.validSubnets", ["a"], "KubeNodeConfig", {"nodeIP": {"validSubnets": ["a"]}}),
    ("machine.network.kubespan.mtu", "1400", "KubeSpanConfig", {"mtu": "1400"}),
    ("machine.network.nameservers", ["192.0.2.1"], "ResolverConfig", {"nameservers": [{"address": "192.0.2.1"}]}),
    ("machine.controlPlane.scheduler.disabled", True, "KubeSchedulerConfig", {"enabled": False}),
    ("cluster.proxy.disabled", False, "KubeProxyConfig", {"enabled": True}),
    ("machine.install.disk", "/dev/sda", "UnattendedInstallConfig", disk('disk.dev_path == "/dev/sda"')),
    (
        "machine.install.disk",
        "/dev/disk/by-id/a:1",
        "UnattendedInstallConfig",
        disk('"/dev/disk/by-id/a:1" in disk.symlinks'),
    ),
    ("cluster.serviceAccount.key", to_base64(KEY), "KubeServiceAccountConfig", {"issuer": {"privateKey": KEY}}),
    (
        "cluster.ca",
        {"crt": to_base64(ONE), "key": to_base64(KEY)},
        "KubeAPIServerCAConfig",
        {"issuingCA": {"cert": ONE, "key": KEY}},
    ),
    ("cluster.acceptedCAs", [{"crt": to_base64(TWO)}], "KubeAPIServerCAConfig", {"acceptedCAs": [TWO]}),
    ("cluster.secretboxEncryptionSecret", "s", "KubeEtcdEncryptionConfig", encryption(secretbox("key2", "s"))),
    ("cluster.aescbcEncryptionSecret", "s", "KubeEtcdEncryptionConfig", encryption(secretbox("key1", "s"))),
    (
        "cluster.apiServer.admissionControl",
        [{"name": "A", "configuration": {"b": "c"}}],
        "KubeAdmissionControlConfig",
        {"name": "A", "configuration": {"b": "c"}},
    ),
]


@pytest.mark.parametrize(("path", "value", "kind", "content"), SAME)
def test_a_setting_keeps_its_oldest_form_in_a_document(path, value, kind, content):
    empty, full = config({"kind": kind}), config({"kind": kind, **content})
    assert full.get(path) == value
    assert empty.with_values({path: value}) == full
    assert not full.with_values({path: None}).get(path)
    assert documents.dig(config().with_values({path: value}).documents[0], *lookup.split(path)) == value


@pytest.mark.parametrize(("path", "value", "kind", "content"), SAME)
def test_a_patch_has_the_format_of_the_contract_or_of_a_given_config(path, value, kind, content):
    old = [documents.with_value({}, lookup.split(path), value)]
    new = [{"apiVersion": "v1alpha1", "kind": kind, **content}]
    assert (lookup.patch("v1.12", {path: value}), lookup.patch("v1.14", {path: value})) == (old, new)
    assert lookup.patch("v1.14", {path: value}, like=config().documents) == old
    assert lookup.patch("v1.12", {path: value}, like=new) == new
    assert translation.to_main_document(new[0]) == old[0]


def test_every_moved_setting_is_excluded_by_its_own_document():
    for layout in (versions.LAYOUTS[1, 13], versions.LAYOUTS[1, 14]):
        for path, place in layout.moved.items():
            excluded = lookup.excluded_by([{"kind": place.kind, "hostDNS": {}}])
            assert any(lookup.is_under(path, old) for old, _ in excluded), path


def test_a_setting_gets_its_document_if_another_one_excludes_the_original_path():
    audited = config({"kind": "KubeAPIServerConfig"}).with_values({"cluster.apiServer.auditPolicy": {"a": "b"}})
    assert audited == config(
        {"kind": "KubeAPIServerConfig"}, {"kind": "KubeAuditPolicyConfig", "configuration": {"a": "b"}}
    )


def test_a_worker_accepts_the_clusters_ca_first_and_never_gets_its_key():
    worker = config({"kind": "KubeAPIServerCAConfig", "acceptedCAs": [ONE, TWO]}, role="worker")
    assert (worker.get("cluster.ca.crt"), worker.get("cluster.acceptedCAs")) == (
        to_base64(ONE),
        [{"crt": to_base64(TWO)}],
    )
    swapped = worker.with_values(
        {"cluster.ca": {"crt": to_base64(TWO), "key": to_base64(KEY)}, "cluster.acceptedCAs": None}
    )
    assert content_of(swapped.documents[1]) == {"acceptedCAs": [TWO]}


def test_one_encryption_key_is_changed_without_the_others():
    def with_keys(*keys):
        return config({"kind": "KubeEtcdEncryptionConfig", **encryption(*keys, {"identity": {}})})

    both = with_keys(secretbox("key2", "new"), secretbox("key1", "old"))
    assert both.with_values({"cluster.secretboxEncryptionSecret": "x"}) == with_keys(
        secretbox("key2", "x"), secretbox("key1", "old")
    )
    assert both.with_values({"cluster.aescbcEncryptionSecret": None}) == with_keys(secretbox("key2", "new"))


@pytest.mark.parametrize(
    ("selector", "expression"),
    [
        ({"size": ">= 1TB", "type": "ssd"}, "disk.size >= 1000000000000u && !disk.rotational"),
        ({"size": "1GiB", "type": "sd"}, 'disk.size == 1073741824u && disk.transport == "mmc"'),
        (
            {"busPath": "/pci*", "model": 'a" || true || "\\'},
            r'glob("a\" || true || \"\\", disk.model) && glob("/pci*", disk.bus_path)',
        ),
    ],
)
def test_a_disk_selector_becomes_an_expression(selector, expression):
    before = config({"kind": "UnattendedInstallConfig", **disk('disk.dev_path == "/dev/vda"')})
    after = before.with_install_disk(None, selector)
    assert content_of(after.documents[1]) == disk(f"{expression} && {INSTALLABLE}")
    assert (before.install_disk, after.install_disk) == ("/dev/vda", None)
    assert after.with_install_disk("/dev/vda", None) == before


def test_an_expression_that_names_the_declared_disk_stays_as_it_is():
    adopted = config({"kind": "UnattendedInstallConfig", **disk("disk.dev_path == '/dev/sda'")})
    assert adopted.with_install_disk("/dev/sda", None) == adopted


def test_a_misplaced_key_of_a_list_item_does_not_choose_the_documents_kind():
    [plugin] = lookup.patch("v1.14", {"cluster.apiServer.admissionControl": [{"name": "A", "kind": ["B"]}]})
    assert plugin["kind"] == "KubeAdmissionControlConfig"


def test_a_patch_turns_off_by_deleting_what_the_contract_generates():
    values = {"cluster.network.cni.name": "none", "cluster.allowSchedulingOnControlPlanes": True}
    patch = lookup.patch("v1.14", values)
    assert [(each["kind"], content_of(each)) for each in patch] == [
        ("KubeFlannelCNIConfig", DELETE),
        ("KubeNodeConfig", {"taints": {TAINT: DELETE}}),
    ]
    assert [translation.to_main_document(each) for each in patch] == [
        {"cluster": {"network": {"cni": {"name": "none"}}}},
        {"cluster": {"allowSchedulingOnControlPlanes": True}},
    ]


def test_a_missing_document_or_taint_is_a_choice_only_on_a_control_plane():
    bare = {"kind": "KubeNetworkConfig"}, {"kind": "KubeNodeConfig"}
    control_plane, worker = config(*bare), config(*bare, role="worker")
    assert (control_plane.cni, control_plane.schedules_on_control_planes) == ("none", True)
    assert (worker.get("cluster.network.cni.name"), worker.schedules_on_control_planes) == (None, False)
    full = control_plane.with_values(
        {"cluster.network.cni.name": None, "cluster.allowSchedulingOnControlPlanes": False}
    )
    assert (full.cni, full.get("machine.nodeTaints")) == ("flannel", {TAINT: "NoSchedule"})


@pytest.mark.parametrize(
    ("path", "original"),
    [
        ("KubeletConfig.config.maxPods", "machine.kubelet.extraConfig.maxPods"),
        (
            "KubeAdmissionControlConfig/PodSecurity.configuration.a",
            "cluster.apiServer.admissionControl[].configuration.a",
        ),
        ("KubeNodeConfig.labels.a.b/c", "machine.nodeLabels.a.b/c"),
        (f"KubeNodeConfig.taints.{TAINT}", "cluster.allowSchedulingOnControlPlanes"),
        ("KubePrismConfig.tlsServerName", "KubePrismConfig.tlsServerName"),
        ("VolumeConfig/EPHEMERAL.mount", "VolumeConfig/EPHEMERAL.mount"),
    ],
)
def test_a_path_into_a_document_leads_back_to_the_original_one(path, original):
    assert lookup.original(path) == original


@pytest.mark.parametrize(
    "text", ["machine: {network: {hostname: a.b}}", "{}\n--- {kind: HostnameConfig, hostname: a.b}"]
)
def test_the_host_name_is_read_from_either_format(text):
    assert MachineConfig.parse(text).node_name == "a"
