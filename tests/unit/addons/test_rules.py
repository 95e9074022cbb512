"""What the add-ons refuse and render, without a cluster."""

import base64
import copy
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from talostack.addons import api, builtin
from talostack.addons.api import Section
from talostack.addons.cilium import rules as cilium_rules
from talostack.addons.cilium.inputs import CiliumSpec
from talostack.addons.gitops import rules as gitops_rules
from talostack.addons.gitops.inputs import ArgoCdSettings, ArgoCdSpec, FluxSpec
from talostack.addons.inputs import UNKNOWN, HelmChart, HelmSettings, parse_addon
from talostack.addons.openstack import rules as openstack_rules
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec
from talostack.addons.openstack.rules import cloud_controller_problems, zone_problems
from talostack.errors import TalostackError
from talostack.machineconfig import credentials, traits
from talostack.plan.node_work import config_work
from talostack.spec import documents
from talostack.spec.bundle import KeyPair
from talostack.spec.problems import Refused
from unit.declarations import WITH_WORKER, configs, declare, patched

KUBECONFIG = credentials.kubeconfig("prod", "Y2E=", KeyPair("admin-crt", "admin-key"), "https://203.0.113.5:6443")
CLUSTER = {"cluster": {"kubeconfig": KUBECONFIG, "clusterId": "one", "subnetId": "subnet", "externalNetworkId": "net"}}
NO_CNI = {"kubernetes": {"cni": "none"}}
LOGIN = openstack_rules.Login("https://keystone.example/v3", "One", "PEM", "id", 'a"b\\c;d')
REPOSITORY = {"repository": {"url": "https://git.example/apps.git"}}
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
OURS = {name: addon for name, addon in api.installed().addons.items() if addon in builtin.ADDONS.values()}


def rendered_traits(*changes):
    return traits.of_configs({name: config.dump() for name, config in configs(*changes).items()})


def validated(addon, text, *changes, secret=()):
    section = Section(documents.load(text)[0], frozenset(secret))
    return [str(problem) for problem in OURS[addon].validate(section, declare(*changes).spec)]


def inline(contents):
    return patched({"cluster": {"inlineManifests": [{"name": "net", "contents": contents}]}})


def entries(secret):
    return {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}


def argo_objects(spec):
    target = gitops_rules.Target.of(spec, spec.cluster.api, "token")
    return gitops_rules.argo_cd(spec, target, gitops_rules.Entry.of(target))


@pytest.fixture(scope="module")
def plain():
    return rendered_traits(NO_CNI)


def test_cilium_gets_what_talos_needs(plain):
    values = cilium_rules.values(plain, 1442, {})
    assert "SYS_MODULE" not in json.dumps(values["securityContext"])
    assert values["cgroup"] == {"autoMount": {"enabled": False}, "hostRoot": "/sys/fs/cgroup"}
    assert (values["MTU"], values["kubeProxyReplacement"], values["operator"]["replicas"]) == (1442, False, 1)
    assert "MTU" not in cilium_rules.values(plain, 0, {})


def test_cilium_follows_the_patches():
    features = {"kubePrism": {"enabled": False}, "hostDNS": {"forwardKubeDNSToHost": False}}
    found = rendered_traits(NO_CNI, WITH_WORKER, patched({"machine": {"features": features}}))
    values = cilium_rules.values(found, 0, {})
    assert found.endpoint == f"https://{values['k8sServiceHost']}:6443"
    assert "bpf" not in values and values["operator"]["replicas"] == 2
    assert list(cilium_rules.cilium_problems(found, 0, {"bpf": {"masquerade": True, "hostLegacyRouting": False}})) == []


def test_bpf_masquerading_cannot_cut_coredns_off(plain):
    """R39"""
    assert cilium_rules.values(plain, 0, {"bpf": {"masquerade": True}})["bpf"]["hostLegacyRouting"] is True
    for undone in ("false", "null"):
        [problem] = validated("cilium", f"values: {{bpf: {{masquerade: true, hostLegacyRouting: {undone}}}}}", NO_CNI)
        assert problem.startswith("cilium.values.bpf.hostLegacyRouting: ") and "forwardKubeDNSToHost" in problem


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ((), "the CNI 'flannel'"),
        (
            (NO_CNI, patched({"cluster": {"network": {"cni": {"name": "custom", "urls": ["https://a.example"]}}}})),
            "'cu",
        ),
        ((NO_CNI, inline("kind: DaemonSet\nimage: quay.io/cilium/cilium:v1")), "the inline manifest 'net'"),
        ((NO_CNI, patched({"cluster": {"extraManifests": ["https://a.example/cilium.yaml"]}})), "extraManifests"),
    ],
)
def test_cilium_has_one_owner(changes, words):
    """R40: both offline, and from the configs that a component is given."""
    [offline] = validated("cilium", "wait: true", *changes)
    [live] = cilium_rules.cilium_problems(rendered_traits(*changes), 0, {})
    assert words in offline and words in live.cause


def test_an_inline_policy_of_ciliums_is_no_rival():
    assert (
        validated("cilium", "wait: true", NO_CNI, inline("apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy")) == []
    )


def test_values_cannot_undo_what_the_cluster_depends_on(plain):
    no_proxy = {"kubernetes": {"kubeProxy": False}}
    assert "no kube-proxy" in validated("cilium", "values: {kubeProxyReplacement: false}", NO_CNI, no_proxy)[0]
    assert [problem.path for problem in cilium_rules.cilium_problems(plain, 1450, {"MTU": 1500})] == [("values", "MTU")]


def test_values_are_typed_as_in_a_values_file_also_in_a_section():
    section = Section(documents.load("values: {a: 1, b: '1', c: true, d: 2026-01-02, e: null, f: []}")[0])
    expected = {"a": 1, "b": "1", "c": True, "d": "2026-01-02", "e": None, "f": []}
    assert parse_addon(HelmSettings, section.settings).values == expected
    sent = json.loads(json.dumps(builtin.cilium.with_values_as_text(section).settings))
    assert parse_addon(HelmSettings, sent).values == expected


def test_a_secret_among_the_values_makes_their_text_secret():
    section = Section({"values": {"a": {"b": "c"}}}, frozenset({("values", "a", "b")}))
    assert ("values",) in builtin.cilium.with_values_as_text(section).secret


@pytest.mark.parametrize(
    ("source", "location"),
    [
        (None, {"chart": "cilium", "version": "1.2.3", "repositoryOpts": {"repo": "https://helm.cilium.io"}}),
        ("oci://mirror.example/cilium", {"chart": "oci://mirror.example/cilium", "version": "1.2.3"}),
        ("./cilium.tgz", {"chart": "./cilium.tgz"}),
    ],
)
def test_a_chart_comes_from_a_repository_a_registry_or_a_path(source, location):
    assert cilium_rules.CILIUM.location(HelmChart(source=source, version="1.2.3")) == location


@pytest.mark.parametrize(
    ("wanted", "volume", "words", "warning"),
    [
        (None, ["nova"], "no zone named az1 or az2, so claims of nodes there would never bind. Set it to", False),
        (None, ["az1"], "no zone named az2", True),
        ("az1", ["nova"], "that is a compute zone", False),
        ("noba", ["nova"], "Did you mean 'nova'?", False),
    ],
)
def test_compute_zones_do_not_pass_for_volume_zones(wanted, volume, words, warning):
    """R43"""
    [problem] = zone_problems(wanted, ["az1", "az2"], volume)
    assert words in str(problem) and problem.warning is warning


@pytest.mark.parametrize("zone", ["nova", None])
def test_only_a_volume_zone_unties_volumes_from_the_nodes_zones(zone):
    """R43"""
    spec = parse_addon(CinderCsiSpec, CLUSTER | {"volumeZone": zone})
    assert list(zone_problems(zone, ["az1"], ["nova", "az1"])) == []
    assert openstack_rules.storage_class(spec).get("parameters", {}).get("availability") == zone
    assert ("ignore-volume-az" in entries(openstack_rules.cinder_csi(spec, LOGIN).secret)["cloud.conf"]) is bool(zone)


def test_cinders_controller_has_a_place_while_every_worker_is_drained():
    placed = openstack_rules.cinder_csi(parse_addon(CinderCsiSpec, CLUSTER), LOGIN).values["csi"]["plugin"][
        "controllerPlugin"
    ]
    [preferred] = placed["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    keys = [each["key"] for each in (*placed["tolerations"], *preferred["preference"]["matchExpressions"])]
    assert keys == ["node-role.kubernetes.io/control-plane"] * 2


def test_the_credential_is_quoted_in_cloud_conf_and_absent_from_the_values():
    own = {"loadBalancerProvider": "ovn", "cloudConfig": {"LoadBalancer": {"create-monitor": False}}}
    made = openstack_rules.cloud_controller(parse_addon(CloudControllerSpec, CLUSTER | own), LOGIN)
    lines = entries(made.secret)["cloud.conf"].splitlines()
    assert r'application-credential-secret = "a\"b\\c;d"' in lines
    assert {'lb-method = "SOURCE_IP_PORT"', 'create-monitor = "false"', 'ca-file = "/etc/config/ca.crt"'} <= set(lines)
    assert "c;d" not in json.dumps(made.values)


def test_the_controller_opens_the_node_ports_of_each_service():
    made = openstack_rules.cloud_controller(parse_addon(CloudControllerSpec, CLUSTER), LOGIN)
    assert 'manage-security-groups = "true"' in entries(made.secret)["cloud.conf"].splitlines()


def test_control_planes_that_run_workloads_become_members_of_services_without_a_reboot():
    def control_plane(**more):
        return next(iter(configs({"kubernetes": {"externalCloudProvider": True, **more}}).values()))

    def label(config):
        return config.documents[0]["machine"]["nodeLabels"][EXCLUDED]

    serving = control_plane(scheduleOnControlPlanes=True)
    assert (label(control_plane()), label(serving)) == ("", "false")
    before = copy.deepcopy(serving)
    before.documents[0]["machine"]["nodeLabels"][EXCLUDED] = ""
    assert config_work(serving, SimpleNamespace(config=before, version="v1.12.6"), None, "reboot").method == "apply"


def test_clusters_of_one_name_keep_their_load_balancers_apart_and_a_new_credential_restarts_the_pods():
    def values(cluster_id, login):
        spec = parse_addon(CloudControllerSpec, {"cluster": CLUSTER["cluster"] | {"clusterId": cluster_id}})
        return openstack_rules.cloud_controller(spec, login).values

    first, second = values("one", LOGIN), values("two", openstack_rules.Login(**vars(LOGIN) | {"credential_id": "new"}))
    assert first["cluster"] != second["cluster"] and first["podAnnotations"] != second["podAnnotations"]


def test_the_cloud_controller_needs_nodes_that_wait_for_it():
    assert "kubernetes.externalCloudProvider" in validated("cloudController", "wait: true")[0]
    external = {"kubernetes": {"externalCloudProvider": True}}
    assert list(cloud_controller_problems(rendered_traits(external))) == []
    rack = {"workers": {"rack": {"machines": {"iron": {"address": "192.0.2.1", "installDisk": "/dev/sda"}}}}}
    assert "Nova does not know iron" in validated("cloudController", "wait: true", external, rack)[0]


def test_only_the_app_of_apps_may_write_to_the_hub():
    given = {"hub": {"context": "hub"}, "project": {"admins": ["ops"], "users": ["devs"]}, "apps": {"path": "prod"}}
    spec = parse_addon(ArgoCdSpec, CLUSTER | REPOSITORY | given)
    made = argo_objects(spec)
    project, fence = made["project"]["spec"], made["apps-project"]["spec"]
    assert [each["server"] for each in project["destinations"]] == ["https://203.0.113.5:6443"]
    assert [role["groups"] for role in project["roles"]] == [["ops"], ["devs"]]
    assert [line.split(", ")[3] for line in project["roles"][1]["policies"]] == ["get", "sync", "get"]
    assert made["apps"]["spec"]["project"] == made["apps-project"]["metadata"]["name"] and "roles" not in fence
    assert "helm" not in made["apps"]["spec"]["source"]
    assert "admin-" not in entries(made["cluster"])["config"]


def test_ranchers_id_reaches_argo_cd_from_the_results():
    context = api.Context("prod", {}, Section({}), {"rancher": {"rancherClusterId": "c-abcde"}})
    spec = parse_addon(ArgoCdSpec, CLUSTER | OURS["argocd"].inherited(context))
    made = argo_objects(spec)
    assert made["cluster"]["metadata"]["labels"][gitops_rules.RANCHER_ID] == "c-abcde"


def test_removing_flux_deletes_no_workload():
    spec = parse_addon(FluxSpec, CLUSTER | {"path": "prod", "interval": "1d"})
    made = gitops_rules.flux(spec, gitops_rules.Target.of(spec, spec.cluster.api, "token"))["kustomization"]["spec"]
    assert (made["deletionPolicy"], made["interval"]) == ("Orphan", "86400s")


@pytest.mark.parametrize(
    ("addon", "text", "start"),
    [
        ("cilium", "valeus: {}", "cilium.valeus: unknown key. Did you mean 'values'?"),
        ("cilium", "values: [a]", "cilium.values: it is not one mapping"),
        ("cilium", "values: {a: .nan}", "cilium.values: it holds a value that JSON cannot"),
        ("cilium", "chart: {version: 1.18}", "cilium.chart.version: '1.18' is not a full version"),
        ("cilium", "chart: {source: cilium/cilium}", "cilium.chart.source: it is neither a URL nor a path"),
        ("cilium", "chart: {source: 'oci://me:hunter2@a.example/c'}", "cilium.chart.source: it holds a user name"),
        ("cinderCsi", "credential: {id: a}", "cinderCsi.credential.secret: it is required"),
        ("cinderCsi", 'credential: {id: a, secret: "hunter2\\n[x]"}', "cinderCsi.credential.secret: it holds a line"),
        ("cinderCsi", "caCertificate: /etc/ca.pem", "cinderCsi.caCertificate: it holds no PEM"),
        ("cinderCsi", "cloudConfig: {'a]': {b: c}}", 'cinderCsi.cloudConfig["a]"]: '),
        ("argocd", "hub: {}", "argocd.hub: it names no cluster"),
        ("argocd", "hub: {kubeconfig: ~/.kube/config}", "argocd.hub.kubeconfig: it is not a kubeconfig"),
        ("argocd", "hub: {kubeconfig: 'contexts: [{name: hub}]', context: hb}", "argocd.hub.context: "),
        ("argocd", "name: default", "argocd.name: Argo CD's own project"),
        ("argocd", "project: {users: ['a, role:admin']}", "argocd.project.users[0]: "),
        ("argocd", "apps: {path: a}", "argocd.repository: apps needs it"),
        ("argocd", "repository: {url: 'https://hunter2@a.example/r'}", "argocd.repository.url: it holds a login"),
        ("argocd", "repository: {url: 'git@a.example:r'}", "argocd.repository.sshPrivateKey: an SSH URL needs it"),
        ("argocd", "repository: {url: 'https://a.example', password: hunter2}", "argocd.repository.username: "),
        ("flux", "prune: true", "flux.path: it is required"),
        ("flux", "path: ../a", "flux.path: it leads out"),
        ("rancher", "{url: 'http://a.example', token: 'a:b'}", "rancher.url: a credential would travel to it in clear"),
        ("rancher", "{url: 'https://a.example', token: hunter2}", "rancher.token: it is not a bearer token"),
    ],
)
def test_bad_input_is_named_and_no_secret_is_quoted(addon, text, start):
    [problem] = validated(addon, text, NO_CNI)
    assert problem.startswith(start) and "hunter2" not in problem


def test_a_preview_may_lack_the_cluster_and_secrets_but_not_what_names_things():
    spec = parse_addon(CiliumSpec, {"cluster": None, "values": {"a": None}}, [("cluster",), ("values", "a")])
    assert (spec.cluster.api.server, spec.cluster.mtu, spec.values) == (UNKNOWN, None, {})
    with pytest.raises(Refused, match="namespace: it is not known until"):
        parse_addon(ArgoCdSettings, {"namespace": None}, [("namespace",)])


@pytest.mark.parametrize("name", ["argocd", "cilium", "cinderCsi", "cloudController", "flux", "rancher"])
def test_a_template_is_inert_and_valid_once_uncommented(name):
    template = OURS[name].template
    assert documents.load(template) == []
    section = documents.load(re.sub(r"(?m)^# ", "", template))[0][name] | (
        {"token": "a:b"} if name == "rancher" else {}
    )
    cluster = declare(NO_CNI, {"kubernetes": {"externalCloudProvider": True}}).spec
    assert OURS[name].validate(Section(section), cluster) == []


def test_add_ons_run_after_those_that_they_name():
    order = list(OURS)
    assert order[0] == "cilium" and order.index("rancher") < order.index("argocd")
    rivals = [type("Rival", (api.Addon,), {"name": name, "after": (other,)})() for name, other in ("ab", "ba")]
    with pytest.raises(TalostackError, match="a, b wait for each other"):
        api.in_order(rivals)


def test_loading_the_add_ons_imports_no_pulumi():
    script = "import sys; from talostack.addons import api; api.installed(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "talostack.addons.cilium.addon" in loaded
    assert [name for name in loaded if name.startswith("pulumi") or name.endswith("clients.kubernetes")] == []
