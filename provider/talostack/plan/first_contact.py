"""Decides whether the machine at an address may receive a node's config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from talostack.machineconfig import known_fields
from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import MachineConfig
from talostack.plan.disks import Disk
from talostack.plan.node_work import secure_boot_refusal
from talostack.spec import sizes, versions
from talostack.spec.nodes import Node
from talostack.spec.problems import Invalid

# Talos checks the Kubernetes version of a config from this release on.
_CHECKS_KUBERNETES = (1, 11)
_TRANSPORTS = {"nvme": "nvme", "sd": "mmc"}

SECURE_BOOT = "secureBoot"

_LOST_STATE = "If you lost this cluster's state, run `talostack recover`"


@dataclass(frozen=True)
class Waiting:
    """A machine in maintenance mode."""

    uuid: str
    version: str | None
    """None before Talos 1.10, which does not report it."""
    disks: tuple[Disk, ...]
    fingerprint_matches: bool = True
    since: str = ""
    """When it booted."""
    secure_boot: bool = False


@dataclass(frozen=True)
class Ours:
    """A node of this cluster."""

    name: str | None
    claimant: str | None = None
    is_direct: bool = True
    """False if only the control planes reach it."""


@dataclass(frozen=True)
class Foreign:
    """A node of another cluster."""


@dataclass(frozen=True)
class Unreachable:
    error: str


Finding = Waiting | Ours | Foreign | Unreachable


@dataclass(frozen=True)
class Expected:
    name: str
    address: str
    contract: str
    kubernetes: str
    claimant: str | None = None
    uuid: str | None = None
    fingerprint: str | None = None
    disk: str | None = None
    selector: dict[str, str] | None = None
    own_address: str | None = None
    """The machine's own address, if `address` is a floating IP."""
    installer: str = ""
    """Empty for a server, whose disk has Talos already."""
    secure_boot: bool = False


def expected_machine(
    node: Node, address: str, boot: Boot, contract: str, kubernetes: str, claimant: str | None
) -> Expected:
    """Returns what a declared machine must look like at its first contact."""
    machine = node.machine
    assert machine
    return Expected(
        node.name,
        address,
        contract,
        kubernetes,
        claimant,
        uuid=machine.uuid,
        fingerprint=machine.cert_fingerprint,
        disk=machine.install_disk,
        selector=machine.disk_selector,
        installer=boot.installer,
        secure_boot=boot.secure_boot,
    )


class Objection(Invalid):
    def __init__(self, key: str, cause: str, fix: str) -> None:
        """`key` is the input that is at fault: the machine's, or its pool's `secureBoot`."""
        super().__init__(cause, fix)
        self.key = key


def objection(expected: Expected, found: Finding) -> Objection | None:
    address = expected.address
    match found:
        case Unreachable():
            fix = "Boot it from a Talos image into maintenance mode, and check the address and that port 50000 is open"
            return Objection("address", f"Talos does not answer at {address} ({found.error})", fix)
        case Foreign():
            fix = "Check the address. To reuse the machine, reset it with that cluster's credentials. " + _LOST_STATE
            return Objection("address", f"the machine at {address} belongs to another cluster", fix)
        case Ours() if found.name != expected.name:
            fix = "Check the address. To rename a machine, remove it in one `pulumi up`, and add it in the next"
            return Objection("address", f"the machine at {address} is this cluster's node {found.name}", fix)
        case Ours() if found.claimant not in (None, expected.claimant):
            fix = "If you renamed or moved the component, give it an alias to what it was. " + _LOST_STATE
            return Objection("address", f"another stack or component manages the machine at {address}", fix)
        case Waiting():
            return (
                _identity(expected, found)
                or _version(expected, found)
                or _disk(expected, found.disks)
                or _firmware(expected, found)
            )
    return None


def _identity(expected: Expected, found: Waiting) -> Objection | None:
    if expected.uuid not in (None, found.uuid.lower()):
        cause = f"another machine answers at {expected.address}: its UUID is {found.uuid or 'unknown'}"
        return Objection("uuid", cause, "Check the address")
    if not found.fingerprint_matches:
        cause = f"the machine at {expected.address} has a certificate with another fingerprint"
        return Objection("certFingerprint", cause, "Read its console again, as each boot makes a new one")
    return None


def _version(expected: Expected, found: Waiting) -> Objection | None:
    """Checks the Talos that the machine booted, as that one reads the config before it installs another."""
    if found.version is None:
        return None
    series = versions.series(found.version)
    if series < versions.series(expected.contract):
        cause = f"cannot read configs of the contract {expected.contract}"
    elif series >= _CHECKS_KUBERNETES and not versions.supports(found.version, expected.kubernetes):
        cause = f"refuses a config for Kubernetes {expected.kubernetes}"
    else:
        return None
    return _boot_another(found.version, cause)


def too_old_for(config: MachineConfig, found: Finding) -> Objection | None:
    """Objects if the booted Talos does not know a field. A patch may need a newer Talos than the contract."""
    if isinstance(found, Waiting) and found.version and (names := known_fields.unknown_to(found.version, config)):
        return _boot_another(found.version, f"does not know {min(names)}")
    return None


def _boot_another(version: str, cause: str) -> Objection:
    return Objection("address", f"it booted Talos {version}, which {cause}", "Boot it from the declared version")


def _firmware(expected: Expected, found: Waiting) -> Objection | None:
    if refusal := secure_boot_refusal(expected.name, expected.installer, enforced=found.secure_boot):
        return Objection(SECURE_BOOT, refusal.cause, refusal.fix)
    if expected.secure_boot and not found.secure_boot:
        fix = "Turn it on and boot a Secure Boot image, or put the machine in a pool without secureBoot"
        return Objection(SECURE_BOOT, f"{expected.name} has Secure Boot off", fix)
    return None


def _disk(expected: Expected, disks: tuple[Disk, ...]) -> Objection | None:
    usable = [disk for disk in disks if disk.writable and disk.transport]
    listing = "; ".join(map(_describe, usable)) or "none"
    if expected.selector:
        matching = [disk.path for disk in usable if _matches(disk, expected.selector)]
        if len(matching) != 1:
            cause = f"it matches {' and '.join(matching) or 'no disk'}"
            return Objection("installDiskSelector", cause, f"Make it match one of the machine's disks: {listing}")
    elif expected.disk and not any(expected.disk in (disk.path, *disk.symlinks) for disk in disks if disk.writable):
        return Objection("installDisk", f"the machine has no disk {expected.disk}", f"Pick one of its disks: {listing}")
    return None


def _describe(disk: Disk) -> str:
    named = (f"{key} {text}" for key, text in (("model", disk.model), ("serial", disk.serial)) if text)
    facts = [f"{disk.size / 1e9:.0f} GB", *named]
    return f"{disk.path} ({', '.join(facts)})"


def _matches(disk: Disk, selector: Mapping[str, str]) -> bool:
    texts = {"model": disk.model, "serial": disk.serial, "wwid": disk.wwid, "busPath": disk.bus_path}

    def holds(key: str, pattern: str) -> bool:
        if key == "size":
            return bool((condition := sizes.parse_condition(pattern)) and condition.holds_for(disk.size))
        if key == "type" and pattern in _TRANSPORTS:
            return disk.transport == _TRANSPORTS[pattern]
        if key == "type":
            return disk.rotational == (pattern == "hdd")
        return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), texts[key]))

    return all(holds(*each) for each in selector.items())
