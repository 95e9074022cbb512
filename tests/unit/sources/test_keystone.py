"""Signing in from the environment, against a loopback server."""

import json
import socket
import subprocess
import sys

import pytest

from support import small_cloud
from talostack.clients import http
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud_settings import CloudSettings

PASSWORD = {"OS_USERNAME": "me", "OS_PASSWORD": "hunter2"}
DEFAULT = {"id": "default"}


def sign_in(url, **variables):
    return ambient_login.token(CloudSettings(environment={"OS_AUTH_URL": url, **variables}))


@pytest.mark.parametrize(
    ("variables", "method", "proof", "project"),
    [
        (
            PASSWORD | {"OS_TENANT_NAME": "demo"},
            "password",
            {"user": {"name": "me", "domain": DEFAULT, "password": "hunter2"}},
            {"name": "demo", "domain": DEFAULT},
        ),
        (
            PASSWORD | {"OS_PROJECT_NAME": "demo", "OS_USER_DOMAIN_NAME": "people", "OS_DOMAIN_ID": "d"},
            "password",
            {"user": {"name": "me", "domain": {"name": "people"}, "password": "hunter2"}},
            {"name": "demo", "domain": {"id": "d"}},
        ),
        (
            PASSWORD | {"OS_USER_ID": "u", "OS_PROJECT_ID": "p1", "OS_PROJECT_NAME": "other"},
            "password",
            {"user": {"id": "u", "password": "hunter2"}},
            {"id": "p1"},
        ),
        ({"OS_AUTH_TOKEN": "t", "OS_PROJECT_ID": "p1"}, "token", {"id": "t"}, {"id": "p1"}),
        (
            PASSWORD
            | {"OS_APPLICATION_CREDENTIAL_NAME": "ci", "OS_APPLICATION_CREDENTIAL_SECRET": "s", "OS_PROJECT_ID": "p1"},
            "application_credential",
            {"name": "ci", "secret": "s", "user": {"name": "me", "domain": DEFAULT}},
            None,
        ),
    ],
)
def test_the_variables_choose_the_method_the_user_and_the_scope(web, variables, method, proof, project):
    small_cloud.serve(web)
    token = sign_in(web.url, **variables)
    assert (token.id, token.project.id, token.project.name) == (small_cloud.TOKEN, "p1", "demo")
    [(_, _, body)] = web.requests
    scope = {"scope": {"project": project}} if project else {}
    assert json.loads(body)["auth"] == {"identity": {"methods": [method], method: proof}, **scope}


@pytest.mark.parametrize("status", [302, 401, 403])
def test_a_refusal_has_its_status_and_no_redirect_is_followed(web, status):
    web.pages["/v3/auth/tokens"] = (status, {"Location": f"{web.url}/elsewhere"}, b"")
    with pytest.raises(http.HttpError) as raised:
        sign_in(web.url, **PASSWORD, OS_PROJECT_ID="p1")
    assert (raised.value.status, len(web.requests)) == (status, 1)


def test_it_follows_our_proxy_rules_and_sends_no_login_from_netrc(web, monkeypatch, tmp_path):
    small_cloud.serve(web)
    (tmp_path / "netrc").write_text("default login other password other-secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(http, "proxy_for", lambda *_: web.url)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        url = f"http://127.0.0.1:{taken.getsockname()[1]}"
    web.pages[f"{url}/v3/auth/tokens"] = web.pages["/v3/auth/tokens"]
    assert sign_in(url, **PASSWORD, OS_PROJECT_ID="p1").id == small_cloud.TOKEN
    assert "Authorization" not in web.requests[0][1]


def test_no_entry_point_loads_keystoneauth_at_its_start():
    script = "import sys, talostack.cli.main, talostack.plugin.provider, talostack.steps.__main__; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"keystoneauth1", "requests"} & set(loaded)


def test_a_password_without_a_project_is_not_sent(web):
    with pytest.raises(http.HttpError, match="names no project"):
        sign_in(web.url, **PASSWORD)
    assert web.requests == []


@pytest.mark.parametrize("url", ["127.0.0.1:{port}", "http://127.0.0.1:{port}x"])
def test_an_auth_url_that_is_no_url_is_an_http_error(web, url):
    """Callers turn an HttpError into a warning or a plain message, and know none of keystoneauth's errors."""
    with pytest.raises(http.HttpError, match="auth_url is not a URL"):
        sign_in(url.format(port=web.url.rpartition(":")[2]), **PASSWORD, OS_PROJECT_ID="p1")
    assert web.requests == []
