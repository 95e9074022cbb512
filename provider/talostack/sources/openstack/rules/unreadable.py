"""Servers in a status that the OpenStack provider cannot read. One of them fails a whole refresh."""

import re
from collections.abc import Mapping

from talostack.sources.openstack.rules.servers import SOFT_DELETED, NovaServer

_READABLE = ("ACTIVE", "SHUTOFF", "ERROR", "BUILD", "MIGRATING", "PAUSED", "SHELVED", "SHELVED_OFFLOADED")
_PASSING = ("REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "REVERT_RESIZE", "PASSWORD", "DELETED")
_FAILED_READ = re.compile(r"Invalid power_state for instance (\S+): (\w+)")
_FAILED_WAIT = re.compile(r"Error waiting for instance \((\S+)\) to Delete:\s+unexpected state")


def named_in(error: str) -> dict[str, str]:
    """Their statuses, by id."""
    return dict(_FAILED_READ.findall(error))


def still_going(error: str) -> list[str]:
    """The ids of those whose deletion Nova has accepted. The provider waits only for a running or a stopped one."""
    return _FAILED_WAIT.findall(error)


def is_readable(server: NovaServer) -> bool:
    return server.status in _READABLE


def will_pass(server: NovaServer) -> bool:
    return not is_readable(server) and (server.status in _PASSING or server.is_busy)


def as_error(statuses: Mapping[str, str]) -> str:
    listed = ", ".join(f"{server} in {status}" for server, status in sorted(statuses.items()))
    return f"The OpenStack provider cannot read the server {listed}. Run the command again."


def as_warning(server: NovaServer) -> str:
    words = f"The server of {server.name} is left out of the refresh, which cannot read it in {server.status}."
    if server.status == SOFT_DELETED:
        return (
            f"{words} It was deleted, and the cloud still keeps it. Run `openstack server restore {server.id}` to have "
            f"it back, or `openstack server delete --force {server.id}` to have the next update make a new one."
        )
    # The component's own warning has the cure for those.
    return words if server.needs_a_person else f"{words} `openstack server event list {server.id}` tells more."
