"""Servers in a status that the OpenStack provider cannot read. One of them fails a whole refresh."""

from talostack.sources.openstack.rules.servers import SOFT_DELETED, NovaServer

_READABLE = ("ACTIVE", "SHUTOFF", "ERROR", "BUILD", "MIGRATING", "PAUSED", "SHELVED", "SHELVED_OFFLOADED")
_TRANSIENT = ("REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "REVERT_RESIZE", "PASSWORD", "DELETED")


def is_readable(server: NovaServer) -> bool:
    return server.status in _READABLE


def is_transient(server: NovaServer) -> bool:
    return not is_readable(server) and (server.status in _TRANSIENT or server.is_busy)


def as_warning(server: NovaServer) -> str:
    text = f"The server of {server.name} is left out of the refresh, which cannot read it in {server.status}."
    if server.status == SOFT_DELETED:
        return (
            f"{text} It was deleted, and the cloud still keeps it. Run `openstack server restore {server.id}` to have "
            f"it back, or `openstack server delete --force {server.id}` to have the next update make a new one."
        )
    # The component's own warning has the fix for those.
    return text if server.needs_manual_repair else f"{text} `openstack server event list {server.id}` tells more."
