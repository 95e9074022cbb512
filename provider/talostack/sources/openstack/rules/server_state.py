"""Reads a server's status, task and list of actions as the state of its power."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from talostack.plan.power import MachineState, Order, Power
from talostack.sources.openstack.rules.servers import RUNNING, SOFT_DELETED, STOPPED

Data = Mapping[str, Any]
GONE = MachineState(Power.GONE, "its server is gone")
# Nova's names for the actions that leave a server off, and for the others that start or move it.
_STOPS = ("stop", "pause", "suspend", "shelve", "shelveOffload", "rescue")
_STARTS = (
    "create", "start", "reboot", "unpause", "resume", "unshelve", "unrescue", "restore", "rebuild", "evacuate",
    "migrate", "live-migration", "resize", "revertResize",
)  # fmt: skip
_HARD_REBOOT = ("rebooting_hard", "reboot_pending_hard", "reboot_started_hard")
# The hypervisor's own word for a guest that has shut down. The status follows a little later.
_SHUT_DOWN = 4
_UNDO = {
    STOPPED: "start",
    "PAUSED": "unpause",
    "SUSPENDED": "resume",
    "SHELVED": "unshelve",
    "SHELVED_OFFLOADED": "unshelve",
    "RESCUE": "unrescue",
}


def state_of(server: Data, actions: Sequence[Data] | None, user: str) -> MachineState:
    """`actions` is None if the cloud does not list them, and `user` is the id of our own."""
    # Nova lists the newest first.
    known = [each for each in reversed(actions or ()) if each["action"] in (*_STOPS, *_STARTS)]
    orders = tuple(
        Order(each["request_id"], _time(each["start_time"]), each["action"] == "stop", each.get("user_id") == user)
        for each in known
    )
    power, fact, verb = _judge(server, known[-1]["action"] if known else "")
    changed = _time(server.get("updated")) if actions is None else max((each.time for each in orders), default=0)
    return MachineState(
        power,
        f"its server {fact}",
        f"Run `openstack server {verb} {server['id']}`",
        None if actions is None else orders,
        max(changed, _time(server.get("OS-SRV-USG:launched_at"))),
    )


def _judge(server: Data, last_action: str) -> tuple[Power, str, str]:
    """Returns the power, the same in words, and the `openstack server` command that helps."""
    status, task = server["status"], server.get("OS-EXT-STS:task_state")
    if status in (SOFT_DELETED, "DELETED") or task in ("deleting", "soft-deleting"):
        return Power.DELETED, "was deleted", "restore"
    # An administrator's credential would get past the lock.
    if server.get("locked"):
        return Power.SET_ASIDE, "is locked", "unlock"
    if task in _HARD_REBOOT:
        return Power.REBOOTING, "is still being rebooted", "event list"
    if task == "powering-off":
        return Power.STOPPING, "is still being stopped", "event list"
    if task:
        return Power.SET_ASIDE, f"is in {status}, and Nova is at work on it ({task})", "event list"
    if status == STOPPED:
        return Power.OFF, "was stopped", "start"
    if status == "ERROR" and server.get("OS-SRV-USG:launched_at", "") is None:
        return Power.GONE, "failed to build", "show"
    if status == "ERROR" and last_action in _STOPS[1:]:
        return Power.SET_ASIDE, f"is in ERROR after somebody's {last_action}", "reboot --hard"
    if status == "ERROR":
        return Power.FAILED, "is in ERROR", "reboot --hard"
    if status == RUNNING and server.get("OS-EXT-STS:power_state") == _SHUT_DOWN:
        return Power.SET_ASIDE, "has shut down", "reboot --hard"
    if status == RUNNING:
        return Power.ON, f"is {RUNNING}", "reboot --hard"
    return Power.SET_ASIDE, f"is in {status}", _UNDO.get(status, "event list")


def _time(text: str | None) -> float:
    """Nova's times are in UTC, and most do not say so."""
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() if text else 0
