"""The listing for a sweep or a destroy, which many clouds' members have to do without Octavia."""

import functools

from talostack.clients.http import HttpError
from talostack.nodes.waiting import Say
from talostack.sources.openstack.client.inventory import Inventory
from talostack.sources.openstack.rules.foreign import is_balancers
from talostack.sources.openstack.rules.ownership import BALANCER_KINDS, Data, Kind, Listing

ROLE_HINT = "Octavia often wants a role of its own, such as load-balancer_member."


def forgiving_octavia(api: Inventory, say: Say) -> Listing:
    """If Octavia's policy refuses, Neutron tells whether that hides anything, as each load balancer has a port."""
    listing = api.listing()

    @functools.cache
    def is_refused() -> bool:
        try:
            listing(Kind.BALANCER)
        except HttpError as error:
            if error.status != 403:
                raise
            if any(map(is_balancers, listing(Kind.PORT))):
                say(f"warning: the project has load balancers that cannot be listed, so all stay: {error}. {ROLE_HINT}")
            return True
        return False

    def forgiving(kind: Kind) -> list[Data]:
        return [] if kind in BALANCER_KINDS and is_refused() else listing(kind)

    return forgiving
