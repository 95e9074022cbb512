"""The actions that a plan can take on a node. `wording` turns them into text."""

import enum
from dataclasses import dataclass
from typing import NamedTuple


class Simple(enum.Enum):
    """The actions that have no arguments."""

    JOIN = enum.auto()
    APPLY_CONFIG = enum.auto()
    STAGE_CONFIG = enum.auto()
    TAKE_STAGED_CONFIG = enum.auto()
    MOVE_EPHEMERAL_IF_NEEDED = enum.auto()
    SET_LABELS = enum.auto()
    RECORD_SECRET_PATHS = enum.auto()
    RECORD_CA = enum.auto()
    RECORD_FLAVOR = enum.auto()
    UNCORDON = enum.auto()


class SpecChange(NamedTuple):
    """One key of a MachineSpec that gets another value. As an action, it changes the machine without a rebuild."""

    key: str
    old: str
    new: str
    undoes_manual_change: bool = False


@dataclass(frozen=True)
class Rebuild:
    reasons: tuple[SpecChange, ...]
    source: str


@dataclass(frozen=True)
class Repair(Rebuild):
    """Replaces the server of a dead node. The Node stays, as nothing can be drained from it."""

    server: str
    why: str
    is_gone: bool
    """Whether the server's data is lost already."""
    talos: str = ""
    """The version that it keeps, if it does not get the declared software."""


@dataclass(frozen=True)
class Upgrade:
    """Installs another Talos version, which may also be an older one."""

    old: str
    new: str


@dataclass(frozen=True)
class InstallSchematic:
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Resume:
    """Waits for a node that an interrupted update took down, and then finishes that update."""

    talos: str


@dataclass(frozen=True)
class AttachVolume:
    name: str


@dataclass(frozen=True)
class DetachVolumes:
    names: tuple[str, ...]


@dataclass(frozen=True)
class Adopt:
    matches_declaration: bool


Action = Simple | SpecChange | Rebuild | Upgrade | InstallSchematic | Resume | AttachVolume | DetachVolumes | Adopt
