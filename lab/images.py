"""The lab's disk images, which hold a description of the system in place of the system."""

import dataclasses
import json
import struct
from pathlib import Path

from lab import addresses
from lab.factory import catalog
from lab.factory.schematics import Store
from lab.hardware import BootImage

SECTOR = 512
SIZE = 128 * SECTOR
MAGIC = b"talostack lab image\n"
PLATFORMS = (
    "akamai aws azure cloudstack digital-ocean equinixMetal exoscale gcp hcloud metal nocloud opennebula openstack"
    " oracle scaleway upcloud vmware vultr"
)
FACTORY_INSTALLERS = ("installer", *(f"{platform}-installer" for platform in PLATFORMS.split()))
CONTAINER_IMAGE = "ghcr.io/siderolabs/talos"
PLAIN_INSTALLER = "ghcr.io/siderolabs/installer"
_SIGNED = "-secureboot"


def write_image(image: BootImage) -> bytes:
    """A raw image. Its first sector is empty, which leaves room for a qcow2 header."""
    return (bytes(SECTOR) + MAGIC + json.dumps(dataclasses.asdict(image)).encode()).ljust(SIZE, b"\0")


def write_qcow2_image(image: BootImage) -> bytes:
    """Writes an image with enough of a qcow2 header for Glance: version 2, no backing file, 64 KiB clusters."""
    header = struct.pack(">4sIQIIQ", b"QFI\xfb", 2, 0, 0, 16, SIZE)
    return header + write_image(image)[len(header) :]


def read_image(data: bytes) -> BootImage | None:
    """Returns the system on an image, or None if it would not boot, as when it is still compressed."""
    if not data.startswith(MAGIC, SECTOR):
        return None
    try:
        fields = json.loads(data[SECTOR + len(MAGIC) :].rstrip(b"\0"))
    except ValueError:
        return None
    return BootImage(**fields | {key: tuple(fields[key]) for key in ("extensions", "kernel_args")})


def installer_image(run_dir: Path, reference: str, architecture: str = "amd64") -> BootImage | None:
    """What pulling the reference would install, or None if the pull would fail. Each serves every architecture."""
    repository, _, version = reference.rpartition(":")
    if version not in catalog.VERSIONS:
        return None
    if repository == PLAIN_INSTALLER:
        # From 1.14 only the factory publishes installers.
        return BootImage(version, None, (), architecture) if int(version.split(".")[1]) < 14 else None
    location, _, schematic_id = repository.rpartition("/")
    signed = location.endswith(_SIGNED)
    if location.removesuffix(_SIGNED) not in {f"{addresses.FACTORY}/{kind}" for kind in FACTORY_INSTALLERS}:
        return None
    schematic = Store(run_dir).get(schematic_id)
    if schematic is None or not set(schematic.extensions) <= catalog.EXTENSIONS.keys():
        return None
    # A plain installer of 1.9 holds a bare kernel, with no command line.
    kernel_args = schematic.kernel_args if signed or not version.startswith("v1.9.") else ()
    return BootImage(version, schematic_id, schematic.extensions, architecture, kernel_args, signed)


def container_image(reference: str, architecture: str = "amd64") -> BootImage | None:
    """Returns the release of Talos's container image that the reference names, or None."""
    repository, _, version = reference.rpartition(":")
    released = repository == CONTAINER_IMAGE and version in catalog.VERSIONS
    return BootImage(version, None, (), architecture) if released else None
