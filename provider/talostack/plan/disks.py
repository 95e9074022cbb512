"""Decides which disk EPHEMERAL belongs on, and whether that disk may be wiped."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from talostack.errors import TalostackError
from talostack.machineconfig.config import SCRATCH_DEVICE
from talostack.spec import versions
from talostack.spec.limits import GIB

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.pools import Pool

EPHEMERAL = "EPHEMERAL"
_NOVA_LABEL = "ephemeral0"
# Nova's defaults for an image without an os_type and with `linux`, and what a cloud may choose instead.
_NOVA_FILESYSTEMS = ("vfat", "ext4", "ext2", "ext3", "xfs")
_REBUILD = "raise its generation in nodeOverrides, which gives it a new server"


class WrongDisk(TalostackError):
    """The node has no disk that may be wiped for EPHEMERAL."""


@dataclass(frozen=True)
class Ephemeral:
    """Where a node is to keep EPHEMERAL."""

    source: str
    """`flavor` or `volume`."""
    size_gb: int | None
    """None if the cloud did not report the size of the flavor's disk."""
    by_wipe: bool = False
    """Whether a running node moves there without a rebuild."""


@dataclass(frozen=True)
class Disk:
    path: str
    size: int
    model: str = ""
    serial: str = ""
    wwid: str = ""
    bus_path: str = ""
    transport: str = ""
    rotational: bool = False
    writable: bool = True
    symlinks: tuple[str, ...] = ()
    system: bool = False
    """Only a configured node reports this field and the following ones."""
    content: str | None = ""
    """A filesystem, `gpt`, or empty. None until Talos has probed the disk."""
    label: str = ""
    partitions: tuple[str, ...] = ()
    """The partitions' labels."""

    @property
    def blank(self) -> bool:
        return self.content in ("", "gpt") and not self.partitions


def desired_by(pool: "Pool", scratch_gb: int | None) -> Ephemeral | None:
    if not (disk := pool.ephemeral_disk):
        return None
    return Ephemeral(disk.source, disk.size_gb if disk.source == "volume" else scratch_gb, disk.switch_by == "wipe")


def suits(disk: Disk, desired: Ephemeral) -> bool:
    """Whether the disk matches the selector in the node's config."""
    if desired.source == "volume":
        return not disk.system and disk.size / GIB == desired.size_gb
    return not disk.system and disk.path == SCRATCH_DEVICE and not disk.serial


def holder(disks: tuple[Disk, ...]) -> Disk | None:
    return next((disk for disk in disks if EPHEMERAL in disk.partitions), None)


def disk_to_wipe(node: str, disks: tuple[Disk, ...], desired: Ephemeral) -> Disk | None:
    """Returns Nova's untouched scratch disk, or None if no wipe is needed. Any other disk raises WrongDisk."""
    suitable = [disk for disk in disks if suits(disk, desired)]
    if any(disk.blank or EPHEMERAL in disk.partitions for disk in suitable):
        return None
    if desired.source == "volume":
        raise WrongDisk(
            f"{node} has no blank volume of {desired.size_gb} GiB for EPHEMERAL. Nothing was wiped. "
            f"It has {_listing(disks)}. If the cloud rounds sizes, give the rounded one as ephemeralDisk.sizeGb."
        )
    if not suitable:
        raise WrongDisk(
            f"{node} has no scratch disk at {SCRATCH_DEVICE} for EPHEMERAL. Nothing was wiped. It has "
            f"{_listing(disks)}. If its server was created with a flavor that has none, {_REBUILD}. "
            "On a disk bus other than virtio, set ephemeralDisk.source to volume."
        )
    if difference := _unlike_scratch_disk(suitable[0], desired):
        device = suitable[0].path.removeprefix("/dev/")
        raise WrongDisk(
            f"{suitable[0].path} of {node} is not the flavor's blank scratch disk: {difference}. Nothing was wiped. "
            f"If it holds nothing that you need, run `talosctl wipe disk {device}` on that node and `pulumi up` again, "
            f"or {_REBUILD}."
        )
    return suitable[0]


def why_not_move(node: str, control_plane: bool, talos: str) -> str | None:
    if control_plane:
        return f"{node} is a control plane, and a wipe of its EPHEMERAL would take etcd's data."
    if versions.series(talos) < (1, 12):
        return (
            f"{node} runs Talos {talos}, which keeps EPHEMERAL's partition where it is through a wipe. "
            "Upgrade it to 1.12 or later, or set ephemeralDisk.switchBy to rebuild."
        )
    return None


def _unlike_scratch_disk(disk: Disk, desired: Ephemeral) -> str | None:
    if disk.partitions:
        return "it has partitions"
    if desired.size_gb not in (None, disk.size / GIB):
        return f"it has {_gib(disk)}, and the flavor's has {desired.size_gb} GiB"
    if disk.content not in _NOVA_FILESYSTEMS:
        return f"it holds {disk.content}, which is not what Nova puts there"
    # FAT keeps labels in either case.
    if disk.label.lower() != _NOVA_LABEL:
        return f"its filesystem has the label {disk.label!r}, and Nova's has {_NOVA_LABEL!r}"
    return None


def _gib(disk: Disk) -> str:
    return f"{disk.size / GIB:g} GiB"


def _listing(disks: tuple[Disk, ...]) -> str:
    return ", ".join(f"{disk.path} ({_gib(disk)}, {disk.content or 'blank'})" for disk in disks)
