"""Recognises the errors of Pulumi's providers by their text. No other module of the command reads that text."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from talostack.errors import TalostackError

KEYSTONE = "Keystone"
# The first pattern that matches a URL names its service.
_PATHS = {
    KEYSTONE: r"/auth/|/users/",
    "Octavia": r"/lbaas/",
    "Neutron": r"/v2\.0/",
    "Nova": r"/(servers|flavors|os-server-groups|os-keypairs)\b",
    "Glance": r"/images\b",
    "Cinder": r"/volumes\b",
}
_NOT_FOUND = re.compile(r"when accessing \[GET (\S+)\], but got 404 instead")
_THROTTLED = re.compile(r"when accessing \[\w+ (\S+)\], but got 429 instead")
_FAILED_READ = re.compile(r"Invalid power_state for instance (\S+): (\w+)")
_FAILED_WAIT = re.compile(r"Error waiting for instance \((\S+)\) to Delete:\s+unexpected state")
_FAILED_LOGIN = re.compile(
    r"cluster is unreachable|unauthorized|provide credentials|retrieving \w+_application_credential", re.IGNORECASE
)


class PulumiError(TalostackError):
    """A failed run of Pulumi, with the errors that the engine printed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.is_forbidden = "403" in text
        self.is_not_found = "does not exist" in text
        self.is_failed_login = bool(_FAILED_LOGIN.search(text))
        # Helm reports this before it changes anything.
        self.is_missing_chart = "check the chart name and repository configuration" in text


class Throttled(TalostackError):
    """A cloud service answered 429 in a run that is safe to repeat."""

    def __init__(self, service: str) -> None:
        super().__init__(
            f"{service} limits the rate of requests, and goes on refusing them (429). Run the command again when "
            "nothing else uses the project, or with PULUMI_PARALLEL=2."
        )
        self.service = service
        # Keystone counts logins by the minute.
        self.pause_seconds = 61 if service == KEYSTONE else 5


class Unreadable(TalostackError):
    """A refresh failed on servers in a status that the OpenStack provider cannot read. Nothing was changed."""

    def __init__(self, statuses: Mapping[str, str]) -> None:
        listed = ", ".join(f"{server} in {status}" for server, status in sorted(statuses.items()))
        super().__init__(f"The OpenStack provider cannot read the server {listed}. Run the command again.")
        self.statuses = statuses


class StillDeleting(TalostackError):
    """Nova accepted these deletions, but the OpenStack provider waits only for a running or a stopped server."""

    def __init__(self, text: str, servers: list[str]) -> None:
        super().__init__(text)
        self.servers = servers


def recognise(text: str, *, has_changes: bool, is_update: bool) -> TalostackError | None:
    """Returns the error for a failure of the OpenStack provider that the command can work around, if it is one."""
    if found := _THROTTLED.search(text):
        throttled = Throttled(_service_at(found[1]))
        return TalostackError(f"{text}\n{throttled}") if is_update and has_changes else throttled
    if not has_changes and (statuses := dict(_FAILED_READ.findall(text))):
        return Unreadable(statuses)
    if servers := _FAILED_WAIT.findall(text):
        return StillDeleting(text, servers)
    return None


def failed_listing(error: str, asked_for: Iterable[object]) -> str | None:
    """Returns the service that answered a listing with 404. Only a request for a name or an id should get a 404."""
    if not (found := _NOT_FOUND.search(error)):
        return None
    path = unquote(urlsplit(found[1]).path)
    return None if any(path.endswith(f"/{each}") for each in asked_for) else _service_at(found[1])


def _service_at(url: str) -> str:
    """Returns the name of the OpenStack service, or the URL if its path is not known."""
    return next((service for service, path in _PATHS.items() if re.search(path, url)), url)
