"""A client for Rancher's v3 API."""

import contextlib
import json
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
import yaml

from talostack.addons.rancher.rules import LOCAL, Binding, Grant, Principal, provider_of
from talostack.addons.rancher.stored import HOLDER_LABEL, LABELLED, OURS, OWNER_LABEL, Entry
from talostack.clients import http
from talostack.errors import TalostackError
from talostack.machineconfig.redact import scrub

_GLOBAL_ROLE = "authz.management.cattle.io/grb-owner"
_CREATOR = "authz.management.cattle.io/creator-owner-binding"
_BINDINGS = "/v3/clusterroletemplatebindings"
_TOKENS = "/v3/clusterregistrationtokens"
_HINTS = {
    401: "Check that the token is whole, and has not expired.",
    403: "Check that the token has no scope, and that its user may create clusters.",
}


class RancherError(http.ApiError):
    """A refusal by Rancher's API."""


@dataclass(frozen=True)
class RancherCluster:
    id: str
    name: str
    state: str
    owner: str | None
    """The id of the TalosCluster that it was imported for."""
    holder: str | None
    """The resource that may delete it."""
    labelled: bool
    """Whether each binding that Talostack created has its label."""


class Rancher:
    def __init__(self, entry: Entry) -> None:
        tls = ssl.create_default_context()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if entry.ca:
            tls.load_verify_locations(cadata=entry.ca)
        self._url, self._token, self._pool = entry.url, entry.token, http.pool_for(entry.url, tls)

    def _send(self, method: str, path: str, body: Any = None, *, hide: str = "") -> bytes:
        """Sends a request. A POST is retried only if it never connected, so that nothing is created twice."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data, secrets = None if body is None else json.dumps(body), [self._token, *filter(None, [hide])]
        try:
            response = self._pool.request(
                method, self._url + path, body=data, headers=headers, retries=http.PATIENT, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            reason = str(getattr(error, "reason", None) or error)
            hint = " Give its CA as caCertificate." if "CERTIFICATE_VERIFY_FAILED" in reason else ""
            raise http.HttpError(scrub(f"Rancher at {self._url} does not answer: {reason}.{hint}", secrets)) from None
        if response.status >= 300:
            answer = _object(response.data) or {}
            reason = " ".join(str(answer[key]) for key in ("code", "fieldName", "message") if answer.get(key))
            request = f"{method} {path.partition('?')[0]}"
            message = f"Rancher answers {response.status} to {request}: {reason or 'no reason'}."
            raise RancherError(response.status, scrub(f"{message} {_HINTS.get(response.status, '')}".strip(), secrets))
        return response.data

    def _call(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        if (answer := _object(self._send(method, path, body))) is None:
            raise TalostackError(f"What answers at {self._url} is not Rancher's API. Give its URL without a path.")
        return answer

    def _delete(self, path: str) -> None:
        with http.ignoring(404):
            self._send("DELETE", path)

    def _list(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        """Yields the items of every page. It follows only a link's query, so that the token goes to no other host."""
        more: str | None = urlencode(query)
        while more is not None:
            page = self._call("GET", f"{path}?{more}")
            yield from page.get("data") or ()
            link = (page.get("pagination") or {}).get("next")
            more = urlsplit(link).query if link else None

    def own_user_id(self) -> str:
        return str(next(self._list("/v3/users", me="true"), {}).get("id"))

    def own_provider(self) -> str:
        """Returns the login provider of the token's user. Rancher lists that user first, and then the user's groups."""
        return provider_of(next(self._list("/v3/principals"), {}).get("id") or LOCAL)

    def token_expiry(self) -> datetime | None:
        """Returns when the token expires, or None if it never does or Rancher does not show it."""
        with contextlib.suppress(RancherError, KeyError, TypeError, ValueError):
            found = self._call("GET", f"/v3/tokens/{quote(self._token.partition(':')[0], safe='')}")
            return datetime.fromisoformat(found["expiresAt"]).astimezone(UTC)
        return None

    def clusters(self) -> list[RancherCluster]:
        return [_cluster(item) for item in self._list("/v3/clusters")]

    def import_cluster(self, name: str, owner: str, holder: str) -> RancherCluster:
        body = {"type": "cluster", "name": name, "labels": {OWNER_LABEL: owner, HOLDER_LABEL: holder} | LABELLED}
        return _cluster(self._call("POST", "/v3/clusters", body))

    def update_cluster(self, cluster: str, name: str, holder: str) -> None:
        self._update(f"/v3/clusters/{quote(cluster)}", {HOLDER_LABEL: holder}, name=name)

    def _update(self, path: str, labels: dict[str, str], **fields: str) -> None:
        item = self._call("GET", path)
        self._call("PUT", path, item | fields | {"labels": (item.get("labels") or {}) | labels})

    def label_bindings(self, cluster: str, bindings: Iterable[Binding]) -> None:
        for binding in bindings:
            self._update(f"{_BINDINGS}/{quote(binding.id, safe=':')}", OURS)
        self._update(f"/v3/clusters/{quote(cluster)}", LABELLED)

    def delete_cluster(self, cluster: str) -> None:
        self._delete(f"/v3/clusters/{quote(cluster)}")

    def agent_manifests(self, cluster: str) -> list[dict[str, Any]] | None:
        """Returns the agent's manifests, or None until Rancher has created the cluster's registration token."""
        tokens = sorted(self._list(_TOKENS, clusterId=cluster), key=lambda each: each.get("name") != "default-token")
        if not (link := next((each["manifestUrl"] for each in tokens if each.get("manifestUrl")), None)):
            return None
        file = link.rpartition("/")[2]
        try:
            found = list(filter(None, yaml.safe_load_all(self._send("GET", f"/v3/import/{file}", hide=file))))
        except yaml.YAMLError:
            found = []
        if not found or not all(isinstance(each, dict) and "kind" in each for each in found):
            raise TalostackError("Rancher's import manifest holds no Kubernetes objects. See Rancher's log.")
        return found

    def search(self, name: str, *, group: bool) -> list[Principal]:
        body = {"name": name, "principalType": "group" if group else "user"}
        return [_principal(item) for item in self._call("POST", "/v3/principals?action=search", body).get("data") or ()]

    def principal(self, principal_id: str) -> Principal | None:
        with http.ignoring(404):
            return _principal(self._call("GET", f"/v3/principals/{quote(principal_id, safe='')}"))
        return None

    def bindings(self, cluster: str) -> list[Binding]:
        return [_binding(item) for item in self._list(_BINDINGS, clusterId=cluster) if not item.get("removed")]

    def bind(self, cluster: str, grant: Grant) -> None:
        subject = {"groupPrincipalId" if grant.principal.is_group else "userPrincipalId": grant.principal.id}
        body = {"type": "clusterRoleTemplateBinding", "clusterId": cluster, "roleTemplateId": grant.role}
        self._call("POST", _BINDINGS, body | subject | {"labels": OURS})

    def unbind(self, binding: Binding) -> None:
        self._delete(f"{_BINDINGS}/{quote(binding.id, safe=':')}")


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        found = json.loads(data)
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def _cluster(item: dict[str, Any]) -> RancherCluster:
    labels = item.get("labels") or {}
    owner, holder, labelled = labels.get(OWNER_LABEL), labels.get(HOLDER_LABEL), LABELLED.items() <= labels.items()
    return RancherCluster(item["id"], item["name"], item.get("state", ""), owner, holder, labelled)


def _principal(item: dict[str, Any]) -> Principal:
    is_group = item.get("principalType") == "group"
    login = item.get("name") if is_group else item.get("loginName")
    shown = login or item.get("loginName") or item.get("name") or item["id"]
    return Principal(item["id"], shown, is_group, has_login=bool(login))


def _binding(item: dict[str, Any]) -> Binding:
    user, name, labels = item.get("userId") or "", item.get("name") or "", item.get("labels") or {}
    # The agent's system account is an owner, under the first of these names.
    is_system = name == f"{user}-admin" or name.endswith("-fleet-default-owner")
    own = is_system or _CREATOR in (item.get("annotations") or {}) or _GLOBAL_ROLE in labels
    principal = item.get("groupPrincipalId") or item.get("userPrincipalId") or ""
    labelled = OURS.items() <= labels.items()
    return Binding(item["id"], item["roleTemplateId"], principal, user, own, labelled, item.get("creatorId") or "")
