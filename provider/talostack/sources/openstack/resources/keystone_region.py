"""The region under which a catalog lists Keystone. The provider looks for it only in its own."""

import os

from talostack.clients.http import HttpError
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.spec.problems import Invalid, suggest

VARIABLE = "TALOSTACK_KEYSTONE_REGION"


def declared() -> str | None:
    return os.environ.get(VARIABLE) or None


def find(settings: CloudSettings) -> str:
    """For when the provider has found no Keystone. It shows the catalog only after that, so we sign in ourselves."""
    cause = f"the catalog lists no Keystone in the region '{declared() or settings.region}'"
    unlisted = Invalid(cause, f"Check the region. If the catalog has Keystone under another, set {VARIABLE} to that")
    if declared() or settings.has_own_login:
        raise unlisted
    try:
        services = ambient_login.token(settings).services
    except HttpError:
        raise unlisted from None
    regions = {endpoint["region"] for each in services for endpoint in each["endpoints"] if endpoint["region"]}
    if regions and settings.region and settings.region not in regions:
        raise Invalid(f"the cloud has no region '{settings.region}'", suggest(settings.region, regions))
    for region in sorted(regions):
        if "identity" in settings.catalog((each for each in services if each["type"] == "identity"), region):
            return str(region)
    raise unlisted
