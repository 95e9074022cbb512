"""Lists and removes cloud resources that the state does not have."""

import functools
from collections.abc import Callable, Collection, Iterable

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.waiting import Log
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.foreign import is_balancer_port
from talostack.sources.openstack.rules.ownership import BALANCER_KINDS, CloudResource, Kind, Listing, OwnedResources
from talostack.sources.openstack.rules.servers import NovaServer

_TIMEOUT = 600
# Octavia and Cinder answer with these statuses while they are still creating something.
_BUSY = (409, 400)
ROLE_HINT = "Octavia often wants a role of its own, such as load-balancer_member."


def remove(api: Cloud, resources: Iterable[CloudResource], log: Log) -> None:
    """Removes the resources one at a time, and waits until each is gone."""

    def attempt(resource: CloudResource) -> None:
        try:
            if not api.discard(resource):
                raise waiting.NotYet("the cloud still lists it")
        except HttpError as error:
            if error.status not in _BUSY:
                raise TalostackError(f"{resource} cannot be removed: {error}") from None
            raise waiting.NotYet(str(error), "It is busy, or something still uses it.") from None

    for resource in resources:
        log(f"removing the {resource}")
        waiting.until(log, f"the removal of the {resource}", _TIMEOUT, functools.partial(attempt, resource))


def remove_before_destroy(api: Cloud, own: OwnedResources, resources: Iterable[CloudResource], log: Log) -> None:
    """Removes the cluster's soft-deleted servers, and then the resources.

    It first takes a security group off the cluster's ports: a later update may have put it on ports that the state has,
    and that are yet to be deleted.
    """
    try:
        purge(api, api.soft_deleted_servers([stored.id_tag(own.cluster_id)]), log)
    except TalostackError as error:
        log(f"warning: {error}")  # An older Neutron deletes their ports all the same.
    for resource in resources:
        for port in own.of(Kind.PORT) if resource.kind is Kind.GROUP else ():
            if resource.id in port.data["security_groups"]:
                api.change_groups(port.id, remove=[resource.id])
        remove(api, [resource], log)


def remove_servers(api: Cloud, cluster_id: str, names: Collection[str]) -> None:
    """Deletes the cluster's servers of these names for good."""
    purge(api, [each for each in api.servers([stored.id_tag(cluster_id)]) if each.name in names], lambda _: None)


def wait_while(api: Cloud, server: str, busy: Callable[[NovaServer], bool], what: str, log: Log) -> NovaServer | None:
    """Waits until the server is gone or no longer `busy`. Returns it unless it is gone."""

    def attempt() -> NovaServer | None:
        if (now := api.find_server(server)) and busy(now):
            raise waiting.NotYet(f"it is in {now.status}")
        return now

    return waiting.until(log, what, _TIMEOUT, attempt)


def purge(api: Cloud, servers: Iterable[NovaServer], log: Log) -> None:
    """Deletes soft-deleted servers for good, and waits until they are gone.

    Some clouds keep a deleted server for a while, with its ports, its volumes and its user data.
    """
    for server in (servers := list(servers)):
        try:
            api.act(server.id, "forceDelete")
        except HttpError as error:
            if error.status != 404:
                raise TalostackError(
                    f"The cloud keeps the deleted server {server.name} ({server.id}) with its ports and volumes, and "
                    f"it cannot be removed for good: {error}. Wait until the cloud reclaims it, or ask its operator."
                ) from None
    for server in servers:
        wait_while(api, server.id, lambda _: True, f"the end of the deleted server {server.name}", log)


def listing_with_optional_octavia(api: Cloud, log: Log) -> Listing:
    """Returns a listing that shows no load balancers if Octavia's policy refuses, as it does for many members.

    It warns if that hides any, which Neutron shows, because each load balancer has a port.
    """
    listing = api.listing()

    @functools.cache
    def is_refused() -> bool:
        try:
            listing(Kind.BALANCER)
        except HttpError as error:
            if error.status != 403:
                raise
            if any(map(is_balancer_port, listing(Kind.PORT))):
                log(f"warning: the project has load balancers that cannot be listed, so all stay: {error}. {ROLE_HINT}")
            return True
        return False

    return lambda kind: [] if kind in BALANCER_KINDS and is_refused() else listing(kind)
