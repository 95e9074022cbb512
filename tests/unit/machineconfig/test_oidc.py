import pytest

from lab.cloud import certificates
from talostack.machineconfig import diff, oidc, reboots
from talostack.machineconfig.config import MachineConfig
from unit.declarations import CONTROL_PLANE, WITH_WORKER, WORKER, at, configs, declare, problems, run_preflight

URL = "https://Login.example.com/realm/"
OTHER = {"issuer": {"url": "https://other.example.com", "audiences": ["b"]}}


def given(**more):
    return {"kubernetes": {"oidc": {"issuerUrl": URL, "clientId": "k8s", **more}}}


def with_flags(**flags):
    return {"controlPlane": {"configPatches": [{"cluster": {"apiServer": {"extraArgs": flags}}}]}}


def in_documents(*authenticators):
    authentication = {"anonymous": {"enabled": True}, "jwt": list(authenticators)}
    return MachineConfig(
        [{}, {"kind": "KubeAPIServerConfig"}, {"kind": "KubeAuthenticationConfig", "configuration": authentication}]
    )


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ca")
    certificates.write(folder / "ca", folder / "server")
    return (folder / "ca").read_text()


def test_control_planes_get_the_flags_with_the_url_as_written_and_workers_nothing():
    before, after = configs(WITH_WORKER), configs(WITH_WORKER, given(requiredClaims={"hd": "a=b, c"}))
    flags = at(after[CONTROL_PLANE], "cluster.apiServer.extraArgs")
    assert "ES256" in flags.pop("oidc-signing-algs")
    assert flags == {
        "oidc-issuer-url": URL,
        "oidc-client-id": "k8s",
        "oidc-username-claim": "sub",
        "oidc-username-prefix": "oidc:",
        "oidc-groups-claim": "groups",
        "oidc-groups-prefix": "oidc:",
        "oidc-required-claim": "hd=a=b, c",
    }
    assert "oidc" not in after[WORKER].dump()
    assert oidc.is_changed(diff.changes(before[CONTROL_PLANE], after[CONTROL_PLANE]))
    assert oidc.issuers(after[CONTROL_PLANE]) == [oidc.Issuer(URL, "k8s")]


def test_only_a_ca_needs_a_reboot_and_the_api_server_can_read_it(ca):
    plain = configs()[CONTROL_PLANE]
    public, private = (oidc.with_oidc(plain, declare(given(**more)).spec.kubernetes.oidc) for more in ({}, {"ca": ca}))
    assert reboots.needs_reboot(plain, public, "v1.12.6") == []
    assert reboots.needs_reboot(public, private, "v1.12.6")
    config = configs(given(ca=ca))[CONTROL_PLANE]
    [file], [volume] = at(config, "machine.files"), at(config, "cluster.apiServer.extraVolumes")
    assert at(config, "cluster.apiServer.extraArgs.oidc-ca-file") == file["path"]
    assert file["path"].startswith(f"{volume['hostPath']}/")
    assert (file["content"], file["permissions"], volume["mountPath"]) == (ca, 0o644, volume["hostPath"])


def test_the_document_keeps_its_other_issuers_and_its_anonymous_probes(ca):
    settings = declare(given(ca=ca, requiredClaims={"b": "2", "a": "1"})).spec.kubernetes.oidc
    config = oidc.with_oidc(before := in_documents(OTHER), settings)
    ours = {
        "issuer": {"url": URL, "audiences": ["k8s"], "certificateAuthority": ca},
        "claimMappings": {
            "username": {"claim": "sub", "prefix": "oidc:"},
            "groups": {"claim": "groups", "prefix": "oidc:"},
        },
        "claimValidationRules": [{"claim": "a", "requiredValue": "1"}, {"claim": "b", "requiredValue": "2"}],
    }
    assert config == in_documents(OTHER, ours) == oidc.with_oidc(config, settings)
    assert [*oidc.conflicts(config, settings), *oidc.unsupported(config, settings)] == []
    assert oidc.is_changed(diff.changes(before, config))
    assert [each.audience for each in oidc.issuers(config)] == ["b", "k8s"]


def test_a_document_with_other_settings_for_the_same_issuer_is_refused():
    settings = declare(given()).spec.kubernetes.oidc
    [flaw] = oidc.conflicts(oidc.with_oidc(in_documents({"issuer": {"url": URL}}), settings), settings)
    assert "other settings for the issuer" in flaw.cause


@pytest.mark.parametrize("flag", ["oidc-issuer-url", "oidc-groups-prefix", "authentication-config"])
def test_a_patch_that_would_defeat_the_input_is_named(flag):
    [problem] = run_preflight(given(), with_flags(**{flag: "-"})).problems
    assert problem.path == ("controlPlane", "configPatches", 0)
    assert f"{flag} conflicts with kubernetes.oidc" in problem.cause


def test_a_patch_may_agree_with_the_input_and_narrow_the_algorithms():
    config = configs(given(), with_flags(**{"oidc-client-id": "k8s", "oidc-signing-algs": "ES256"}))[CONTROL_PLANE]
    assert oidc.issuers(config) == [oidc.Issuer(URL, "k8s", "ES256")]


def test_flags_cannot_require_two_claims():
    [problem] = run_preflight(given(requiredClaims={"a": "1", "b": "2"})).problems
    assert problem.path == ("kubernetes", "oidc", "requiredClaims")


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"issuerUrl": "http://login.example.com"}, "issuerUrl", "https://"),
        ({"issuerUrl": "login.example.com"}, "issuerUrl", "not an http or https URL"),
        ({"issuerUrl": "https://a.example/?tenant=1"}, "issuerUrl", "not an http or https URL"),
        ({"issuerUrl": "https://a.example/.well-known/openid-configuration"}, "issuerUrl", "discovery document"),
        ({"clientId": None}, "clientId", "required"),
        ({"groupsPrefix": "system:"}, "groupsPrefix", "an admin's rights"),
        ({"groupsPrefix": "sys"}, "groupsPrefix", "End it with a colon"),
        ({"usernamePrefix": "-"}, "usernamePrefix", "End it with a colon"),
        ({"usernamePrefix": "system:node:"}, "usernamePrefix", "not a prefix"),
        ({"ca": "/etc/ssl/ca.pem"}, "ca", "not its path"),
        ({"scopes": ["email groups"]}, "scopes[0]", "each as an item"),
        ({"bindings": [{"group": "a", "namespaces": "*"}]}, "bindings[0].role", "required"),
        ({"bindings": [{"group": "a", "role": "../b", "namespaces": "*"}]}, "bindings[0].role", "ClusterRole"),
        ({"bindings": [{"group": "a", "role": "edit", "namespaces": "a*"}]}, "bindings[0].namespaces[0]", "* alone"),
        ({"bindings": [{"group": "a", "role": "edit", "namespaces": []}]}, "bindings[0].namespaces", "required"),
        ({"bindings": [{"group": "a", "role": "edit", "namespaces": [" "]}]}, "bindings[0].namespaces", "required"),
    ],
)
def test_bad_input_names_its_field(change, field, words):
    [problem] = problems(given(**change))
    assert problem.startswith(f"kubernetes.oidc.{field}:")
    assert words in problem


def test_a_preview_need_not_know_the_provider_or_its_groups():
    unknown = [("kubernetes", "oidc", *rest) for rest in (["issuerUrl"], ["clientId"], ["bindings", 0, "group"])]
    change = given(issuerUrl=None, clientId=None, bindings=[{"group": None, "role": "view", "namespaces": "*"}])
    assert run_preflight(change, unknown=unknown).problems == []
