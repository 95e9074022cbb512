"""The example with every add-on, beside a hub. The tests share both clusters."""

import base64
import configparser
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from lab.cloud.topology import KEYSTONE, REGION, login
from lab.install import kubernetes as plugin
from support import certificates, leaks, rancher
from support.hand_built import HandBuilt, eventually
from support.scenarios import continues
from support.stack import EXAMPLES, TIMEOUTS, Stack

TESTS = Path(__file__).resolve().parents[1]
CHART = TESTS / "support/stand_in_chart"
GIT_TOKEN, HUBBLE_KEY, NEW_TOKEN = "a-token-for-the-repository", "a-key-among-the-values", "token-fghij:the-next-secret"
CUSTOM = {"argoproj.io/v1alpha1": ("AppProject", "Application"), "kustomize.toolkit.fluxcd.io/v1": ("Kustomization",)}
THROUGH_THE_API = """
import pulumi
from talostack.addons import api

name, settings, cluster = pulumi.Config().require_object("given")
context = api.Context("demo", cluster, api.Section(settings))
pulumi.export("results", api.installed().addons[name].declare(context))
"""
WITH_OWN_LOGIN = """
import pulumi, pulumi_openstack

auth, inputs = pulumi.Config().require_object("given")
options = pulumi.ResourceOptions(providers=[pulumi_openstack.Provider("cloud", **auth)])
pulumi.ComponentResource("talostack:index:CinderCsi", "own", inputs, options, remote=True)
"""
ASKING = """
import json, sys
from talostack.addons import api

cluster, settings, results = json.load(sys.stdin)
addons = api.installed().addons
contexts = {name: api.Context("demo", cluster, api.Section(each), results) for name, each in settings.items()}
print(json.dumps({name: [addons[name].status(each), addons[name].check(each)] for name, each in contexts.items()}))
"""


def definitions():
    for api, kinds in CUSTOM.items():
        group, version = api.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind in kinds:
            names = {"kind": kind, "plural": f"{kind.lower()}s"}
            versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
            yield {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{names['plural']}.{group}"},
                "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
            }


@pytest.fixture(scope="module")
def hub(lab, tmp_path_factory):
    plugin.install()
    built = HandBuilt(lab, tmp_path_factory.mktemp("hub"), "192.0.2.200", talos="v1.12.6", kubernetes="1.34.3")
    built.add("hub", "192.0.2.200", "controlplane")
    built.bootstrap("hub")
    spaces = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in ("argocd", "flux-system")]
    eventually(lambda: built.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all([*spaces, *definitions()])))
    return built


@pytest.fixture(scope="module")
def mock(lab, tmp_path_factory):
    with rancher.serving(lab, tmp_path_factory.mktemp("rancher")) as served:
        yield served


class Example(Stack):
    def __init__(self, lab, folder):
        self.program = yaml.safe_load((EXAMPLES / "addons/Pulumi.yaml").read_text())
        del self.program["packages"]  # The lab has the provider installed.
        super().__init__(lab, folder)

    def _write(self):
        self._save(self.program)

    def inputs(self, name):
        return self.program["resources"][name]["properties"]

    def configure(self, **values):
        pairs = (word for key, value in values.items() for word in ("--secret", f"{key}={value}"))
        self.pulumi("config", "set-all", *pairs)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def values(self, release):
        return json.loads(self.get("-n", "kube-system", "configmap", release)["data"]["values"])


@pytest.fixture(scope="module")
def stack(lab, hub, mock, tmp_path_factory):
    stack = Example(lab, tmp_path_factory.mktemp("addons"))
    shutil.copytree(CHART, stack.folder / "chart")
    stack.inputs("demo").update(controlPlane={"count": 1, "flavor": "medium"}, workers={}, timeouts=TIMEOUTS)
    stack.inputs("demo")["kubernetes"]["scheduleOnControlPlanes"] = True
    for name in ("cilium", "controller", "cinder"):
        stack.inputs(name).update(chart={"source": "./chart"}, timeout="90s")
    stack.inputs("cilium")["values"]["hubble"] = {"key": {"fn::secret": HUBBLE_KEY}}
    stack.inputs("cinder")["volumeZone"] = "az2"
    stack.inputs("rancher").update(url=rancher.URL, caCertificate=mock.ca)
    del stack.program["config"]["rancherUrl"]
    kubeconfig = (hub.folder / "kubeconfig").read_text()
    stack.configure(hubKubeconfig=kubeconfig, gitToken=GIT_TOKEN, rancherToken=rancher.TOKEN)
    return stack


def log_in_by_password(lab, stack):
    cloud = {"auth": login("demo", KEYSTONE.public_url), "region_name": REGION, "cacert": str(lab.state.ca_certificate)}
    (stack.folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"demo": cloud}}))
    stack.env = {"OS_CLIENT_CONFIG_FILE": str(stack.folder / "clouds.yaml")}


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def cloud_conf(stack, name):
    files, parser = decoded(stack.get("-n", "kube-system", "secret", name)), configparser.ConfigParser()
    parser.read_string(files["cloud.conf"])
    return {key: json.loads(text) for section in parser.values() for key, text in section.items()}, files["ca.crt"]


def credentials(lab):
    cloud = lab.openstack()
    return sorted(each.name for each in cloud.identity.application_credentials(cloud.current_user_id))


def credential_of(stack, name="talostack-cinder-csi"):
    return cloud_conf(stack, name)[0]["application-credential-id"]


def who(stack, kubeconfig):
    """Who the new cluster takes the holder for, and its nodes."""
    (stack.folder / "theirs").write_text(kubeconfig)
    kubectl = ("kubectl", "--kubeconfig", "theirs")
    name = stack.run(*kubectl, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}").stdout
    return name, stack.run(*kubectl, "get", "nodes", "-o", "name").stdout.split()


def test_a_restricted_login_is_refused_at_preview(stack):
    output = stack.preview(ok=False)
    assert "credential: Pulumi logs in with a restricted application credential" in output


def test_one_up_makes_the_cluster_and_every_add_on(lab, stack):
    log_in_by_password(lab, stack)
    planned = stack.changes()
    assert {"cilium-release", "cinder-login", "rancher-join", "argocd-apps", "flux-kubeconfig"} <= planned.keys()
    stack.up()
    (stack.folder / "kubeconfig").write_text(stack.outputs()["cluster"]["kubeconfig"])
    assert eventually(stack.ready_nodes, 30) == ["demo-controlplane-1"]


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_cilium_gets_its_values_from_the_real_configs_and_network(lab, stack):
    """R39: the user asked for BPF masquerading, and Talos forwards DNS to the host."""
    values = stack.values("cilium")
    subnet = lab.openstack().network.get_subnet(stack.outputs()["cluster"]["subnetId"])
    assert values["MTU"] == lab.openstack().network.get_network(subnet.network_id).mtu
    assert values["bpf"] == {"masquerade": True, "hostLegacyRouting": True}
    assert (values["k8sServiceHost"], values["k8sServicePort"]) == ("localhost", 7445)
    assert values["kubeProxyReplacement"] is True
    assert values["hubble"] == {"key": HUBBLE_KEY}


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_the_cloud_add_ons_can_log_in_with_credentials_of_their_own(lab, stack):
    seen = {"demo"}
    for name in ("talostack-cloud-controller", "talostack-cinder-csi"):
        conf, ca = cloud_conf(stack, name)
        given = {"id": conf["application-credential-id"], "secret": conf["application-credential-secret"]}
        identity = {"methods": ["application_credential"], "application_credential": given}
        answer = lab.http().post(f"{conf['auth-url']}/auth/tokens", json={"auth": {"identity": identity}})
        credential = answer.json()["token"]["application_credential"]
        assert credential["restricted"] and credential["name"] not in seen
        assert (ca, conf["region"]) == (lab.state.ca_certificate.read_text(), REGION)
        seen.add(credential["name"])
    assert stack.values("openstack-cloud-controller-manager")["extraVolumes"] == []


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_service_gets_members_and_a_security_group_in_a_cluster_without_workers(stack):
    assert cloud_conf(stack, "talostack-cloud-controller")[0].get("manage-security-groups") == "true"
    labels = stack.nodes()["demo-controlplane-1"]["metadata"]["labels"]
    assert labels["node.kubernetes.io/exclude-from-external-load-balancers"] == "false"


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_volumes_have_a_zone_apart_from_the_nodes(stack):
    """R43"""
    assert stack.get("storageclass", "cinder")["parameters"] == {"availability": "az2"}
    assert cloud_conf(stack, "talostack-cinder-csi")[0]["ignore-volume-az"] == "true"


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_the_credentials_on_the_hub_reach_the_cluster_as_service_accounts(stack, hub, mock):
    secret = hub.get("secret", "cluster-demo", "-n", "argocd")
    entry = decoded(secret)
    config = json.loads(entry["config"])
    cluster = {"server": entry["server"], "certificate-authority-data": config["tlsClientConfig"]["caData"]}
    as_argo = {
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": config["bearerToken"]}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    reference = hub.get("kustomization", "demo", "-n", "flux-system")["spec"]["kubeConfig"]["secretRef"]
    as_flux = decoded(hub.get("secret", reference["name"], "-n", "flux-system"))[reference["key"]]
    for name, kubeconfig in (("argocd", json.dumps(as_argo)), ("flux", as_flux)):
        account = f"system:serviceaccount:kube-system:talostack-{name}"
        assert who(stack, kubeconfig) == (account, ["node/demo-controlplane-1"])
    values = hub.get("application", "demo-apps", "-n", "argocd")["spec"]["source"]["helm"]["valuesObject"]
    label = secret["metadata"]["labels"]["talostack.io/rancher-cluster-id"]
    assert values["cluster"]["rancherId"] == label == mock.cluster("demo")["id"]


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_second_preview_is_empty(stack):
    stack.assert_settled("--refresh")


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_colleague_can_refresh_what_another_user_made(stack):
    stack.assert_settled("--refresh", env={"OS_CLOUD": "colleague"})


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_under_the_brake_a_program_succeeds_and_changes_no_add_on(stack, hub, mock):
    identity = mock.cluster("demo")["id"]
    roles = mock.roles(identity)
    stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake=on")
    stack.inputs("cilium")["values"]["edited"] = True
    stack.inputs("flux")["path"] = "clusters/edited"
    stack.inputs("rancher")["members"].append("alice2")
    try:
        output = stack.up()
    finally:
        stack.kubectl("annotate", "namespace", "kube-system", "talostack.io/brake-")
    assert "edited" not in stack.values("cilium")
    assert hub.get("kustomization", "demo", "-n", "flux-system")["spec"]["path"] == "clusters/demo"
    assert mock.roles(identity) == roles
    assert "the brake is on" in output


@continues(test_under_the_brake_a_program_succeeds_and_changes_no_add_on)
def test_a_key_that_has_ended_holds_up_no_work_on_a_node(stack, mock):
    with mock.state() as state:
        state["token"] = NEW_TOKEN
    stack.inputs("demo")["controlPlane"]["labels"] = {"despite": "rancher"}
    try:
        assert "401" in stack.preview(ok=False), "the edit that the brake held back cannot be carried out"
        stack.inputs("rancher")["members"].remove("alice2")
        assert "Drift in Rancher is left for the next run" in stack.up()
    finally:
        with mock.state() as state:
            state["token"] = rancher.TOKEN
    assert stack.nodes()["demo-controlplane-1"]["metadata"]["labels"]["despite"] == "rancher"


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_release_without_a_working_pod_fails_and_the_next_run_waits_again(stack):
    stack.inputs("cinder").update(values={"stuck": True}, timeout="20s")
    try:
        assert "openstack-cinder-csi has no ready pod" in stack.up(ok=False)
        assert stack.changes().get("cinder-ready") == "update"
    finally:
        stack.inputs("cinder")["timeout"] = "90s"


def status_and_check(stack, mock):
    section = {key: stack.inputs("rancher")[key] for key in ("url", "caCertificate", "owners", "members")}
    with mock.state() as state:
        settings = {
            "cilium": {},
            "cinderCsi": {},
            "flux": {"path": "apps"},
            "rancher": section | {"token": state["token"]},
        }
    given = json.dumps(
        [
            stack.outputs()["cluster"],
            settings,
            {"cilium": {"release": "cilium"}, "cinderCsi": {"release": "openstack-cinder-csi"}},
        ]
    )
    return json.loads(stack.run(sys.executable, "-c", ASKING, stdin=given).stdout)


@continues(test_under_the_brake_a_program_succeeds_and_changes_no_add_on)
def test_drift_is_reported_and_repaired_with_a_new_token(stack, hub, mock):
    identity = mock.cluster("demo")["id"]
    mock.grant(identity, "cluster-owner", "carol")
    with mock.state() as state:
        state["token"] = NEW_TOKEN
    stack.kubectl("delete", "deployment", "cattle-cluster-agent", "-n", "cattle-system")
    stack.kubectl("delete", "secret", "talostack-flux-token", "-n", "kube-system")
    stack.inputs("rancher")["members"] = ["group:developers"]
    stack.kubectl("delete", "daemonset", "openstack-cinder-csi", "-n", "kube-system")
    stack.kubectl("delete", "daemonset", "openstack-cloud-controller-manager", "-n", "kube-system")
    answers = status_and_check(stack, mock)
    assert answers["cinderCsi"][1] == ["openstack-cinder-csi has 0 of 1 pods ready"]
    assert answers["cilium"] == [{"release": "cilium", "cilium": "1/1 ready"}, []]
    assert "talostack-flux-token is missing" in answers["flux"][1][0]
    assert "a converge would remove local://u-bob as cluster-member" in answers["rancher"][1]

    stack.configure(rancherToken=NEW_TOKEN)
    stack.inputs("cinder")["values"] = {"edited": True}
    stack.up("--refresh")
    assert stack.get("daemonset", "openstack-cinder-csi", "-n", "kube-system")
    assert stack.get("daemonset", "openstack-cloud-controller-manager", "-n", "kube-system")
    # What the brake held back.
    assert stack.values("cilium")["edited"]
    assert hub.get("kustomization", "demo", "-n", "flux-system")["spec"]["path"] == "clusters/edited"
    assert mock.roles(identity) == [
        ("cluster-member", "openldap_group://cn=developers,dc=example"),
        *(("cluster-owner", f"u-{name}") for name in ("alice", "carol", "robot", "system")),
    ]
    assert stack.get("deployment", "cattle-cluster-agent", "-n", "cattle-system")
    assert who(stack, decoded(hub.get("secret", "demo-kubeconfig", "-n", "flux-system"))["value"])[1]
    stack.assert_settled()


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_revoked_credential_blocks_no_run_and_is_created_again(lab, stack):
    ended, cloud = credential_of(stack), lab.openstack("admin")
    cloud.identity.delete_application_credential(lab.openstack().current_user_id, ended, ignore_missing=False)
    assert "has been revoked" in stack.preview("--expect-no-changes", env={}), "a restricted login can only tell"
    stack.up()
    assert credential_of(stack) != ended
    test_the_cloud_add_ons_can_log_in_with_credentials_of_their_own(lab, stack)


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_no_secret_is_in_the_state_or_the_output(stack, hub, mock):
    admins = [yaml.safe_load((each.folder / "kubeconfig").read_text())["users"][0]["user"] for each in (stack, hub)]
    with mock.state() as state:
        secrets = [GIT_TOKEN, HUBBLE_KEY, rancher.TOKEN, NEW_TOKEN, state[rancher.TOKENS][0]["token"]]
    secrets += [admin["client-key-data"][-100:-50] for admin in admins]
    for name in ("argocd", "flux"):
        secrets.append(decoded(stack.get("-n", "kube-system", "secret", f"talostack-{name}-token"))["token"][-60:])
    for name in ("talostack-cloud-controller", "talostack-cinder-csi"):
        secrets.append(cloud_conf(stack, name)[0]["application-credential-secret"])
    needles = leaks.needles("certs: {}", *secrets)
    assert leaks.leaked(needles, {"state": stack.export(), "output": "".join(stack.transcript)}) == []
    on_hub = hub.get("secrets,applications,appprojects,kustomizations", "-A")["items"]
    assert "last-applied" not in json.dumps([each["metadata"] for each in on_hub])


@pytest.fixture(scope="module")
def other(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    (folder / "Pulumi.yaml").write_text("name: other\nruntime: python\n")
    (folder / "__main__.py").write_text(THROUGH_THE_API)
    return Stack(lab, folder)


def fill_in(other, stack, name, settings):
    other.pulumi("config", "set", "--secret", "given", stdin=json.dumps([name, settings, stack.outputs()["cluster"]]))


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_what_the_user_made_is_not_taken_over_in_the_cluster_or_on_the_hub(stack, hub, other):
    stack.kubectl("create", "serviceaccount", "mine", "-n", "kube-system")
    hub.kubectl("create", "secret", "generic", "mine-kubeconfig", "-n", "flux-system")
    on_hub = {"kubeconfig": (hub.folder / "kubeconfig").read_text()}
    fill_in(other, stack, "flux", {"path": "apps", "name": "mine", "serviceAccount": "mine", "hub": on_hub})
    output = other.up(ok=False)
    assert "serviceAccount: the ServiceAccount kube-system/mine exists" in output
    assert "name: the Secret flux-system/mine-kubeconfig exists" in output
    assert "annotations" not in stack.get("serviceaccount", "mine", "-n", "kube-system")["metadata"]


@pytest.mark.thorough
@continues(test_drift_is_reported_and_repaired_with_a_new_token)
def test_a_release_of_the_same_name_is_neither_taken_over_nor_uninstalled(stack, other):
    fill_in(other, stack, "cilium", {"chart": {"source": str(CHART)}})
    assert "cannot re-use a name" in other.up(ok=False)
    other.destroy()
    assert stack.values("cilium")["edited"]


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_an_argo_cd_in_the_cluster_itself_goes_on_generating_the_same_applications(stack, other):
    def name_in_argo_cd():
        return decoded(stack.get("secret", "cluster-demo"))["name"]

    stack.apply(*definitions())
    settings = {"namespace": "default", "serviceAccount": "local"}
    fill_in(other, stack, "argocd", settings | {"labels": {"tier": "gold"}})
    other.up()
    assert name_in_argo_cd() == "in-cluster"
    other.destroy()
    assert stack.get("secret", "cluster-demo")["metadata"]["labels"]["tier"] == "gold"
    # As 0.1.0 named it.
    stack.kubectl("patch", "secret", "cluster-demo", "-p", json.dumps({"stringData": {"name": "demo"}}))
    fill_in(other, stack, "argocd", settings | {"name": "renamed"})
    other.up()
    assert name_in_argo_cd() == "demo"
    other.destroy()
    assert name_in_argo_cd() == "demo"


@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_cilium_refuses_a_flannel_that_was_left_behind(stack, other):
    """R40"""
    flannel = stack.get("daemonset", "cilium", "-n", "kube-system")
    stack.apply(flannel | {"metadata": {"name": "kube-flannel", "namespace": "kube-system"}})
    fill_in(other, stack, "cilium", {"wait": True})
    assert "cluster: Flannel still runs" in other.preview(ok=False)
    stack.kubectl("delete", "daemonset", "kube-flannel", "-n", "kube-system")


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_another_stack_adds_one_through_the_api_to_the_cluster_itself(stack, other):
    stack.apply(*definitions())
    fill_in(
        other, stack, "flux", {"path": "apps", "namespace": "default", "serviceAccount": "own", "clusterRole": "view"}
    )
    other.up()
    server = "https://kubernetes.default.svc"
    assert other.outputs()["results"] == {"nameOnHub": "demo", "server": server, "serviceAccount": "own"}
    assert stack.get("kustomization", "demo")["spec"]["path"] == "apps"
    assert stack.get("clusterrolebinding", "own")["roleRef"]["name"] == "view"


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_without_octavia_the_controller_makes_no_load_balancers_and_unshared_settings_are_named(lab, stack):
    identity = lab.openstack("admin").identity
    [octavia] = identity.services(type="load-balancer")
    identity.update_service(octavia, is_enabled=False)
    try:
        output = stack.up(env=stack.env | {"OS_INSECURE": "true"})
    finally:
        identity.update_service(octavia, is_enabled=True)
    assert cloud_conf(stack, "talostack-cloud-controller")[0]["enabled"] == "false"
    assert stack.values("openstack-cloud-controller-manager")["enabledControllers"] == ["cloud-node"]
    assert "loadBalancers: the catalog has no" in output and "cloudConfig.Global.tls-insecure" in output


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_hubbles_certificates_last_and_are_renewed(stack):
    def days_left():
        return certificates.days_left(stack.get(*secret)["data"]["tls.crt"])

    secret = ("secret", "hubble-server-certs", "-n", "kube-system")
    stack.inputs("cilium")["values"]["hubble"]["relay"] = {"enabled": True}
    stack.up()
    at_first = days_left()
    old = certificates.in_base64(days_old=360, days_left=5)
    stack.kubectl("patch", *secret, "-p", json.dumps({"data": {"tls.crt": old}}))
    stack.up()
    assert min(at_first, days_left()) > 3000


def remove_cinder(stack):
    """The next update installs it again."""
    cinder = stack.program["resources"].pop("cinder")
    try:
        stack.up()
    finally:
        stack.program["resources"]["cinder"] = cinder


@pytest.mark.thorough
@pytest.mark.parametrize("verb", ["upgrade", "install"])
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_run_that_was_killed_in_helms_wait_can_be_repeated(stack, verb):
    def records():
        found = stack.get("secrets", "-n", "kube-system", "-l", "owner=helm,name=openstack-cinder-csi")["items"]
        return {each["metadata"]["labels"]["status"] for each in found} - {"superseded"}

    if verb == "install":
        remove_cinder(stack)
    stack.inputs("cinder").update(values={"awaits": verb}, timeout="60s")
    stack.up_until(lambda: f"pending-{verb}" in records())
    stack.kubectl("label", "node", "demo-controlplane-1", f"{verb}=yes")
    stack.up()
    assert records() == {"deployed"}
    assert stack.values("openstack-cinder-csi")["awaits"] == verb


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_plain_destroy_deletes_the_credential_of_a_provider_that_has_its_own_login(lab, stack, tmp_path):
    remove_cinder(stack)
    (tmp_path / "Pulumi.yaml").write_text("name: own\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(WITH_OWN_LOGIN)
    before, own = credentials(lab), Stack(lab, tmp_path, env={"OS_CLOUD": None})
    auth = login("demo", KEYSTONE.public_url) | {"cacert_file": str(lab.state.ca_certificate)}
    auth["user_name"], auth["tenant_name"] = auth.pop("username"), auth.pop("project_name")
    inputs = {"cluster": stack.outputs()["cluster"], "chart": {"source": str(CHART)}, "volumeZone": "az2"}
    own.pulumi("config", "set", "--secret", "given", stdin=json.dumps([auth, inputs]))
    own.up()
    assert len(credentials(lab)) == len(before) + 1
    assert "OS_PASSWORD" not in own.export()
    own.destroy()
    assert credentials(lab) == before


@pytest.mark.thorough
@continues(test_one_up_makes_the_cluster_and_every_add_on)
def test_a_chart_repository_that_is_down_holds_up_no_work_on_a_node(lab, stack, tmp_path):
    entry = {"name": "stand-in", "version": "0.0.1", "urls": ["chart.tgz"]}
    with tarfile.open(tmp_path / "chart.tgz", "w:gz") as archive:
        archive.add(CHART, "stand-in")
    index = {"apiVersion": "v1", "entries": {"openstack-cinder-csi": [entry]}}
    (tmp_path / "index.yaml").write_text(json.dumps(index))
    stack.inputs("cinder")["chart"] = {"source": "http://127.0.0.1:18080", "version": "0.0.1"}
    with lab.spawn([sys.executable, "-u", "-m", "http.server", "-b", "127.0.0.1", 18080], cwd=tmp_path) as server:
        try:
            assert "Serving" in server.stdout.readline()
            stack.up()
        finally:
            server.kill()
    stack.inputs("demo")["controlPlane"]["labels"] = {"despite": "helm"}
    output = stack.pulumi("up", "--yes", ok=False)
    assert stack.nodes()["demo-controlplane-1"]["metadata"]["labels"]["despite"] == "helm"
    assert "--exclude '**::cinder-release'" in output
    stack.pulumi("up", "--yes", "--exclude", "**::cinder-release")


@continues(test_drift_is_reported_and_repaired_with_a_new_token)
def test_destroy_takes_the_add_ons_first_and_leaves_nothing(lab, stack, hub, mock):
    # As on a machine that has only previewed.
    for launcher in lab.state.root.glob("**/talostack/rancher-*"):
        launcher.unlink()
    output = stack.destroy()
    assert output.index("cilium-release deleted") < output.index("demo-controlplane-1-server deleting")
    assert mock.cluster("demo") is None and mock.cluster("second")
    assert credentials(lab) == ["demo"]
    ours = ("-A", "-l", "app.kubernetes.io/managed-by=talostack")
    assert hub.get("secrets,applications,appprojects,kustomizations", *ours)["items"] == []
