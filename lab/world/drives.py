"""A server's disks, as libvirt shows them to the guest."""

from collections.abc import Sequence
from string import ascii_lowercase

from lab.hardware import GIB, Drive
from lab.world.nova import Disks

# virtio cuts a serial short.
_SERIAL_LENGTH = 20


def drives_of(disks: Disks, earlier: Sequence[Drive] = (), *, scratch_used: bool = False) -> tuple[Drive, ...]:
    """Of a server's `earlier` drives, scratch disks keep their size through a resize, and volumes their names."""
    kept = {drive.name: drive for drive in earlier if drive.label}
    drives = [kept.get(drive.name, drive) for drive in _own_drives(disks, scratch_used)]
    own = {drive.name for drive in drives}
    volumes = {volume.id[:_SERIAL_LENGTH]: volume.gigabytes * GIB for volume in disks.volumes}
    names = {drive.serial: drive.name for drive in earlier if drive.serial in volumes and drive.name not in own}
    taken = {*names.values(), *own}
    free = (f"vd{letter}" for letter in ascii_lowercase if f"vd{letter}" not in taken)
    drives += [Drive(names.get(serial) or next(free), size, serial=serial) for serial, size in volumes.items()]
    return tuple(drives)


def _own_drives(disks: Disks, scratch_used: bool) -> list[Drive]:
    names = (f"vd{letter}" for letter in ascii_lowercase)
    drives = [Drive(next(names), disks.root_gigabytes * GIB, serial=(disks.boot_volume or "")[:_SERIAL_LENGTH])]
    for number, scratch in enumerate(disks.scratch):
        label = "data" if scratch_used else f"ephemeral{number}"
        drives.append(Drive(next(names), scratch.gigabytes * GIB, filesystem=scratch.filesystem, label=label))
    if disks.swap_megabytes:
        drives.append(Drive(next(names), disks.swap_megabytes << 20, filesystem="swap"))
    return drives
