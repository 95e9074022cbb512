"""Clouds that limit the rate of requests, and what the OpenStack provider needs there."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from talostack.sources.openstack.rules.provider_errors import KEYSTONE, service_at

# The provider pauses only if a refusal has Retry-After. Otherwise it asks again at once, so it takes this many
# to outlast a limit for each second.
RETRIES = 1000
MOST_AT_ONCE = 16
_SETTING = "maxRetries"
CONFIG = {f"openstack:{_SETTING}": {"value": RETRIES}}
_REFUSAL = re.compile(r"when accessing \[\w+ (\S+)\], but got 429 instead")


def service_in(error: str) -> str | None:
    """The one that refused the provider with a 429, or else its URL."""
    if not (found := _REFUSAL.search(error)):
        return None
    return service_at(found[1])


def pause(service: str) -> int:
    """In seconds. Logins are counted by the minute."""
    return 61 if service == KEYSTONE else 5


def as_error(service: str) -> str:
    return (
        f"{service} limits the rate of requests, and goes on refusing them (429). Run the command again when nothing "
        "else uses the project, or with PULUMI_PARALLEL=2."
    )


def with_retries(exported: Mapping[str, Any]) -> dict[str, Any]:
    """A destroy runs no program, so its provider has only the settings that the state has."""
    state = copy.deepcopy(dict(exported))
    for each in state["deployment"].get("resources") or ():
        if each["type"] == "pulumi:providers:openstack":
            each.setdefault("inputs", {}).setdefault(_SETTING, str(RETRIES))
    return state
