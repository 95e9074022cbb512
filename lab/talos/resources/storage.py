"""The resources that describe disks and what is on them."""

from collections.abc import Mapping
from typing import Any

from lab.hardware import Drive
from lab.talos.config import Json
from lab.talos.drives import disk_spec, partition_name, pretty_size
from lab.talos.rules import partitions
from lab.talos.rules.versions import minor
from lab.talos.system import System

_MIB = 1 << 20
_SIZES = {"EFI": 100 * _MIB, "BIOS": _MIB, "BOOT": 1000 * _MIB, "META": _MIB, "STATE": 100 * _MIB}
_FILESYSTEMS = {"EFI": "vfat", "BOOT": "xfs", "META": "talosmeta", "STATE": "xfs", "EPHEMERAL": "xfs"}
_FILESYSTEMS |= dict.fromkeys(partitions.NAMES, "xfs")


def specs(system: System) -> dict[str, Mapping[str, Any]]:
    if system.in_container:
        directory = {"phase": "ready", "type": "directory"}
        return {"VolumeStatus": {"STATE": directory} | ({"EPHEMERAL": directory} if system.configured else {})}
    drives, media = system.disk.drives, _read_only_media(system)
    disks = {drive.name: disk_spec(drive) for drive in drives.all()}
    found = {name: _volume(name, disk["size"], "disk", *content) for name, (disk, content) in media.items()}
    for drive in drives.all():
        content = "gpt" if drives.has_table(drive) else drive.filesystem
        found[drive.name] = _volume(drive.name, drive.size, "disk", content, drive.label)
        found |= {partition_name(drive, label): _partition(system, drive, label) for label in drive.partitions}
    boot = drives.system
    labels = ("META", "STATE", *(["EPHEMERAL"] if system.configured else []))
    # They are folders unless they have a partition. Talos has listed them since 1.10, which no caller notices.
    movable = partitions.NAMES if system.configured and minor(system.image.version) >= 14 else ()
    return {
        "Disk": {name: disk for name, (disk, _) in media.items()} | disks,
        "DiscoveredVolume": found,
        "SystemDisk": {"system-disk": {"diskID": boot.name, "devPath": f"/dev/{boot.name}"}} if boot else {},
        "VolumeStatus": {label: _status(system, label) for label in (*labels, *movable)},
    }


def _read_only_media(system: System) -> dict[str, tuple[Json, tuple[str, str]]]:
    """Talos lists its own root image and a config drive among the disks."""

    def disk(name: str, size: int, **more: object) -> Json:
        return {"dev_path": f"/dev/{name}", "size": size, "pretty_size": pretty_size(size), **more}

    media = {"loop0": (disk("loop0", 72 * _MIB, readonly=True, cdrom=False), ("squashfs", ""))}
    if system.hardware.config_drive:
        media["sr0"] = disk("sr0", _MIB, readonly=False, cdrom=True, transport="ata"), ("iso9660", "config-2")
    return media


def _volume(name: str, size: int, kind: str, content: str, label: str) -> Json:
    volume = {"dev_path": f"/dev/{name}", "type": kind, "size": size, "pretty_size": pretty_size(size), "name": content}
    return volume | ({"label": label} if label else {})


def _size(drive: Drive, label: str) -> int:
    growing = [each for each in drive.partitions if each not in _SIZES]
    return _SIZES.get(label) or (drive.size - _MIB - sum(_SIZES.get(each, 0) for each in drive.partitions)) // len(
        growing
    )


def _partition(system: System, drive: Drive, label: str) -> Json:
    is_encrypted = label in system.disk.contents and system.disk.contents[label].slots
    content = "luks" if is_encrypted else _FILESYSTEMS.get(label, "")
    return _volume(partition_name(drive, label), _size(drive, label), "partition", content, content and label) | {
        "parent": drive.name,
        "parent_dev_path": f"/dev/{drive.name}",
        "partition_label": label,
        "partition_index": drive.partitions.index(label) + 1,
    }


def _status(system: System, label: str) -> Json:
    if drive := system.disk.drives.holding(label):
        problem = system.locked_volumes.get(label)
        return {
            **({"phase": "failed", "errorMessage": problem} if problem else {"phase": "ready"}),
            **system.open_volumes.get(label, {}),
            "type": "partition",
            "location": f"/dev/{partition_name(drive, label)}",
            "partitionIndex": drive.partitions.index(label) + 1,
            "parentLocation": f"/dev/{drive.name}",
            "size": _size(drive, label),
            "prettySize": pretty_size(_size(drive, label)),
        }
    if label in partitions.NAMES and label not in partitions.requested(system.config):
        return {"phase": "ready", "type": "directory"}
    if label != "EPHEMERAL":
        return {"phase": "missing", "type": "partition"}
    if system.ephemeral_problem:
        return {"phase": "failed", "type": "partition", "errorMessage": system.ephemeral_problem}
    return {"phase": "waiting", "type": "partition"}
