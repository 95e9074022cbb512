"""What an error of the OpenStack provider says of the request that failed."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

KEYSTONE = "Keystone"
# The first that fits counts.
_PATHS = {
    KEYSTONE: r"/auth/|/users/",
    "Octavia": r"/lbaas/",
    "Neutron": r"/v2\.0/",
    "Nova": r"/(servers|flavors|os-server-groups|os-keypairs)\b",
    "Glance": r"/images\b",
    "Cinder": r"/volumes\b",
}
_NOT_FOUND = re.compile(r"when accessing \[GET (\S+)\], but got 404 instead")


def service_at(url: str) -> str:
    """The URL itself if its path does not tell."""
    return next((service for service, path in _PATHS.items() if re.search(path, url)), url)


def failed_listing(error: str, asked_for: Iterable[object]) -> str | None:
    """The service that answered a listing with 404. Only a path that ends in a name or an id may rightly get that."""
    if not (found := _NOT_FOUND.search(error)):
        return None
    path = unquote(urlsplit(found[1]).path)
    return None if any(path.endswith(f"/{each}") for each in asked_for) else service_at(found[1])
