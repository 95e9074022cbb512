"""Existing machines, such as bare metal or another cloud's servers, as a machine source: inputs, traits and checks."""

import base64
import binascii
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from talostack.spec import addresses, fields, sizes
from talostack.spec.addresses import covered
from talostack.spec.fields import matching, one_of
from talostack.spec.model import Late, Model
from talostack.spec.problems import Invalid, Path, Problem, format_path
from talostack.spec.sources.traits import SourceTraits
from talostack.spec.talos import OwnConfig, Patches

if TYPE_CHECKING:
    from talostack.machineconfig.config import MachineConfig
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node
    from talostack.spec.pools import Pool

METAL = "metal"
VIP: Path = ("controlPlane", "vip")
# The placeholder for an address that a preview does not know yet.
UNKNOWN_ADDRESS, UNKNOWN_IPV6_ADDRESS = "0.0.0.1", "100::1"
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
    """Selects a disk by the properties that `talosctl get disks --insecure` shows. In a text value, `*` matches
    anything."""

    size: Annotated[fields.Text, AfterValidator(_size)] | None = None
    """The disk's size, or a bound such as `>= 1TB`."""
    model: fields.Reference | None = None
    """The disk's model name."""
    serial: fields.Reference | None = None
    """The disk's serial number."""
    wwid: fields.Reference | None = None
    """The disk's World Wide Identifier."""
    bus_path: fields.Reference | None = None
    """The disk's path on its bus."""
    type: Annotated[str, one_of("ssd", "hdd", "nvme", "sd")] | None = None
    """The disk's type: `ssd`, `hdd`, `nvme` or `sd`."""


class Machine(Model):
    """A host that is waiting in Talos's maintenance mode, or a node to adopt. Its key in `machines` is the node's
    name."""

    address: Annotated[addresses.Ipv4Address, Late] = Field(examples=[UNKNOWN_ADDRESS])
    """The machine's IPv4 address, which must be the same before and after it gets its config. Pulumi and the other
    nodes must be able to reach it."""
    ipv6_address: Annotated[addresses.Ipv6Address | None, Late] = Field(default=None, examples=[UNKNOWN_IPV6_ADDRESS])
    """The IPv6 address from which the machine calls the other nodes. A dual-stack cluster requires it. Talostack does
    not give the machine this address."""
    install_disk: Device | None = None
    """The disk on which to install Talos. The installation erases it. It has an effect only at the first
    installation."""
    install_disk_selector: DiskSelector | None = None
    """Selects the installation disk by its properties, in place of `installDisk`. Use it if device names vary between
    boots or hosts."""
    cert_fingerprint: Annotated[Annotated[fields.Text, AfterValidator(_fingerprint)] | None, Late] = None
    """The certificate fingerprint that the machine's console shows in maintenance mode. If you set it, Talostack sends
    the config only to a machine with this certificate. The fingerprint changes at each boot, and is used only until the
    machine has its config."""
    uuid: Annotated[Uuid | None, Late] = None
    """The machine's SMBIOS UUID. If you set it, Talostack refuses any other machine at the address."""
    config: OwnConfig = None
    """A complete machine config for this machine. It replaces the generated config, and the patches of the cluster and
    the pool."""
    config_patches: Patches = Field(default=[])
    """Machine config patches for this machine, which are applied after the pool's."""
    other_format: fields.Unique[fields.GeneratedKind] = Field(default=[])
    """Further sections that this machine keeps in the other format, in addition to the pool's `otherFormat`."""

    @property
    def disk_selector(self) -> dict[str, str] | None:
        """The installDiskSelector as Talos spells it."""
        selector = self.install_disk_selector
        return selector.model_dump(by_alias=True, exclude_none=True) if selector else None


class Vip(Model):
    """A virtual IP for the Kubernetes API, which one control plane holds at a time. The control planes must be
    `machines` on one layer 2 network."""

    address: addresses.Ipv4Address = Field(examples=["192.0.2.10"])
    """An unused address on the control planes' network. Fixed at creation."""
    interface: Link | None = None
    """The network interface that holds the address. Set it if the machines have several."""
    dhcp: fields.Flag = True
    """Whether that interface gets its own address by DHCP. If not, give it a static address in each machine's
    `configPatches`."""


class MetalTraits(SourceTraits):
    name, key, inputs = METAL, "machines", ("platform", "vip")
    mode = "metal"
    rebuilt_by_reset = True
    provides_endpoint = False

    def platform(self, pool: "Pool") -> str:
        return pool.platform

    def address_range(self, spec: "ClusterSpec", node: "Node") -> str | None:
        return f"{node.machine.address}/32" if node.machine and node.machine.address != UNKNOWN_ADDRESS else None

    def personalise(self, config: "MachineConfig", node: "Node", address: str) -> "MachineConfig":
        assert node.machine
        return config.with_install_disk(node.machine.install_disk, node.machine.disk_selector)

    def check(self, spec: "ClusterSpec", nodes: "list[Node]") -> Iterator[Problem]:
        yield from _check_machines(spec, nodes)
        if spec.control_plane.machines and (vip := spec.control_plane.vip):
            yield from _check_address(spec, (*VIP, "address"), vip.address)
        elif spec.control_plane.machines and not spec.kubernetes.endpoint:
            cause = "control planes on machines need an address for the API"
            fix = "Add it, such as vip: {address: 192.0.2.10}, or name your load balancer as kubernetes.endpoint"
            yield Problem(VIP, cause, fix, (("kubernetes", "endpoint"),))


def _check_machines(spec: "ClusterSpec", nodes: "list[Node]") -> Iterator[Problem]:
    taken: dict[str, Path] = {}
    if vip := spec.control_plane.vip:
        taken[vip.address] = (*VIP, "address")
    for node in nodes:
        if not (machine := node.machine):
            continue
        for key, value in {
            "address": machine.address,
            "ipv6Address": machine.ipv6_address,
            "uuid": machine.uuid,
        }.items():
            path, is_known = (*node.path, key), value not in (UNKNOWN_ADDRESS, UNKNOWN_IPV6_ADDRESS)
            if value and is_known and (other := taken.setdefault(value, path)) != path:
                yield Problem(path, f"{format_path(other)} is {value} too", "List each machine once", (other,))
        disk, selector = (*node.path, "installDisk"), (*node.path, "installDiskSelector")
        if machine.install_disk and machine.install_disk_selector:
            yield Problem(disk, "Talos would ignore it, and go by installDiskSelector", "Give one of the two")
        elif machine.install_disk_selector and not machine.install_disk_selector.model_fields_set:
            keys = ("size", "model", "serial", "wwid", "busPath", "type")
            related = tuple((*selector, key) for key in keys)
            yield Problem(selector, "it is empty, so any disk might be erased", "Say which, such as by serial", related)
        elif not (machine.install_disk or machine.install_disk_selector or spec.adoption):
            fix = "Pick one from `talosctl get disks --insecure --nodes ADDRESS`"
            yield Problem(disk, "it or installDiskSelector is required", fix, (selector,))
        yield from _check_address(spec, (*node.path, "address"), machine.address)
        if machine.ipv6_address:
            yield from _check_address(spec, (*node.path, "ipv6Address"), machine.ipv6_address)


def _check_address(spec: "ClusterSpec", path: Path, address: str) -> Iterator[Problem]:
    proxy = spec.talos.proxy
    for other, ranges in spec.kubernetes.ranges.items():
        if covered(address, ranges):
            cause = f"{address} lies in {format_path(other)}, so Talos would not use it"
            yield Problem(path, cause, "Change that range", (other,))
    if (proxy.http or proxy.https) and not covered(address, proxy.no_proxy):
        # If no_proxy were computed from the machines, each new one would change it, and reboot all the others.
        cause = f"nodes would send their calls for {address} to the proxy"
        yield Problem(("talos", "proxy", "noProxy"), cause, "Add the machines' range", (path,))
