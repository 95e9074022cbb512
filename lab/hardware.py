"""What a simulated Talos node is given to run on. It knows nothing else of the cloud or the network."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from lab.network.ruleset import Rule

GIB = 1 << 30


class Host(Protocol):
    """One machine's network namespace, with its own loopback and at least one link."""

    @property
    def address(self) -> str:
        """The IPv4 address of the machine's first link, which has the default route."""

    @property
    def nameservers(self) -> Sequence[str]:
        """The resolvers that DHCP offers."""

    def socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A new TCP socket inside the namespace, to listen or connect on."""

    def command(self, argv: Sequence[str]) -> list[str]:
        """The command line that runs `argv` inside the namespace, as the same process."""

    def claim(self, address: str) -> None:
        """Takes a shared address. The network delivers to it only if the port's address pairs allow."""

    def release(self, address: str) -> None:
        """Gives a shared address up."""

    def set_link(self, up: bool) -> None:
        """While the link is down, as when the power is off, packets to the machine vanish."""

    def filter(self, rules: Sequence[Rule]) -> None:
        """Replaces the rules for packets to the machine. A packet that matches no rule is accepted."""

    def reaches(self, service: str, server: str) -> bool:
        """Whether `server` would answer for `service`: dns, ntp or metadata. These send no packets."""

    def add_address(self, address: str) -> None:
        """Puts an address on a dummy link. No other machine learns of it, so only this one's own packets reach it."""

    def remove_address(self, address: str) -> None:
        """Takes an address off the dummy link."""

    def join_tailnet(self, node_key: str, auth_key: str | None, hostname: str) -> str | None:
        """Brings the tailnet link up, and returns its address, or None if the coordination server refuses or is away.

        A `node_key` that the server knows keeps its address and needs no `auth_key`. A new one is a new device, whose
        name gets a suffix while another device has it.
        """

    def leave_tailnet(self) -> None:
        """Takes the tailnet link down. The device stays registered, and keeps its name."""


@dataclass(frozen=True)
class Nic:
    name: str
    """As the kernel calls it: `eth0` and up on OpenStack and in a pod, and such as `enp1s0` on metal."""
    address: str
    """What DHCP gives it."""
    prefix: int = 24
    mac: str = "52:54:00:00:00:01"
    ipv6: tuple[str, ...] = ()
    """Its global IPv6 addresses, with their prefix lengths."""

    @property
    def prefixes(self) -> tuple[str, ...]:
        return f"{self.address}/{self.prefix}", *self.ipv6


@dataclass(frozen=True)
class Drive:
    """A disk as it arrives. In the cloud, what is written on one with a serial goes with it to another server."""

    name: str
    """`sda` for /dev/sda."""
    size: int = 100 * GIB
    model: str = ""
    serial: str = ""
    """For a Cinder volume on virtio, the first 20 characters of its id. Nova's own disks have none."""
    wwid: str = ""
    transport: str = "virtio"
    """Or `sata`, `nvme`, `usb`."""
    rotational: bool = False
    filesystem: str = ""
    """Such as `ext4`, `vfat` or `swap`, on the whole disk."""
    label: str = ""
    partitions: tuple[str, ...] = ()
    """The labels of someone else's GPT partitions, which fill the disk."""


@dataclass(frozen=True)
class Container:
    """What a container runtime gives Talos's image."""

    environment: Mapping[str, str] = field(default_factory=dict)
    """Talos reads `USERDATA`, and up to 1.10 `PLATFORM`."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """A folder for each mount path. A later container that is given the same folder finds what this one left there."""
    privileged: bool = True
    kernel_boot_id: str = ""
    """The boot id of the machine that runs the container."""


@dataclass(frozen=True)
class BootImage:
    """What the boot disk holds."""

    version: str
    schematic: str | None
    """None for an image that no Image Factory built."""
    extensions: tuple[str, ...] = ()
    architecture: str = "amd64"
    kernel_args: tuple[str, ...] = ()
    """Beside Talos's own."""
    signed: bool = False


@dataclass(frozen=True)
class Hardware:
    name: str
    """The server's name, which is the host name unless the config sets one."""
    identity: str
    """The server's id, which is also its SMBIOS UUID."""
    platform: str
    """`openstack`, `metal` or `container`."""
    image: BootImage
    """On metal, what the installation media holds. Its architecture is the machine's."""
    host: Host
    user_data: bytes | None = None
    config_drive: bool = False
    guest_agent_device: bool = False
    drives: tuple[Drive, ...] = ()
    """Every disk, a cloud server's boot disk first. Without any, a machine has one blank disk."""
    nics: tuple[Nic, ...] = ()
    """Every link, the one with `host.address` first. Without any, a machine has just that one, as `eth0`."""
    container: Container | None = None
    """Set on the platform `container`."""
    secure_boot: bool = False
    """Its firmware starts only what is signed. Any other machine has a BIOS."""
