"""A client for Keystone's application credentials, for which keystoneauth has no API."""

import ssl
from typing import Any
from urllib.parse import quote, urlencode

from talostack.addons.openstack.stored import Credential
from talostack.clients import http
from talostack.sources.openstack.client.api import keystone_v3
from talostack.spec.documents import dig


class Keystone:
    def __init__(self, url: str, token: str, tls: ssl.SSLContext) -> None:
        self._url, self._token, self._tls = keystone_v3(url), token, tls

    def _call(self, method: str, path: str, body: Any = None, *, signed: bool = True) -> Any:
        """Sends a request, and returns its JSON. A POST is retried only if it never connected."""
        url = self._url + path
        headers = {"X-Auth-Token": self._token, "X-Subject-Token": self._token} if signed else {}
        with http.failing_as(f"Keystone, {method} {url}"):
            response = http.pool_for(url, self._tls).request(
                method, url, json=body, headers=headers, retries=http.PATIENT, redirect=False
            )
        try:
            answer = response.json() if response.status != 204 else None
        except ValueError:
            # The error has no status, so that callers do not mistake a gateway's 404 for Keystone's.
            raise http.HttpError(f"Keystone, {method} {url}: {response.status}, and not its API's answer") from None
        if response.status >= 300:
            reason = str(dig(answer, "error", "message") or "no reason").rstrip(".")
            raise http.HttpError(f"Keystone, {method} {url}: {response.status}, {reason}", response.status)
        return answer

    def _field(self, answer: Any, *path: str) -> Any:
        if (found := dig(answer, *path)) is None:
            raise http.HttpError(f"Keystone at {self._url} answers without {'.'.join(path)}")
        return found

    def _own_token(self) -> Any:
        return self._call("GET", "/auth/tokens?nocatalog")

    def own_user(self) -> str:
        return str(self._field(self._own_token(), "token", "user", "id"))

    def is_restricted(self) -> bool:
        """Returns whether the login is a credential that may neither create nor delete another."""
        return bool(dig(self._own_token(), "token", "application_credential", "restricted"))

    def owner_of(self, credential: Credential) -> str | None:
        """Signs in with the credential, and returns its user's id.

        Returns None if Keystone has revoked it, which happens when its user is disabled or loses a role.
        """
        proof = {"id": credential.id, "secret": credential.secret}
        body = {"auth": {"identity": {"methods": ["application_credential"], "application_credential": proof}}}
        with http.ignoring(401, 404):
            token = self._call("POST", "/auth/tokens?nocatalog", body, signed=False)
            return str(self._field(token, "token", "user", "id"))
        return None

    def named(self, user: str, name: str) -> list[str]:
        listed = self._call("GET", f"{_of(user)}?{urlencode({'name': name})}")
        return [each["id"] for each in self._field(listed, "application_credentials") if each["name"] == name]

    def create(self, user: str, name: str) -> Credential:
        created = self._call("POST", _of(user), {"application_credential": {"name": name}})
        identifier, secret = (self._field(created, "application_credential", key) for key in ("id", "secret"))
        return Credential(identifier, secret, user)

    def delete(self, user: str, credential_id: str) -> None:
        self._call("DELETE", f"{_of(user)}/{quote(credential_id, safe='')}")


def _of(user: str) -> str:
    return f"/users/{quote(user, safe='')}/application_credentials"
