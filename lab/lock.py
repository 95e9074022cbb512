"""The lock that a supervisor holds while it runs. The kernel names its holder, so no process id goes stale."""

import fcntl
import os
import struct

from lab.errors import LabError
from lab.paths import State

FLOCK = struct.Struct("hhqqi4x")


def hold(state: State) -> None:
    descriptor = os.open(state.lock, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise LabError(f"A lab is already running in {state.root}.") from None


def holder(state: State) -> int | None:
    """The supervisor's process id, as the caller's namespace knows it."""
    if not state.lock.exists():
        return None
    with state.lock.open("rb") as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    kind, *_, pid = FLOCK.unpack(answer)
    if kind == fcntl.F_UNLCK:
        return None
    if pid <= 0:
        raise LabError(f"The lab in {state.root} was started in another container. Use it from there.")
    return int(pid)
