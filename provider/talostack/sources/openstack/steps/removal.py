"""Removing cloud resources that the state does not have."""

import functools
from collections.abc import Iterable

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.sources.openstack.client.inventory import Inventory
from talostack.sources.openstack.rules import tags
from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources
from talostack.sources.openstack.steps import soft_deleted

_PATIENCE = 600
# Octavia and Cinder refuse while they are still making something.
_BUSY = (409, 400)


def remove(api: Inventory, things: Iterable[CloudResource], say: waiting.Say) -> None:
    """In turn, each until it is gone."""

    def attempt(thing: CloudResource) -> None:
        try:
            if not api.discard(thing):
                raise waiting.NotYet("the cloud still lists it")
        except HttpError as error:
            if error.status not in _BUSY:
                raise TalostackError(f"{thing} cannot be removed: {error}") from None
            raise waiting.NotYet(str(error), "It is busy, or something still uses it.") from None

    for thing in things:
        say(f"removing the {thing}")
        waiting.until(say, f"the removal of the {thing}", _PATIENCE, functools.partial(attempt, thing))


def remove_before_destroy(
    api: Inventory, own: OwnedResources, things: Iterable[CloudResource], say: waiting.Say
) -> None:
    """A later update may have put a security group on ports that the state has, and that are yet to be deleted."""
    try:
        soft_deleted.purge(api, api.soft_deleted_servers([tags.id_tag(own.cluster_id)]), say)
    except TalostackError as error:
        say(f"warning: {error}")  # An older Neutron deletes their ports all the same.
    for thing in things:
        for port in own.of(Kind.PORT) if thing.kind is Kind.GROUP else ():
            if thing.id in port.data["security_groups"]:
                api.change_groups(port.id, remove=[thing.id])
        remove(api, [thing], say)
