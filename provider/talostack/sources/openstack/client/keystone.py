"""Signs in to Keystone with keystoneauth. Import this module only where it is used, as keystoneauth is slow to load."""

import ssl
from collections.abc import Callable
from typing import Any

import requests
from keystoneauth1 import access, exceptions, session
from keystoneauth1.identity import v3

from talostack.clients import http

Setting = Callable[[str], str | None]


class _Transport(requests.adapters.HTTPAdapter):
    """Sends the login with the proxy rules, TLS settings and retries of our other calls to the cloud."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__()
        self._tls = tls

    def send(self, request: Any, *_: Any, **__: Any) -> requests.Response:
        options = {"body": request.body, "headers": request.headers, "retries": http.PATIENT, "redirect": False}
        with http.failing_as(f"POST {request.url}"):
            raw = http.pool_for(request.url, self._tls).request("POST", request.url, preload_content=False, **options)
            response = self.build_response(request, raw)
            response.content  # noqa: B018 (reading it here makes a broken connection an HttpError too)
        if raw.status != 201:
            raise http.HttpError(f"Keystone answers the environment's credential with {raw.status}", raw.status)
        return response


def authenticate(url: str, setting: Setting, tls: ssl.SSLContext) -> access.AccessInfoV3:
    """Returns a token. `setting` looks up a key of the section `auth` of clouds.yaml."""
    with requests.Session() as transport:
        transport.trust_env = False  # Otherwise requests would also send a login from ~/.netrc.
        transport.adapters.clear()
        transport.mount("", _Transport(tls))
        try:
            return _plugin(url, setting).get_auth_ref(session.Session(session=transport, user_agent="talostack"))
        except (exceptions.EndpointNotFound, exceptions.ConnectionError):
            # The transport raises only HttpError, so these mean that the request could not even be built.
            raise http.HttpError("the environment's auth_url is not a URL like https://keystone.example/v3") from None


def _plugin(url: str, setting: Setting) -> v3.Auth:
    def identified(what: str, name_key: str) -> dict[str, Any]:
        domains = ((key, setting(f"{scope}domain_{key}")) for scope in (f"{what}_", "") for key in ("id", "name"))
        key, domain = next((each for each in domains if each[1]), ("id", "default"))
        return {f"{what}_id": setting(f"{what}_id"), name_key: setting(name_key), f"{what}_domain_{key}": domain}

    user, project = identified("user", "username"), identified("project", "project_name")
    if secret := setting("application_credential_secret"):
        identifier, name = setting("application_credential_id"), setting("application_credential_name")
        return v3.ApplicationCredential(url, secret, identifier, name, **user)
    plugin: v3.Auth
    if password := setting("password"):
        plugin = v3.Password(url, password, **user, **project)
    elif token := setting("token"):
        plugin = v3.Token(url, token, **project)
    else:
        raise http.HttpError("the environment has no password, token or application credential")
    if not plugin.has_scope_parameters:
        raise http.HttpError("the environment names no project")
    return plugin
