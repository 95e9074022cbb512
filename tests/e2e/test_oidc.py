"""People sign in at a real provider with kubelogin, under the flags of contract 1.12 and the document of 1.14."""

import json

import pytest
import yaml

from lab.cloud import certificates
from support import oidc
from support.hand_built import eventually
from support.manual import Reader, snippet
from support.rack import machines_of, metal_declaration, numbered, rack
from support.scenarios import continues
from support.stack import Stack

pytestmark = pytest.mark.thorough
CLOUD = False
REJECTED = "You must be logged in"
CONTROL_PLANES = [f"sso-controlplane-{n}" for n in (1, 2, 3)]


@pytest.fixture(scope="module")
def provider(lab, tmp_path_factory):
    with oidc.provider(lab, tmp_path_factory.mktemp("provider")) as running:
        yield running


def declared(provider):
    text = snippet("oidc.md#declare-the-provider", instead={"https://login.example.com": oidc.URL})
    return yaml.safe_load(text)["kubernetes"]["oidc"] | {"ca": provider.ca, "requiredClaims": {"org": "example"}}


def created(lab, folder, name, spec):
    del spec["workers"]
    rack(lab, machines_of(spec), spec["talos"]["version"])
    stack = Stack(lab, folder, {name: spec})
    stack.up()
    stack.save_credentials()
    return stack


@pytest.fixture(scope="module")
def stack(lab, provider, tmp_path_factory):
    spec = metal_declaration("sso")
    spec["kubernetes"]["oidc"] = declared(provider)
    stack = created(lab, tmp_path_factory.mktemp("sso"), "sso", spec)
    reader = Reader(lab, stack.folder, stack.env | provider.variables("ada"))
    stack.run("pulumi", "stack", "select", stack.name)
    assert "oidc:ada@example.com" in reader.follow("oidc.md#give-people-a-kubeconfig")
    return stack


def kubectl(stack, provider, person, *arguments, file="team.kubeconfig"):
    result = stack.run("kubectl", "--kubeconfig", file, *arguments, env=provider.variables(person), check=False)
    return result.stdout + result.stderr


def allowed(stack, provider, person):
    """Tries each request for real, and returns those that the API server carries out."""
    requests = {
        "read dev": ("get", "configmaps", "-n", "dev"),
        "write dev": ("create", "configmap", "a", "-n", "dev", "--dry-run=server"),
        "write default": ("create", "configmap", "a", "-n", "default", "--dry-run=server"),
        "read secrets": ("get", "secrets", "-n", "kube-system"),
        "bind dev": (
            "create",
            "rolebinding",
            "a",
            "--clusterrole=edit",
            "--user=a",
            "-n",
            "dev",
            "--dry-run=server",
        ),
    }
    answers = {name: kubectl(stack, provider, person, *arguments) for name, arguments in requests.items()}
    assert all("forbidden" in each.lower() for each in answers.values() if "error" in each.lower()), answers
    return {name for name, answer in answers.items() if "forbidden" not in answer.lower()}


def test_a_member_of_a_bound_group_can_do_what_its_role_allows_and_no_more(stack, provider):
    [waiting] = stack.outputs()["waiting"]
    assert waiting == (
        "Grant the role edit in the namespace dev to the group oidc:developers: waits, as that namespace does not exist"
    )
    stack.assert_settled()
    stack.kubectl("create", "namespace", "dev")
    assert "Grant the role edit in the namespace dev to the group oidc:developers" in stack.up()
    assert stack.who("apply") == []
    assert allowed(stack, provider, "dan") == {"read dev", "write dev"}
    assert len(allowed(stack, provider, "ada")) == 5
    assert allowed(stack, provider, "eve") == set()
    assert REJECTED in kubectl(stack, provider, "zed", "get", "nodes")

    text = (stack.folder / "team.kubeconfig").read_text()
    assert yaml.safe_load(text)["users"][0]["user"].keys() == {"exec"}
    (stack.folder / "wiki.kubeconfig").write_text(text.replace("client-id=kubernetes", "client-id=wiki"))
    assert REJECTED in kubectl(stack, provider, "ada", "get", "nodes", file="wiki.kubeconfig")
    stack.assert_settled()


@continues(test_a_member_of_a_bound_group_can_do_what_its_role_allows_and_no_more)
def test_a_removed_binding_is_revoked_and_a_deleted_one_comes_back(stack, provider):
    stack.kubectl("delete", "clusterrolebinding", "talostack:oidc:cluster-admin")
    bindings = stack.spec["kubernetes"]["oidc"]["bindings"]
    bindings[:] = [each for each in bindings if each["role"] != "edit"]
    assert "Revoke the role edit in the namespace dev from the group oidc:developers" in stack.up()
    assert allowed(stack, provider, "dan") == {"read dev"}
    assert len(allowed(stack, provider, "ada")) == 5
    stack.assert_settled()


def test_a_wrong_issuer_stops_at_the_first_control_plane_and_is_undone(stack, provider):
    settings, before = stack.spec["kubernetes"]["oidc"], stack.live_config(CONTROL_PLANES[0])
    settings["issuerUrl"] += "/"
    try:
        output = stack.up(ok=False)
    finally:
        settings["issuerUrl"] = oidc.URL
    assert "cannot read the issuer's discovery document" in output
    assert "sso-controlplane-1 has its previous config again" in output
    assert stack.who("apply") == [CONTROL_PLANES[0]] * 2
    assert stack.live_config(CONTROL_PLANES[0]) == before
    stack.assert_settled()


def test_a_right_setting_reaches_each_control_plane_without_a_reboot(stack, provider):
    stack.spec["kubernetes"]["oidc"]["usernamePrefix"] = "people:"
    output = stack.up()
    assert (stack.who("apply"), stack.who("down")) == (CONTROL_PLANES, [])
    assert "is not checked" not in output
    assert "people:ada@example.com" in kubectl(stack, provider, "ada", "auth", "whoami")


def test_a_wrong_ca_is_undone_after_the_first_control_planes_reboot(stack, provider, tmp_path):
    certificates.write(tmp_path / "other.crt", tmp_path / "other.pem")
    settings = stack.spec["kubernetes"]["oidc"]
    settings["ca"] = (tmp_path / "other.crt").read_text()
    try:
        output = stack.up(ok=False)
    finally:
        settings["ca"] = provider.ca
    [first] = stack.who("down")
    assert f"The API server on {first} has its previous settings again" in output
    server = f"--server=https://{machines_of(stack.spec)[first]['address']}:6443"
    eventually(lambda: "ada@example.com" in kubectl(stack, provider, "ada", "auth", "whoami", server))
    stack.up()
    stack.assert_settled()


def test_under_contract_1_14_it_is_added_checked_and_removed_without_a_reboot(lab, provider, tmp_path):
    spec = metal_declaration("new", control_planes=1, talos="v1.14.1")
    spec["talos"]["configContract"] = "v1.14"
    spec["controlPlane"] = {"vip": {"address": "192.0.2.40"}, "machines": numbered("new-controlplane", 1, 41)}
    stack = created(lab, tmp_path, "new", spec)
    stack.kubectl("create", "namespace", "dev")
    before = stack.live_config("new-controlplane-1")

    spec["kubernetes"]["oidc"] = declared(provider) | {"issuerUrl": f"{oidc.URL}/realm"}
    assert "new-controlplane-1 has its previous config again" in stack.up(ok=False)
    spec["kubernetes"]["oidc"] = declared(provider)
    stack.up()
    assert stack.who("down") == []
    stack.run("talostack", "kubeconfig", "--oidc", "--stack", stack.name, "team.kubeconfig")
    assert allowed(stack, provider, "dan") == {"read dev", "write dev"}
    assert REJECTED in kubectl(stack, provider, "zed", "get", "nodes")
    stack.assert_settled()

    del spec["kubernetes"]["oidc"]
    stack.up()
    assert REJECTED in kubectl(stack, provider, "ada", "get", "nodes")
    left = json.loads(stack.kubectl("get", "clusterrolebindings,rolebindings", "-A", "-o", "json"))["items"]
    assert [each for each in left if "oidc" in each["metadata"]["name"]] == []
    assert stack.live_config("new-controlplane-1") == before
    stack.assert_settled()
