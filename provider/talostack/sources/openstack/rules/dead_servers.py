"""Tells from Nova and the state what has become of a node's server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from talostack.plan.observed import DeadServer, Fate
from talostack.sources.openstack.rules.servers import SOFT_DELETED, STOPPED, NovaServer


@dataclass(frozen=True)
class Traces:
    """The ids of a node's server, in each place that has one."""

    saved: str | None = None
    """In the state. A refresh drops that of a deleted server."""
    joined: str | None = None
    """In the state, from the node's last step."""
    recorded: str | None = None
    """On the Node, which a cloud controller deletes with the server."""
    is_outdated: bool = False
    """Whether the declaration asks for another server than the saved one."""
    was_attempted: bool = False
    """Whether a repair has begun to rebuild the node."""


def fate(traces: Traces, listed: Sequence[NovaServer], find: Callable[[str], NovaServer | None]) -> DeadServer | None:
    """Returns None for a server that runs, and for one that is still to be made for a new or rebuilt node.

    `listed` are the cluster's servers of the node's name. `find` asks for one by its id.
    """
    if built := [each for each in listed if not each.failed_to_build]:
        own = next((each for each in built if each.id == traces.saved), None)
        known = {traces.joined, traces.recorded} - {None}
        is_new = known and not known & {each.id for each in built}
        if own and _is_down(own):
            has_failed = is_new and traces.was_attempted and own.status == "ERROR"
            return DeadServer(own.id, Fate.FAILED if has_failed else Fate.DOWN)
        return DeadServer((own or built[0]).id, Fate.REPLACED) if is_new else None
    # A node that leaves for a declared rebuild has no Node either.
    is_declared = not (traces.recorded or traces.was_attempted) and (traces.is_outdated or bool(listed))
    if is_declared or not (last := traces.joined or traces.recorded):
        return None
    last = traces.saved or last
    # A listing also lacks a server that has lost its tags, is soft-deleted, or is in a cell that is down.
    if (found := find(last)) and found.status != "DELETED" and not found.failed_to_build:
        return DeadServer(last, Fate.DOWN) if last == traces.saved and _is_down(found) else None
    return DeadServer(listed[0].id, Fate.NOT_BUILT) if listed else DeadServer(last, Fate.DELETED)


def holder_of_floating_ip(control_planes: Sequence[str], present: str | None, listed: Sequence[NovaServer]) -> str:
    """Returns the control plane that has the cluster's only floating IP. It moves only away from a dead server."""
    running = {each.name for each in listed if each.has_started and not _is_down(each) and each.status != "DELETED"}
    candidates = sorted(control_planes, key=lambda name: name != present)
    return next((name for name in candidates if name in running), candidates[0])


def _is_down(server: NovaServer) -> bool:
    """On a host that is down, Nova never ends a reboot or a stop."""
    if server.task:
        return server.task in ("powering-off", "deleting") or server.status == "HARD_REBOOT"
    return server.status in (STOPPED, "ERROR", SOFT_DELETED)
