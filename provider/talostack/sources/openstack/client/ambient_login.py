"""Signing in to Keystone from the environment alone, where there is no provider to ask."""

from dataclasses import dataclass
from typing import Any

from talostack.clients import http
from talostack.sources.openstack.client.api import keystone_v3
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.client.inventory import Inventory
from talostack.sources.openstack.rules.project import CloudProject
from talostack.spec.documents import dig

_SYNONYMS = {"project_id": "tenant_id", "project_name": "tenant_name", "token": "auth_token"}


class OtherProject(http.HttpError):
    def __init__(self, project: CloudProject) -> None:
        super().__init__("the environment's credential is for another project")
        self.project = project


@dataclass(frozen=True, repr=False)
class Token:
    id: str
    project: CloudProject
    services: list[Any]


def sign_in(settings: CloudSettings, project_id: str, region: str) -> Inventory:
    """Raises unless that leads to this project."""
    if (found := token(settings)).project.id != project_id:
        raise OtherProject(found.project)
    return Inventory(found.id, project_id, settings.catalog(found.services, region), settings.tls())


def token(settings: CloudSettings) -> Token:
    """With the OS_* variables, or an entry of clouds.yaml."""

    def setting(name: str) -> str | None:
        names = (name, _SYNONYMS.get(name, name))
        found = (dig(settings.entry, "auth", each) or settings.environment.get(f"OS_{each.upper()}") for each in names)
        return next(map(str, filter(None, found)), None)

    if not (base := setting("auth_url")):
        missing = f"no clouds.yaml has an entry '{settings.cloud}' with an auth_url"
        raise http.HttpError(missing if settings.cloud else "neither OS_CLOUD nor an openrc names a cloud")
    url, tls = f"{keystone_v3(base)}/auth/tokens", settings.tls()
    with http.failing_as(f"POST {url}"):
        response = http.pool_for(url, tls).request(
            "POST", url, json={"auth": _request(setting)}, retries=http.PATIENT, redirect=False
        )
    if response.status != 201:
        raise http.HttpError(f"Keystone answers the environment's credential with {response.status}", response.status)
    try:
        body = response.json()["token"]
        project = CloudProject(dig(body, "project", "id") or "", name=dig(body, "project", "name") or "")
        return Token(response.headers["X-Subject-Token"], project, list(map(_service, body.get("catalog") or ())))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise http.HttpError("Keystone's answer is not as its API describes") from None


def _service(data: Any) -> dict[str, Any]:
    endpoints = [{key: each[key] for key in ("interface", "region", "url")} for each in data["endpoints"]]
    return {"type": data["type"], "endpoints": endpoints}


def _request(setting: Any) -> dict[str, Any]:
    def named(what: str, name_key: str) -> dict[str, Any]:
        if identifier := setting(f"{what}_id"):
            return {"id": identifier}
        domains = ((key, setting(f"{scope}domain_{key}")) for scope in (f"{what}_", "") for key in ("id", "name"))
        domain = next(({key: value} for key, value in domains if value), {"id": "default"})
        return {"name": setting(name_key), "domain": domain}

    def identity(method: str, **proof: Any) -> dict[str, Any]:
        return {"identity": {"methods": [method], method: proof}}

    if secret := setting("application_credential_secret"):
        if identifier := setting("application_credential_id"):
            return identity("application_credential", id=identifier, secret=secret)
        name = setting("application_credential_name")
        return identity("application_credential", name=name, user=named("user", "username"), secret=secret)
    scope = {"scope": {"project": named("project", "project_name")}}
    if password := setting("password"):
        return identity("password", user=named("user", "username") | {"password": password}) | scope
    if token := setting("token"):
        return identity("token", id=token) | scope
    raise http.HttpError("the environment has no password, token or application credential")
