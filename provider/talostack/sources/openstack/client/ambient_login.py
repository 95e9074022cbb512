"""Signs in to Keystone from the environment alone, where there is no provider to ask."""

from dataclasses import dataclass
from typing import Any

from talostack.clients import http
from talostack.sources.openstack.client.api import keystone_v3
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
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
    user: str
    """The user's id."""


def sign_in(settings: CloudSettings, project_id: str, region: str) -> Cloud:
    """Returns a client for the project. Raises OtherProject if the credential is for another."""
    if (found := token(settings)).project.id != project_id:
        raise OtherProject(found.project)
    return Cloud(found.id, project_id, settings.catalog(found.services, region), settings.tls())


def token(settings: CloudSettings) -> Token:
    """Signs in with the OS_* variables, or with an entry of clouds.yaml."""
    from keystoneauth1.exceptions import InvalidResponse

    from talostack.sources.openstack.client import keystone

    def setting(name: str) -> str | None:
        names = (name, _SYNONYMS.get(name, name))
        found = (dig(settings.entry, "auth", each) or settings.environment.get(f"OS_{each.upper()}") for each in names)
        return next(map(str, filter(None, found)), None)

    if not (base := setting("auth_url")):
        missing = f"no clouds.yaml has an entry '{settings.cloud}' with an auth_url"
        raise http.HttpError(missing if settings.cloud else "neither OS_CLOUD nor an openrc names a cloud")
    try:
        found = keystone.authenticate(keystone_v3(base), setting, settings.tls())
        project = CloudProject(found.project_id or "", name=found.project_name or "")
        services = list(map(_service, found.service_catalog.catalog or ()))
        return Token(str(found.auth_token), project, services, found.user_id or "")
    except (InvalidResponse, LookupError, TypeError, ValueError, AttributeError):
        raise http.HttpError("Keystone's answer is not as its API describes") from None


def _service(data: Any) -> dict[str, Any]:
    endpoints = [{key: each[key] for key in ("interface", "region", "url")} for each in data["endpoints"]]
    return {"type": data["type"], "endpoints": endpoints}
