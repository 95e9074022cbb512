"""The declaration that `talostack adopt` writes for configs with the documents of Talos 1.13 and 1.14."""

import pytest
import yaml

from support import foreign_state, leaks
from support.hand_built import document
from support.rack import metal_declaration
from talostack.adoption.commands.draft import draft
from talostack.adoption.commands.survey import Found, Survey
from talostack.adoption.rules.installers import Installed
from talostack.adoption.rules.lock import differences
from talostack.machineconfig import diff, labels, reproduce
from talostack.machineconfig.boot import DEFAULT_FACTORY, Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.operations import init, validate
from talostack.plan.observed import KubeNode, Machine
from talostack.spec import bundle, checks, documents
from talostack.spec.parse import parse
from talostack.spec.problems import Invalid

pytestmark = pytest.mark.usefixtures("newer_talosctls")
PLAIN, DELETE = Schematic().id, {"$patch": "delete"}
OWN_KEY, OLDER_KEY = "YW5vdGhlciBrZXkgb2YgdGhpcnR5LXR3byBieXRlcy4=", "b2xkIGtleSBvZiB0aGlydHktdHdvIGJ5dGVzLi4uLi4="
MOUNT = {"destination": "/var/lib/longhorn", "type": "bind", "source": "/var/lib/longhorn", "options": ["rw"]}
POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "a", "args": ["--login", "hidden-4"]}]}}
EVERYWHERE = (
    document("SysctlConfig", params={"vm.max_map_count": "262144"}),
    document("KubeletConfig", config={"maxPods": 200}, extraArgs={"rotate-server-certificates": "true"}),
    document("KubeNetworkConfig", dnsDomain="corp.internal", podSubnets=["10.42.0.0/16"]),
    document("ResolverConfig", nameservers=[{"address": "192.0.2.53"}]),
    document("KubePrismConfig") | DELETE,
    document("DiscoveryServiceConfig", name="default") | DELETE,
    document("SecurityProfileConfig", workloadIsolation=False),
    document("RegistryAuthConfig", name="registry.example", username="hidden-1"),
    document("EnvironmentConfig", variables={"API_LOGIN": "hidden-2"}),
)
CONTROL_PLANES = (
    document("KubeFlannelCNIConfig") | DELETE,
    document("KubeProxyConfig", enabled=False),
    document("KubeNodeConfig", taints=DELETE, labels={labels.NOT_BALANCED: DELETE}),
    document("KubeAPIServerConfig", certExtraSANs=["api.example.com"], extraArgs={"event-ttl": "2h"}),
    document("KubeAdmissionControlConfig", name="PodSecurity", configuration={"exemptions": {"namespaces": ["csi"]}}),
    document("KubeAuditPolicyConfig", configuration={"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": []}),
    document("KubeAuthenticationConfig", configuration={"anonymous": {"enabled": True}}),
    document("KubeServiceAccountConfig", issuer={"issuerURL": "https://tokens.example.com"}),
    document("KubeInlineManifestConfig", name="inline", manifest="{kind: ConfigMap, data: {a: hidden-3}}"),
    document("KubeStaticPodConfig", name="agent", pod=POD),
    document("Layer2VIPConfig", name="192.0.2.10", link="eth0"),
)  # fmt: skip


@pytest.fixture
def generate(talosctl_for, secrets_bundle):
    def run(role, contract, *patches, talos="v1.14.1", client="v1.14.1"):
        terms = {"cluster": "prod", "endpoint": "https://api.example.com:6443", "role": role, "contract": contract}
        terms |= {"kubernetes": "1.34.3", "installer": installer(talos), "bundle": secrets_bundle}
        texts = map(yaml.safe_dump, patches)
        return MachineConfig.parse(foreign_state.gen_config(talosctl_for(client), patches=texts, **terms))

    return run


@pytest.fixture
def adopt(tmp_path, monkeypatch):
    """Writes the files, checks that they give back every config, and returns cluster.yaml and secrets.yaml."""

    def run(talos="v1.14.1", **configs):
        installed, first = Installed(installer(talos), PLAIN, (), "metal"), next(iter(configs.values()))
        nodes = [
            Found(KubeNode(name, f"192.0.2.{number}", not each.is_worker), Machine(talos, PLAIN, each), installed)
            for number, (name, each) in enumerate(configs.items(), 11)
        ]
        secrets = bundle.normalise(first.dump())
        result = draft(Survey(first, secrets, first.endpoint, [], nodes, {}), None, DEFAULT_FACTORY)
        monkeypatch.chdir(tmp_path)
        for edit in init.adoption_edits(tmp_path, {}, result.plain, result.hidden):
            edit.apply()
        rendered = validate.validate(validate.read_files(tmp_path / "cluster.yaml"))[0].configs
        assert {name: differences(rendered[name], each) for name, each in configs.items()} == {n: [] for n in configs}
        plain, hidden = ((tmp_path / name).read_text() for name in ("cluster.yaml", "secrets.yaml"))
        assert leaks.leaked(leaks.needles(secrets, "hidden-", OWN_KEY), {"cluster.yaml": plain}) == []
        return yaml.safe_load(plain), yaml.safe_load(hidden)

    return run


def installer(talos):
    return f"factory.talos.dev/metal-installer/{PLAIN}:{talos}"


def moved(old, new, kinds, *paths):
    """Returns the old config as someone would edit it: without these paths, and with the new one's documents."""
    main, *others = old.documents
    for path in paths:
        main = documents.with_value(main, tuple(path.split(".")), None)
    return MachineConfig([main, *others, *new.of_kind(*kinds.split())])


def test_a_control_planes_documents_give_the_bundle_that_they_were_generated_from(generate, secrets_bundle):
    assert yaml.safe_load(bundle.normalise(generate("controlplane", "v1.14").dump())) == yaml.safe_load(secrets_bundle)


def test_a_config_whose_keys_fit_no_bundle_is_refused_with_the_document(generate):
    resources = [{"resources": ["secrets"], "providers": [{"identity": {}}]}]
    config = generate("controlplane", "v1.14").with_document(
        document("KubeEtcdEncryptionConfig", config={"resources": resources})
    )
    with pytest.raises(Invalid, match="KubeEtcdEncryptionConfig has no secretbox or aescbc key"):
        bundle.normalise(config.dump())


@pytest.mark.parametrize(("client", "talos"), [("v1.12.6", "v1.13.9"), ("v1.13.9", "v1.13.9"), ("v1.14.1", "v1.14.1")])
def test_an_unpatched_cluster_gets_its_own_contract_and_no_patch(generate, adopt, client, talos):
    contract = client.rpartition(".")[0]
    configs = {role: generate(role, contract, talos=talos, client=client) for role in ("controlplane", "worker")}
    plain, hidden = adopt(talos, cp=configs["controlplane"], w=configs["worker"])
    assert plain["talos"]["configContract"] == contract
    assert not any(key in str([plain, hidden]) for key in ("configPatches", "otherFormat"))


def test_patched_documents_are_reproduced_with_their_secrets_apart(generate, adopt):
    selector = document("UnattendedInstallConfig", provisioning={"diskSelector": {"match": "disk.size > 100u * GB"}})
    plain, _ = adopt(
        cp=generate("controlplane", "v1.14", *EVERYWHERE, *CONTROL_PLANES),
        w1=generate("worker", "v1.14", *EVERYWHERE, document("KubeNodeConfig", labels={"rack": "a"})),
        w2=generate("worker", "v1.14", *EVERYWHERE, selector),
    )
    inputs = {"cni": "none", "kubeProxy": False, "scheduleOnControlPlanes": True, "podCidrs": ["10.42.0.0/16"]}
    assert plain["kubernetes"].items() >= inputs.items()
    assert document("KubePrismConfig") | DELETE in plain["talos"]["configPatches"]
    assert plain["workers"]["general"]["machines"]["w1"]["installDisk"] == "/dev/vda"


def test_an_authorizer_keeps_its_place_before_rbac(generate, adopt):
    hook = document("KubeAuthorizerConfig", name="hook", type="Webhook", webhook={"timeout": "3s"})
    rbac = document("KubeAuthorizerConfig", name="rbac")
    config = generate("controlplane", "v1.14", rbac | DELETE, hook, rbac | {"type": "RBAC"})
    assert [each["name"] for each in config.of_kind("KubeAuthorizerConfig")] == ["node", "hook", "rbac"]
    adopt(cp=config)


def test_further_keys_providers_and_cas_are_reproduced_in_secret_patches(generate, adopt):
    more = [{"aescbc": {"keys": [{"name": "before", "secret": OWN_KEY}]}}, {"identity": {}}]
    cp, worker = generate("controlplane", "v1.14"), generate("worker", "v1.14")
    cp.of_kind("KubeEtcdEncryptionConfig")[0]["config"]["resources"][0]["providers"] += more
    another = cp.of_kind("KubeAggregatorCAConfig")[0]["issuingCA"]["cert"]
    worker.of_kind("KubeAPIServerCAConfig")[0]["acceptedCAs"].append(another)
    plain, _ = adopt(cp=cp, w=worker)
    assert "configPatches" not in str(plain)


def test_a_cluster_with_both_of_the_old_keys_keeps_them_and_its_workers_get_neither(generate, adopt):
    both = generate("controlplane", "v1.12", {"cluster": {"aescbcEncryptionSecret": OLDER_KEY}})
    adopt(cp=both, w=generate("worker", "v1.12"))


def test_an_upgraded_cluster_keeps_the_sections_that_were_moved_by_hand(generate, adopt):
    old, new = ({role: generate(role, each) for role in ("controlplane", "worker")} for each in ("v1.11", "v1.14"))
    api_server = "KubeAPIServerConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeAdmissionControlConfig"
    kinds = f"{api_server} KubeClusterConfig KubeAPIServerCAConfig KubeNodeConfig KubeEtcdEncryptionConfig"
    paths = "apiServer clusterName controlPlane ca secretboxEncryptionSecret"
    cp = moved(
        *(each["controlplane"] for each in (old, new)),
        kinds,
        *(f"cluster.{p}" for p in paths.split()),
        "machine.nodeLabels",
    )
    first = moved(old["worker"], new["worker"], "KubeletConfig", "machine.kubelet")
    second = moved(first, new["worker"], "UnattendedInstallConfig", "machine.install")
    plain, _ = adopt(cp=cp, w1=first, w2=second)
    workers = plain["workers"]["general"]
    assert plain["talos"]["configContract"] == "v1.11"
    assert "KubeAPIServerCAConfig" in plain["controlPlane"]["otherFormat"]
    assert workers["otherFormat"] == ["KubeletConfig"]
    assert [each.get("otherFormat") for each in workers["machines"].values()] == [None, ["UnattendedInstallConfig"]]
    assert "configPatches" not in str(plain)


def test_a_new_cluster_keeps_the_old_section_that_has_its_kubelets_mounts(generate, adopt):
    kubelet = {"machine": {"kubelet": {"image": "ghcr.io/siderolabs/kubelet:v1.34.3", "extraMounts": [MOUNT]}}}
    worker = generate("worker", "v1.14", document("KubeletConfig") | DELETE, kubelet)
    plain, _ = adopt(cp=generate("controlplane", "v1.14"), w=worker)
    assert (plain["talos"]["configContract"], plain["workers"]["general"]["otherFormat"]) == (
        "v1.14",
        ["KubeletConfig"],
    )


def test_a_server_without_an_install_document_gets_none(generate):
    cp = generate("controlplane", "v1.14").without("UnattendedInstallConfig")
    node = Found(KubeNode("cp", "192.0.2.11", True), Machine("v1.14.1", PLAIN, cp), Installed("", PLAIN, (), "hcloud"))
    result = draft(Survey(cp, bundle.normalise(cp.dump()), cp.endpoint, [], [node], {}), None, DEFAULT_FACTORY)
    assert [change.path for change in result.differences()["cp"]] == ["machine.install.image"]


@pytest.mark.parametrize(
    ("talos", "more", "kind", "cause"),
    [
        ("v1.14.1", {}, "KubeletConfig", "only an adopted cluster's nodes may mix formats"),
        ("v1.13.9", {"adoption": {}}, "KubeletConfig", "Talos v1.13.9 has only one format"),
        ("v1.14.1", {"adoption": {}}, "KubletConfig", "'KubletConfig' is not a choice"),
    ],
)
def test_another_format_is_refused_where_it_cannot_work(talos, more, kind, cause):
    spec = metal_declaration("prod", 1, 1, talos) | more
    spec["workers"]["general"]["otherFormat"] = [kind]
    problems = checks.check(parse(spec, "prod"))
    (problem,) = (each for each in problems if each.path[:3] == ("workers", "general", "otherFormat"))
    assert cause in problem.cause


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("KubeServiceAccountConfig.issuer.issuerURL", ("talos", "configPatches")),
        ("KubeServiceAccountConfig.issuer.privateKey", ("talos", "secretsBundle")),
        ("KubeEtcdEncryptionConfig.config.resources[0].providers[1].identity", ("talos", "secretsBundle")),
        ("KubeAPIServerCAConfig.issuingCA.cert", ("talos", "secretsBundle")),
        ("KubeClusterConfig.endpoint", ("adoption", "endpoint")),
        ("KubeNetworkConfig.podSubnets[0]", ("kubernetes", "podCidrs")),
        ("KubeletConfig.config.maxPods", None),
    ],
)  # fmt: skip
def test_the_documents_that_hold_the_clusters_identity_may_not_differ(path, field):
    assert reproduce.identity_input(diff.Change(path, "a", "b")) == field
