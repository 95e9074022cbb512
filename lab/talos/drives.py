"""A machine's disks, and what Talos has written on them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from lab.hardware import GIB, Drive, Hardware
from lab.talos.config import Json, MachineConfig, dig
from lab.talos.rules import selectors
from lab.talos.rules.versions import minor

BOOT_PARTITIONS = ("EFI", "BIOS", "BOOT", "META")

Tables = dict[str, tuple[str, ...] | None]
"""The labels in each partition table that Talos wrote, and None for a disk that it wiped."""


class NoDisk(Exception):
    pass


def fitted(hardware: Hardware) -> tuple[Drive, ...]:
    if hardware.drives or hardware.platform == "container":
        return hardware.drives
    name, transport = ("sda", "sata") if hardware.platform == "metal" else ("vda", "virtio")
    return (Drive(name, 20 * GIB, transport=transport),)


def disk_spec(drive: Drive) -> Json:
    names = {"model": drive.model, "serial": drive.serial, "wwid": drive.wwid, "transport": drive.transport}
    bus = "ata" if drive.transport == "sata" else drive.transport
    label = "_".join(filter(None, [drive.model.replace(" ", "_"), drive.serial]))
    return {
        "dev_path": f"/dev/{drive.name}",
        "size": drive.size,
        "pretty_size": pretty_size(drive.size),
        "readonly": False,
        "cdrom": False,
        **{key: value for key, value in (names | {"rotational": drive.rotational}).items() if value},
        **({"symlinks": [f"/dev/disk/by-id/{bus}-{label}"]} if drive.serial else {}),
    }


def pretty_size(size: int) -> str:
    power = (len(str(size)) - 1) // 3
    value = size / 1000**power
    return f"{value:.{int(value < 10)}f} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def partition_name(drive: Drive, label: str) -> str:
    return f"{drive.name}{'p' if drive.name[-1].isdigit() else ''}{drive.partitions.index(label) + 1}"


class Drives:
    def __init__(self, attached: Sequence[Drive], cloud: Path | None, *, imaged: bool) -> None:
        """`cloud` is the lab's folder for a server, whose volumes go on to other servers."""
        self.attached = attached
        self._by_name: Tables = {}
        self._by_serial = _tables_of_volumes(cloud) if cloud else {}
        if imaged and attached:
            self.install(attached[0])

    def all(self) -> list[Drive]:
        """Returns the current disks, in the order in which Talos lists them."""
        return [self._now(drive) for drive in sorted(self.attached, key=lambda drive: drive.name)]

    def holding(self, label: str) -> Drive | None:
        return next((drive for drive in self.all() if label in drive.partitions), None)

    @property
    def system(self) -> Drive | None:
        return self.holding("META")

    def has_table(self, drive: Drive) -> bool:
        return bool(drive.partitions) or self._written(drive).get(_key(drive)) is not None

    def install(self, drive: Drive) -> None:
        self._written(drive)[_key(drive)] = BOOT_PARTITIONS

    def wipe(self, drive: Drive) -> None:
        self._written(drive)[_key(drive)] = None

    def drop(self, label: str) -> None:
        if drive := self.holding(label):
            self._written(drive)[_key(drive)] = tuple(each for each in drive.partitions if each != label)

    def matching(self, expression: str) -> list[Drive]:
        system = self.system
        return [
            each for each in self.all() if selectors.matches(expression, disk_spec(each), system_disk=each == system)
        ]

    def install_target(self, config: MachineConfig) -> Drive:
        if expression := dig(config.document("UnattendedInstallConfig"), "provisioning.diskSelector.match"):
            found, problem = self.matching(expression), "no disk matched the selector"
        elif (selector := config.get("machine.install.diskSelector")) is not None:
            expression = selectors.install_expression(selector)
            found, problem = self.matching(expression), f"no disks matched the expression: {expression}"
        else:
            path = config.get("machine.install.disk", "")
            specs = [(drive, disk_spec(drive)) for drive in self.all()]
            found = [drive for drive, spec in specs if path in (spec["dev_path"], *spec.get("symlinks", []))]
            problem = f"lstat {path}: no such file or directory"
        if not found:
            raise NoDisk(problem)
        return found[0]

    def provide(self, label: str, config: MachineConfig, talos: str) -> None:
        """Finds or creates a volume.

        An existing partition with the label is used on any disk, whatever the config says.
        """
        if self.holding(label):
            return
        expression = dig(config.document("VolumeConfig", label), "provisioning.diskSelector.match", "system_disk")
        try:
            candidates = self.matching(expression)
        except selectors.UnknownExpression as error:
            raise NoDisk(f"the lab cannot evaluate {error}") from None
        for drive in candidates:
            if not drive.filesystem and (_key(drive) in self._written(drive) or not drive.partitions):
                self._written(drive)[_key(drive)] = (*drive.partitions, label)
                return
        raise NoDisk(_why_none(candidates, talos))

    def _written(self, drive: Drive) -> Tables:
        return self._by_serial if drive.serial else self._by_name

    def _now(self, drive: Drive) -> Drive:
        if _key(drive) not in self._written(drive):
            return drive
        return dataclasses.replace(drive, filesystem="", label="", partitions=self._written(drive)[_key(drive)] or ())


@functools.cache
def _tables_of_volumes(cloud: Path) -> Tables:
    return {}


def _key(drive: Drive) -> str:
    return drive.serial or drive.name


def _why_none(candidates: Sequence[Drive], talos: str) -> str:
    if minor(talos) < 11:
        return "no disks matched for volume"
    if not candidates:
        return "no disks matched selector for volume"
    formatted = sum(bool(drive.filesystem) for drive in candidates)
    return (
        f"no disks matched for volume ({len(candidates)} matched selector):"
        f" {len(candidates) - formatted} have not enough space, {formatted} have wrong format, 0 have other issues"
    )
