"""Asking the cloud before the OpenStack provider does, whose retries would hide a failure for up to twenty minutes."""

import functools
from collections.abc import Callable
from typing import TypeVar

import urllib3

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.project.deployed import Deployed
from talostack.project.folder import Project, pin_of
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.inventory import Inventory
from talostack.sources.openstack.commands import credential
from talostack.sources.openstack.rules import provider_errors, throttling

T = TypeVar("T")
_NOTHING = "00000000-0000-0000-0000-000000000000"
# By the module of the provider's resources: the service, and a question that costs it little.
_QUESTIONS: dict[str, tuple[str, Callable[[Inventory], object]]] = {
    "compute": ("Nova", lambda api: api.has_server(_NOTHING)),
    "images": ("Glance", lambda api: api.image(_NOTHING)),
    "networking": ("Neutron", lambda api: api.secures_ports(_NOTHING)),
    "blockstorage": ("Cinder", lambda api: api.volume_status(_NOTHING)),
    "loadbalancer": ("Octavia", lambda api: api.balancer_providers()),
}
# Seconds, which outlast a limit for each minute.
_PATIENCE = 70


def require_cloud(place: Project, deployed: Deployed | None) -> None:
    """Any other answer, such as a refused login, ends the provider's tries at once, and is left to it."""
    if not (place.files and deployed and (pin := pin_of(deployed))):
        return
    # The provider reads each server's image too.
    types = [each.type for each in deployed.children] + ["openstack:images/"]
    with credential.only(place.cloud_variables()):
        api = _ask(
            place, provider_errors.KEYSTONE, lambda: ambient_login.sign_in(None, pin.project.id, pin.project.region)
        )
        for module, (service, question) in _QUESTIONS.items():
            if api and any(each.startswith(f"openstack:{module}/") for each in types):
                _ask(place, service, functools.partial(question, api))


def _ask(place: Project, service: str, question: Callable[[], T]) -> T | None:
    def attempt() -> T | None:
        try:
            return question()
        except HttpError as error:
            if error.status == 429 or str(error).endswith(" 429"):
                raise waiting.NotYet("it answers 429", throttling.as_error(service)) from None
            if _is_unanswered(error):
                raise TalostackError(
                    f"OpenStack could not be asked: {service} does not answer ({error}). Check OS_CACERT and the way "
                    "to the cloud."
                ) from None
        return None

    return waiting.until(place.engine.say, service, _PATIENCE, attempt)


def _is_unanswered(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, urllib3.exceptions.HTTPError) or _is_unanswered(error.__context__))
