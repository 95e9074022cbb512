"""Lists and wipes a node's disks through talosctl."""

from dataclasses import dataclass, replace
from typing import Any

from talostack.clients.parallel import in_parallel
from talostack.clients.talos.api import SLOW, Talos
from talostack.plan.disks import EPHEMERAL, Disk


@dataclass(frozen=True)
class Volume:
    phase: str
    disk: str | None
    problem: str
    failed_syncs: tuple[str, ...] = ()
    """Why Talos could not bring key slots in line with the config, when it opened the volume."""
    key_kinds: tuple[str, ...] = ()
    """The kinds of key that the config had at that time. Talos reports them from 1.10."""


def ephemeral(talos: Talos, node: str) -> Volume:
    return volume(talos, node, EPHEMERAL)


def volume(talos: Talos, node: str, name: str) -> Volume:
    for spec in talos.get(node, "volumestatus", name):
        keys = (tuple(spec.get(field) or ()) for field in ("encryptionFailedSyncs", "configuredEncryptionKeys"))
        return Volume(spec["phase"], spec.get("parentLocation"), spec.get("errorMessage", ""), *keys)
    return Volume("waiting", None, "")


def disk_of(spec: dict[str, Any]) -> Disk:
    """Parses an item of Talos's resource `disks`."""
    return Disk(
        path=spec["dev_path"],
        size=spec["size"],
        **{name: spec.get(name, "") for name in ("model", "serial", "wwid", "bus_path", "transport")},
        rotational=spec.get("rotational", False),
        writable=not (spec.get("readonly") or spec.get("cdrom")),
        symlinks=tuple(spec.get("symlinks") or ()),
    )


def disks(talos: Talos, node: str) -> tuple[Disk, ...]:
    """Returns the node's writable disks."""
    listed, found, system = in_parallel(
        lambda kind: talos.get(node, kind), ["disks", "discoveredvolumes", "systemdisk"]
    )
    contents = {volume["dev_path"]: volume for volume in found}

    def with_contents(disk: Disk) -> Disk:
        content, partitions = contents.get(disk.path, {}), (v for v in found if v.get("parent_dev_path") == disk.path)
        return replace(
            disk,
            system=any(each["devPath"] == disk.path for each in system),
            content=content.get("name"),
            label=content.get("label", ""),
            partitions=tuple(each.get("partition_label", "") for each in partitions),
        )

    return tuple(with_contents(disk) for disk in map(disk_of, listed) if disk.writable)


def wipe(talos: Talos, node: str, disk: Disk) -> None:
    """Wipes a disk. Talos refuses if one of its volumes uses the disk."""
    talos.call(node, "wipe", "disk", disk.path.removeprefix("/dev/"), timeout=SLOW)
