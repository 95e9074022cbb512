"""Checks that the cloud is reachable. The provider's retries would hide a failure for up to twenty minutes."""

import functools
from collections.abc import Callable
from typing import TypeVar

import urllib3

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.provider_errors import KEYSTONE, Throttled
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.commands.cloud import saved_project_of
from talostack.sources.openstack.rules.ownership import Kind

T = TypeVar("T")
_NOTHING = "00000000-0000-0000-0000-000000000000"
# For each module of the provider's resources, the service and a cheap call to it.
_PROBES: dict[str, tuple[str, Callable[[Cloud], object]]] = {
    "compute": ("Nova", lambda api: api.find_server(_NOTHING)),
    "images": ("Glance", lambda api: api.get(Kind.IMAGE, _NOTHING)),
    "networking": ("Neutron", lambda api: api.secures_ports(_NOTHING)),
    "blockstorage": ("Cinder", lambda api: api.volume_status(_NOTHING)),
    "loadbalancer": ("Octavia", lambda api: api.balancer_providers()),
}
# Seconds. This outlasts a rate limit that counts by the minute.
_TIMEOUT = 70


def require_cloud(project: Project, deployed: Deployed | None) -> None:
    """Raises if a service is unreachable or throttled. The provider reports any other failure at once by itself."""
    if not (project.files and deployed and (saved_project := saved_project_of(deployed))):
        return
    # The provider reads each server's image too.
    types = [each.type for each in deployed.children] + ["openstack:images/"]
    settings = cloud.client_settings(project, cloud.variables(project))
    api = _ask(
        project,
        KEYSTONE,
        lambda: ambient_login.sign_in(settings, saved_project.project.id, saved_project.project.region),
    )
    for module, (service, question) in _PROBES.items():
        if api and any(each.startswith(f"openstack:{module}/") for each in types):
            _ask(project, service, functools.partial(question, api))


def _ask(project: Project, service: str, question: Callable[[], T]) -> T | None:
    def attempt() -> T | None:
        try:
            return question()
        except HttpError as error:
            if error.status == 429:
                raise waiting.NotYet("it answers 429", str(Throttled(service))) from None
            if _is_unanswered(error):
                raise TalostackError(
                    f"OpenStack could not be asked: {service} does not answer ({error}). Check OS_CACERT and the way "
                    "to the cloud."
                ) from None
        return None

    return waiting.until(project.log, service, _TIMEOUT, attempt)


def _is_unanswered(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, urllib3.exceptions.HTTPError) or _is_unanswered(error.__context__))
