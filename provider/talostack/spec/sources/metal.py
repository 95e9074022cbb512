"""Inputs about machines that exist already: bare metal, or another cloud's servers."""

import base64
import binascii
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.spec import addresses, fields, sizes
from talostack.spec.fields import matching, one_of
from talostack.spec.model import Late, Model
from talostack.spec.problems import Invalid
from talostack.spec.talos import OwnConfig, Patches

# Stands for an address that a preview does not know yet.
UNKNOWN_ADDRESS = "0.0.0.1"
_SHA256_BYTES = 32


def _fingerprint(text: str) -> str:
    try:
        if len(base64.b64decode(text, validate=True)) == _SHA256_BYTES:
            return text
    except (binascii.Error, ValueError):
        pass
    raise Invalid("it is not a certificate fingerprint", "Copy the 44 characters that the machine's console shows")


def _size(text: str) -> str:
    if sizes.parse_condition(text) is None:
        raise Invalid(f"'{text}' is not a size", "Write it like 512GB, '>= 1TB' or '< 100GiB'")
    return re.sub(r"^([<>=]*)\s*", lambda found: found[1] and f"{found[1]} ", text)


_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
Uuid = Annotated[fields.Text, matching(_UUID, "a UUID", "Copy it from `talosctl get systeminformation`", str.lower)]
Device = Annotated[fields.Text, matching(r"/dev/[\w./:@+-]+", "a device", "Write it like /dev/nvme0n1")]
Link = Annotated[fields.Text, matching(r"[\w.-]{1,15}", "a network interface", "Write it like enp1s0 or bond0")]


class DiskSelector(Model):
    """Picks a disk by what `talosctl get disks --insecure` shows. Texts may hold `*`."""

    size: Annotated[fields.Text, AfterValidator(_size)] | None = None
    """A size, or a bound such as `>= 1TB`."""
    model: fields.Reference | None = None
    """The model's name."""
    serial: fields.Reference | None = None
    """The serial number."""
    wwid: fields.Reference | None = None
    """The world-wide id."""
    bus_path: fields.Reference | None = None
    """The path on the bus."""
    type: Annotated[str, one_of("ssd", "hdd", "nvme", "sd")] | None = None
    """`ssd`, `hdd`, `nvme` or `sd`."""


class Machine(Model):
    """A host that waits in Talos's maintenance mode, or a node to adopt. Its key is its node's name."""

    address: Annotated[addresses.Ipv4Address, Late] = Field(examples=[UNKNOWN_ADDRESS])
    """Where it answers, before and after it has its config. Pulumi and the other nodes must reach it."""
    install_disk: Device | None = None
    """The disk that Talos is installed on, and that is erased for it. It counts at the first installation only."""
    install_disk_selector: DiskSelector | None = None
    """The same disk by its properties, for hosts whose device names vary."""
    cert_fingerprint: Annotated[Annotated[fields.Text, AfterValidator(_fingerprint)] | None, Late] = None
    """What its console shows in maintenance mode. With it, the config goes to no one else. It changes at each boot,
    and is used only until the machine has its config."""
    uuid: Annotated[Uuid | None, Late] = None
    """Its SMBIOS UUID. With it, any other machine at the address is refused."""
    config: OwnConfig = None
    """A whole machine config for this machine, in place of the generated one."""
    config_patches: Patches = Field(default=[])
    """Patches for this machine, applied after the pool's."""


class Vip(Model):
    """The Kubernetes API's address among `machines`, which one control plane holds at a time. They must share one
    layer 2 network."""

    address: addresses.Ipv4Address = Field(examples=["192.0.2.10"])
    """A free address on that network. Fixed at creation."""
    interface: Link | None = None
    """The interface that holds it. Name one if the machines have several."""
    dhcp: fields.Flag = True
    """Whether that interface gets its own address by DHCP. If not, give it one in each machine's patches."""
