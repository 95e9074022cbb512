"""Signing in to Keystone from the environment alone, for a step that has no provider to ask and may store nothing."""

import os
from typing import Any

from talostack.clients import http
from talostack.clients.cloud_settings import CloudSettings
from talostack.clients.inventory import Inventory
from talostack.policy.project import Project
from talostack.spec.documents import dig

_SYNONYMS = {"project_id": "tenant_id", "project_name": "tenant_name", "token": "auth_token"}


class OtherProject(http.HttpError):
    def __init__(self, project: Project) -> None:
        super().__init__("the environment's credential is for another project")
        self.project = project


def sign_in(cloud: str | None, project_id: str, region: str) -> Inventory:
    """With the OS_* variables, or an entry of clouds.yaml. Raises unless that leads to this project."""
    settings = CloudSettings({"cloud": cloud})

    def setting(name: str) -> str | None:
        names = (name, _SYNONYMS.get(name, name))
        found = (dig(settings.entry, "auth", each) or os.environ.get(f"OS_{each.upper()}") for each in names)
        return next(map(str, filter(None, found)), None)

    if not (base := setting("auth_url")):
        raise http.HttpError("neither OS_CLOUD nor an openrc names a cloud")
    url, tls = base.rstrip("/").removesuffix("/v3") + "/v3/auth/tokens", settings.tls()
    with http.failing_as(f"POST {url}"):
        response = http.pool_for(url, tls).request(
            "POST", url, json={"auth": _request(setting)}, retries=http.PATIENT, redirect=False
        )
    if response.status != 201:
        raise http.HttpError(f"Keystone answers the environment's credential with {response.status}")
    token = response.json()["token"]
    if dig(token, "project", "id") != project_id:
        raise OtherProject(Project(dig(token, "project", "id") or "", name=dig(token, "project", "name") or ""))
    catalog = settings.catalog(token.get("catalog") or (), region)
    return Inventory(response.headers["X-Subject-Token"], project_id, catalog, tls)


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
