"""The same reads and edits give the same answers under every contract, and talosctl accepts what they write."""

import base64
from datetime import UTC, datetime

import pytest

from talostack.machineconfig import diff, kernel_args, manifests, placeholders, reboots, traits
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import redact_config, scrub
from talostack.machineconfig.trust import Trust
from talostack.spec import bundle, documents
from talostack.spec.bundle import KUBERNETES, TALOS
from talostack.spec.layouts.layout import Group, document
from unit.declarations import CONTROL_PLANE, WITH_WORKER, WORKER, configs, declare, patched, problems, run_preflight

pytestmark = pytest.mark.usefixtures("newer_talosctls")

NEWEST = "v1.14.1"
# A patch that moves a few settings of contract 1.12 into the documents that Talos 1.14 knows.
MIXING = [
    "machine: {features: {kubePrism: {$patch: delete}, hostDNS: {$patch: delete}}}",
    "cluster: {apiServer: {admissionControl: {$patch: delete}}}",
    document("KubePrismConfig", port=7445),
    document("ResolverConfig", hostDNS={"enabled": True, "forwardKubeDNSToHost": True}),
    document("KubeCoreDNSConfig", enabled=True),
    document(
        "KubeAdmissionControlConfig",
        name="PodSecurity",
        configuration={
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "exemptions": {"namespaces": ["kube-system", "kube-system"]},
        },
    ),
]
FORMATS = {
    "v1.9": {"talos": {"version": "v1.9.5", "configContract": "v1.9"}},
    "v1.12": {"talos": {"version": "v1.12.6"}},
    "v1.13": {"talos": {"version": "v1.13.9", "configContract": "v1.13"}},
    "v1.14": {"talos": {"version": NEWEST, "configContract": "v1.14"}},
    "mixed": {"talos": {"version": NEWEST}, "controlPlane": {"configPatches": MIXING}},
}
OTHER_BUNDLE = placeholders.bundle(datetime.now(UTC))


@pytest.fixture(scope="module")
def _rendered():
    return {}


@pytest.fixture(params=FORMATS)
def site(request, secrets_bundle):
    return FORMATS[request.param] | {"talos": FORMATS[request.param]["talos"] | {"secretsBundle": secrets_bundle}}


@pytest.fixture
def render(site, _rendered):
    """Returns the control plane's config and the worker's. Each is rendered once for the whole file."""

    def rendered(*changes):
        if (key := repr((site, changes))) not in _rendered:
            _rendered[key] = configs(site, WITH_WORKER, *changes)
        return _rendered[key][CONTROL_PLANE], _rendered[key][WORKER]

    return rendered


@pytest.fixture
def validate(site, talosctl_for):
    return lambda config, mode="cloud": talosctl_for(site["talos"]["version"]).validate(config.dump(), [], mode)


def secrets_of(text):
    """Returns each secret of a bundle that is no certificate, and one line of each key's PEM."""
    leaves = {path: value for path, value in documents.leaves(bundle.parse(text)) if value and path[-1] != "crt"}
    lines = (base64.b64decode(value).decode().splitlines()[1] for path, value in leaves.items() if path[-1] == "key")
    return [*leaves.values(), *lines]


def test_the_defaults_are_read(render):
    config, worker = render()
    assert (config.cluster_name, config.endpoint) == ("prod", f"https://{placeholders.API_VIP}:6443")
    assert (config.pod_cidrs, worker.service_cidrs) == (["10.244.0.0/16"], ["10.96.0.0/12"])
    assert (config.cni, config.has_kube_proxy, config.kube_prism_port) == ("flannel", True, "7445")
    assert (config.schedules_on_control_planes, config.is_disabled("kube-scheduler")) == (False, False)
    assert (config.control_plane_versions, worker.kubelet_version) == (["1.32.4"] * 4, "1.32.4")
    assert (config.node_name, config.install_disk, "installer" in worker.installer) == (CONTROL_PLANE, "/dev/vda", True)
    assert config.pod_security["exemptions"]["namespaces"] == ["kube-system"]
    assert sorted(each.id for each in manifests.sources(config).values()) == [
        *("05-flannel", "10-kube-proxy", "11-core-dns", "11-kube-config-in-cluster")
    ]


def test_the_inputs_are_read_back(render):
    kubernetes = "cni: none, kubeProxy: false, scheduleOnControlPlanes: true, externalCloudProvider: true"
    config, worker = render(f"kubernetes: {{{kubernetes}, imageMaxAge: 1h, podCidrs: [10.200.0.0/16]}}")
    found = traits.of_configs({"a": config.dump(), "b": worker.dump()})
    assert (found.cni, found.kube_proxy, found.kube_prism_port, found.forwards_dns_to_host) == (
        "none",
        False,
        7445,
        True,
    )
    assert (config.schedules_on_control_planes, found.has_no_members, found.outside_cloud) == (True, False, ())
    assert (worker.has_cni("none"), render()[1].has_cni("flannel")) == (False, True)
    assert (worker.kubelet_settings, worker.pod_cidrs) == ({"imageMaximumGCAge": "3600s"}, ["10.200.0.0/16"])
    assert [each.id for each in manifests.sources(config).values()] == ["11-core-dns"]


def test_a_control_plane_has_the_whole_bundle_and_a_worker_no_key(render, secrets_bundle):
    config, worker = render()
    assert bundle.same(bundle.normalise(config.dump()), secrets_bundle)
    assert worker.worker_secrets == config.worker_secrets
    shared = set(worker.worker_secrets.values())
    assert not [secret for secret in secrets_of(secrets_bundle) if secret in worker.dump() and secret not in shared]
    assert shared.isdisjoint(pair["key"] for pair in bundle.parse(secrets_bundle)["certs"].values())


def test_a_worker_pool_leaves_no_trace_of_its_throwaway_ca(render, validate):
    others = render({"talos": {"secretsBundle": OTHER_BUNDLE}})[1]
    joined = others.with_worker_secrets(render()[0].worker_secrets)
    assert diff.changes(joined, render()[1]) == ()
    validate(joined)


@pytest.mark.parametrize("kind", [TALOS, KUBERNETES])
def test_each_stage_of_a_rotation_is_valid_and_read_back(render, validate, kind):
    new = bundle.ca(OTHER_BUNDLE, kind)
    for config in render():
        old = config.trust(kind).issuer
        for stage in (lambda t: t.accepting(new), lambda t: t.issuing_with(new), lambda t, c=old.crt: t.without([c])):
            wanted = stage(config.trust(kind))
            config = config.with_trust(kind, wanted)
            assert config.trust(kind).accepted == wanted.accepted
            assert config.trust(kind).issuer.key == ("" if config.is_worker else wanted.issuer.key)
            if wanted.issuer == new and wanted.others:
                validate(config)
        assert config.with_trust(kind, Trust(old)).flatten() in [each.flatten() for each in render()]


def test_no_secret_reaches_a_diff_a_printed_config_or_a_message(render, secrets_bundle):
    config, other = render()[0], render({"talos": {"secretsBundle": OTHER_BUNDLE}})[0]
    lines = [line for change in diff.changes(config, other) for line in diff.describe([change], ())]
    message = scrub(config.dump(), documents.scalars(bundle.parse(secrets_bundle)))
    shown = "\n".join([*lines, redact_config(config).dump(), message])
    assert not [secret for secret in (*secrets_of(secrets_bundle), *secrets_of(OTHER_BUNDLE)) if secret in shown]


# Each row: an edit, and the groups that all it changes is in. None of them needs a reboot.
EDITS = {
    "versions": (lambda c: c.at_version("1.32.5"), [Group.KUBERNETES]),
    "names": (lambda c: c.with_api_server_sans(["k8s.example"]), [Group.API_SERVER, Group.KUBERNETES]),
    "kubelet": (lambda c: c.with_kubelet_settings({"maxPods": 9}), [Group.API_ACCESS, Group.KUBERNETES]),
    "claim": (lambda c: c.with_annotation("talostack.io/claimant", "id"), [Group.OWNERSHIP]),
    "installer": (lambda c: c.with_values({"machine.install.image": "a:v1"}), [Group.AUTOMATIC]),
    "disk": (lambda c: c.with_install_disk(None, {"size": ">= 1TB", "model": "a*"}), []),
    "restore": (lambda c: c.with_restore_mark("mark"), []),
    "audit": (lambda c: c.with_values({"cluster.apiServer.auditPolicy.omitStages": ["Panic"]}), [Group.API_SERVER]),
    "scheduler": (lambda c: c.with_values({"machine.controlPlane.scheduler.disabled": True}), []),
    "domain": (lambda c: c.with_values({"machine.kubelet.registerWithFQDN": True}), [Group.KUBERNETES]),
}


def test_every_edit_is_live_in_its_groups_and_valid(render, validate, site):
    config = edited = render()[0]
    for name, (edit, groups) in EDITS.items():
        found = diff.changes(config, edit(config))
        assert found, name
        assert [(change.path, group) for change in found for group in groups if not change.is_in(group)] == []
        assert reboots.needs_reboot(config, edit(config), site["talos"]["version"]) == []
        edited = edit(edited)
    assert (edited.restore_mark, edited.claimant, edited.install_disk) == ("mark", "id", None)
    assert (edited.is_disabled("kube-scheduler"), edited.control_plane_versions[0]) == (True, "1.32.5")
    assert diff.changes(edited, reboots.for_live_apply(config, edited)) == ()
    assert edited.keeping_versions(config).images == config.images
    validate(edited, "metal")
    validate(edited.in_pod("192.0.2.1"), "container")


def test_a_label_restarts_nothing(render):
    config = render()[0]
    found = diff.changes(config, config.with_values({"machine.nodeLabels.token": "shown"}))
    assert not diff.touches(found, Group.KUBERNETES, Group.API_ACCESS, Group.NETWORK)
    assert diff.describe(found, ())[0].endswith('.token: "shown"')


def test_only_the_api_servers_settings_are_put_back(render):
    config = render()[0]
    others = config.with_kubelet_settings({"maxPods": 9}).with_trust(KUBERNETES, Trust(bundle.ca(OTHER_BUNDLE, "k8s")))
    broken = {"extraArgs.bad": "x", "auditPolicy.rules": [], "admissionControl": [{"name": "Other"}]}
    changed = others.with_values({f"cluster.apiServer.{key}": value for key, value in broken.items()})
    assert diff.changes(changed.with_api_server_of(config), others) == ()


def test_kernel_arguments_never_stand_beside_the_images_own_command_line(render, validate):
    validate(kernel_args.added(render()[1], ["quiet"]), "metal")


def test_a_whole_config_keeps_its_format_and_gets_the_identity_and_the_wiring(render, site, secrets_bundle):
    for contract in ("v1.12", "v1.14"):
        base = {"talos": {"version": NEWEST, "configContract": contract, "secretsBundle": secrets_bundle}}
        elsewhere = {"openstack": {"network": {"cidr": "10.5.0.0/24"}, "api": {"fixedIp": "10.5.0.9"}}}
        own = render(base, elsewhere, {"controlPlane": {"configPatches": []}})[0]
        pool = {"controlPlane": {"config": own.dump(), "configPatches": [], "labels": {"a": "b"}}}
        config = configs(site, {"talos": {"version": NEWEST}}, pool)[CONTROL_PLANE]
        assert {each.get("kind") for each in config.documents} - {"HostnameConfig"} <= {*own.flatten().values(), None}
        assert (config.endpoint, config.get("machine.nodeLabels.a")) == (render()[0].endpoint, "b")
        assert "10.5.0.9" not in str(config.get("KubeServiceAccountConfig.issuer.issuerURL"))
        assert bundle.same(bundle.normalise(config.dump()), secrets_bundle)


def test_a_workers_whole_config_may_not_bring_the_cas_key_in_a_document(secrets_bundle):
    site = FORMATS["v1.14"], WITH_WORKER, {"talos": {"secretsBundle": secrets_bundle}}
    rendered = configs(*site)
    [with_key] = rendered[CONTROL_PLANE].of_kind("KubeAPIServerCAConfig")
    own = rendered[WORKER].with_document(with_key)
    [problem] = run_preflight(*site, {"workers": {"general": {"config": own.dump()}}}).problems
    assert problem.path == ("workers", "general", "config")
    assert own.with_trust(KUBERNETES, own.trust(KUBERNETES)) == rendered[WORKER]


def test_a_manifest_in_a_document_is_no_part_of_the_user_data():
    manifest = document("KubeInlineManifestConfig", name="big", manifest="# x\n" * 20_000)
    site = FORMATS["v1.14"], {"controlPlane": {"exposeKeysInUserData": True, "configPatches": [manifest]}}
    config = configs(*site)[CONTROL_PLANE]
    assert ("# x" in config.dump(), "# x" in config.user_data()) == (True, False)


def test_the_size_of_user_data_is_not_underestimated(render, site):
    with_placeholders = configs(site, {"talos": {"secretsBundle": None}})[CONTROL_PLANE]
    assert placeholders.user_data_size(with_placeholders) >= len(render()[0].user_data())


def test_another_order_of_authorizers_is_a_change():
    def with_authorizers(*names):
        return MachineConfig([document("KubeAuthorizerConfig", name=name) for name in names])

    [change] = diff.changes(with_authorizers("node", "rbac"), with_authorizers("rbac", "node"))
    assert (change.new, change.is_in(Group.API_SERVER)) == ("rbac, node", True)


def test_add_ons_see_a_declarations_documents_without_rendering():
    patches = [
        document("KubeFlannelCNIConfig") | {"$patch": "delete"},
        document("KubeProxyConfig", enabled=False),
        document("ResolverConfig", hostDNS={"forwardKubeDNSToHost": False}),
        document("KubeInlineManifestConfig", name="own", manifest="image: quay.io/cilium/cilium"),
        document("KubeExternalManifestConfig", name="far", url="https://example.com/cilium.yaml"),
    ]
    found = traits.of_declaration(declare(FORMATS["v1.14"], patched(*patches)).spec)
    assert (found.cni, found.kube_proxy, found.forwards_dns_to_host) == ("none", False, False)
    assert found.cilium_manifests == ("the inline manifest 'own'", "the external manifest 'far'")


def test_a_newer_contract_is_only_had_by_asking_and_never_above_any_pools_talos():
    assert run_preflight({"talos": {"version": NEWEST}}).renderer.contract == "v1.12"
    behind = {"workers": {"general": {"flavor": "large", "talosVersion": "v1.13.9"}}}
    [problem] = problems(FORMATS["v1.14"], behind)
    assert problem.startswith("talos.configContract: Talos v1.13.9 cannot read configs of the newer contract v1.14.")
