"""etcd's members, their sizes and its alarms, as they were observed."""

import re
from dataclasses import dataclass

from talostack.spec.limits import GIB

NO_SPACE = "NOSPACE"
FULL = f"etcd is full (alarm {NO_SPACE}), so Kubernetes takes no writes."
# etcd's default, and the most that it advises.
DEFAULT_QUOTA, LARGEST_QUOTA = 2 * GIB, 8 * GIB
_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class EtcdMember:
    name: str
    address: str
    answers: bool = False
    """If it does not, only its place in the list of members is known."""
    votes: bool = False
    """It has a leader, is no learner, and knows of no alarm but NOSPACE."""
    is_leader: bool = False
    size: int = 0
    """The bytes of its database file, which are what counts against the quota."""
    in_use: int = 0
    """The part of the file that has data, including the history that is not compacted yet."""
    quota: int | None = None
    """None if it is unknown, or there is no limit."""
    learner: bool = False

    @property
    def is_nearly_full(self) -> bool:
        return self.quota is not None and self.size >= self.quota * _NEARLY_FULL


@dataclass(frozen=True)
class Etcd:
    members: tuple[EtcdMember, ...] = ()
    """Sorted by name."""
    alarms: tuple[str, ...] = ()

    @property
    def is_full(self) -> bool:
        return NO_SPACE in self.alarms

    @property
    def leader(self) -> EtcdMember | None:
        return next((each for each in self.members if each.is_leader), None)


def is_quota(setting: str) -> bool:
    """Returns whether etcd is sure to start with this value of its flag, and to read it as a decimal number."""
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", setting))


def quota_of(setting: str) -> int | None:
    """Returns the bytes that the flag allows. A negative value turns the quota off."""
    return (int(setting) or DEFAULT_QUOTA) if is_quota(setting) and int(setting) >= 0 else None


def advice(etcd: Etcd, brake: str | None = None) -> str:
    """Returns what etcd's alarms mean and what to do, or nothing if there is none."""
    if others := [each for each in etcd.alarms if each != NO_SPACE]:
        fix = "`talosctl etcd alarm list` names the member. Replace it, or restore a backup, before you disarm it"
        return f"etcd has raised the alarm {', '.join(others)}, which Talostack leaves alone. {fix}."
    if not etcd.is_full:
        return ""
    if brake is not None:
        return f"{FULL} The brake stops the cure, and cannot be released now. Run `talostack defrag --force`."
    return f"{FULL} Run `talostack defrag`, which makes room or says what is in the way."
