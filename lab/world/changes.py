"""What a change in Nova means for a server's node."""

from enum import Enum, auto

from lab.world.nova import Server


class Change(Enum):
    START = auto()
    STOP = auto()
    RESTART = auto()
    HARD_REBOOT = auto()
    REBUILD = auto()


def change_between(old: Server, new: Server) -> Change | None:
    if new.rebuilds > old.rebuilds:
        return Change.REBUILD
    if old.running != new.running:
        return Change.START if new.running else Change.STOP
    if new.running and new.interruptions > old.interruptions:
        return Change.HARD_REBOOT if new.hard_reboots > old.hard_reboots else Change.RESTART
    return None
