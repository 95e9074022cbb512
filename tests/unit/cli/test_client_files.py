"""Which file `kubeconfig` and `talosconfig` print for their options."""

import contextlib
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from talostack.certificates import commands
from talostack.cli import options
from talostack.cli.main import app
from talostack.machineconfig import credentials
from talostack.spec.bundle import KeyPair
from unit.declarations import SMALLEST, merged


@pytest.mark.parametrize("kind", ["kubeconfig", "talosconfig"])
@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ([], "stored"),
        (["-"], "stored"),
        (["--read-only"], "reader 8:00:00 True"),
        (["--ttl", "1h"], "admin 1:00:00 False"),
        (["--user", "kim"], "kim 8:00:00 False"),
    ],
)
def test_any_of_three_options_issues_a_new_certificate(monkeypatch, kind, arguments, printed):
    project, admitted = SimpleNamespace(deployed=lambda: SimpleNamespace(outputs={kind: "stored"})), []
    monkeypatch.setattr(options, "opened", lambda *_: contextlib.nullcontext(project))
    monkeypatch.setattr(commands, kind, lambda _, user, lifetime, read_only: f"{user} {lifetime} {read_only}")
    monkeypatch.setattr(commands, "admit_readers", admitted.append)
    assert CliRunner().invoke(app, [kind, *arguments], catch_exceptions=False).stdout == printed
    assert bool(admitted) == (kind == "kubeconfig" and "--read-only" in arguments)


def oidc_file(monkeypatch, declaration, *arguments):
    admin = credentials.kubeconfig("prod", "the-ca", KeyPair("the-crt", "the-key"), "https://api.example:6443")
    deployed = SimpleNamespace(name="prod", outputs={"kubeconfig": admin}, declaration=declaration)
    project = SimpleNamespace(deployed=lambda: deployed)
    monkeypatch.setattr(options, "opened", lambda *_: contextlib.nullcontext(project))
    return CliRunner().invoke(app, ["kubeconfig", "--oidc", *arguments], catch_exceptions=False)


def test_the_oidc_file_has_the_cluster_and_no_secret(monkeypatch):
    oidc = {"issuerUrl": "https://a.example/", "clientId": "-k8s", "scopes": ["openid", "groups"]}
    text = oidc_file(monkeypatch, merged(SMALLEST, {"kubernetes": {"oidc": oidc}})).stdout
    [cluster], [user] = (yaml.safe_load(text)[key] for key in ("clusters", "users"))
    assert cluster["cluster"] == {"server": "https://api.example:6443", "certificate-authority-data": "the-ca"}
    assert user["user"]["exec"]["args"][2:] == [
        "--oidc-issuer-url=https://a.example/",
        "--oidc-client-id=-k8s",
        "--oidc-extra-scope=groups",
    ]
    assert "the-key" not in text


@pytest.mark.parametrize(("arguments", "words"), [([], "had no kubernetes.oidc"), (["--ttl", "1h"], "Leave out")])
def test_the_oidc_file_needs_the_input_and_takes_no_certificate(monkeypatch, arguments, words):
    result = oidc_file(monkeypatch, SMALLEST, *arguments)
    assert (bool(result.exit_code), result.stdout) == (True, "")
    assert words in result.stderr
