"""Reads and compares the keys of a config's volumes, in either of the two places that Talos has for them.

Talos encrypts only an empty volume, and opens an encrypted one only with a key that is in the same slot as before.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from talostack.machineconfig import partitions
from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import Document, dig, format_scalar, is_true, with_value
from talostack.spec.layouts import lookup
from talostack.spec.layouts.layout import Group

STATE, EPHEMERAL = "STATE", "EPHEMERAL"
NODE_ID, KMS, STATIC = "nodeID", "kms", "static"
SYSTEM_DISK = "system_disk"
OLDER_PLACE = "machine.systemDiskEncryption"
# Talos gives the volume of each of these kinds an id with this prefix.
_PREFIXES = {"VolumeConfig": "", "UserVolumeConfig": "u-", "RawVolumeConfig": "r-", "SwapVolumeConfig": "s-"}
_WAY_OUT = re.compile(
    r"machine\.(env|time|network\.(nameservers|extraHostEntries))\b"
    r"|(Environment|Resolver|StaticHost|TimeSync|TrustedRoots)Config\b"
)


class Key(NamedTuple):
    """What decides whether a key opens a slot."""

    slot: str
    kind: str
    value: str
    """A passphrase, or a KMS's host and port."""
    is_locked_to_state: bool

    @classmethod
    def of(cls, entry: Any) -> "Key":
        # Of several kinds in one entry, Talos takes the first in this order.
        kind = next((kind for kind in (STATIC, NODE_ID, KMS) if dig(entry, kind) is not None), "tpm")
        value = format_scalar(dig(entry, STATIC, "passphrase") or "")
        if kind == KMS:
            endpoint = str(dig(entry, KMS, "endpoint"))
            value = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").netloc.lower().removesuffix(":443")
        return cls(format_scalar(dig(entry, "slot") or 0), kind, value, is_true(dig(entry, "lockToState")))


def system_volumes(config: MachineConfig) -> list[str]:
    """Returns the partitions that a rebuild makes anew."""
    return [STATE, EPHEMERAL, *partitions.requested(config)]


def disk_selector(config: MachineConfig, volume: str) -> str:
    return str(dig(_document(config, volume), "provisioning", "diskSelector", "match") or SYSTEM_DISK).strip()


def settings(config: MachineConfig, volume: str) -> dict[str, Any]:
    """Returns a system volume's section `encryption`, which is empty if it has none."""
    return _document(config, volume).get("encryption") or dig(config.get(OLDER_PLACE), volume.lower()) or {}


def keys(config: MachineConfig) -> dict[str, frozenset[Key]]:
    """Returns the keys of every volume that the config has, by the volume's id. A plain volume has none."""
    others = (each for each in config.of_kind(*_PREFIXES) if each.get("name") not in partitions.NAMES)
    found = {_PREFIXES[each["kind"]] + str(each.get("name")): each.get("encryption") for each in others}
    found |= {name: settings(config, name) for name in system_volumes(config)}
    return {name: frozenset(map(Key.of, dig(section, "keys") or ())) for name, section in found.items()}


def need_rebuild(old: MachineConfig, new: MachineConfig) -> list[str]:
    """Returns the system volumes that were made under the old config, and that the new one could not mount."""
    before, after = keys(old), keys(new)
    both = (name for name in system_volumes(new) if name in before)
    return [name for name in both if before[name] != after[name] and not before[name] & after[name]]


def lose_every_key(old: MachineConfig, new: MachineConfig) -> list[str]:
    """Returns the volumes that stay encrypted, but keep none of their keys."""
    before, after = keys(old), keys(new)
    return [name for name in after if before.get(name) and after[name] and not before[name] & after[name]]


def remaining_keys(old: MachineConfig, new: MachineConfig) -> dict[str, frozenset[Key]]:
    """Returns the keys that stay, for each volume from which the new config takes some but not all."""
    before, after = keys(old), keys(new)
    losing = (name for name in after if name in before and before[name] - after[name] and before[name] & after[name])
    return {name: before[name] & after[name] for name in losing}


def opened_only_by(config: MachineConfig, kind: str) -> list[str]:
    every = keys(config)
    return [name for name in system_volumes(config) if {key.kind for key in every[name]} == {kind}]


def may_not_boot_again(config: MachineConfig) -> bool:
    """Returns whether STATE's KMS may be reachable only through settings that are stored in STATE.

    The first boot has them from its first config, so it succeeds where every later one would fail.
    """
    if STATE not in opened_only_by(config, KMS):
        return False
    return any(lookup.is_in(path, Group.NETWORK) or _WAY_OUT.match(path) for path in config.flatten())


def keeping_encryption(config: MachineConfig, running: MachineConfig) -> MachineConfig:
    """Returns the config with the running encryption of every system volume, if it could not mount one of them."""
    if not need_rebuild(running, config):
        return config
    config = config.with_values({OLDER_PLACE: running.get(OLDER_PLACE)})
    for volume in system_volumes(config):
        theirs = _document(running, volume)
        config = _with_section(config, volume, theirs.get("encryption"), keeps_document=bool(theirs))
    return config


def with_settings(config: MachineConfig, volume: str, section: dict[str, Any], *, in_document: bool) -> MachineConfig:
    """Replaces a system volume's encryption. It goes into a document if it is asked to, or is in one already."""
    older = {name: each for name, each in (config.get(OLDER_PLACE) or {}).items() if name != volume.lower()}
    if in_document or _document(config, volume).get("encryption"):
        return _with_section(config.with_values({OLDER_PLACE: older or None}), volume, section, keeps_document=True)
    return config.with_values({OLDER_PLACE: older | {volume.lower(): section}})


def _document(config: MachineConfig, volume: str) -> Document:
    return next((each for each in config.of_kind("VolumeConfig") if each.get("name") == volume), {})


def _with_section(config: MachineConfig, volume: str, section: Any, *, keeps_document: bool) -> MachineConfig:
    old = _document(config, volume)
    if not (old or section):
        return config
    heading = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": volume}
    new = with_value(old or heading, ("encryption",), section or None)
    if keeps_document or new.keys() - heading.keys():
        return config.with_document(new)
    return MachineConfig([each for each in config.documents if each is not old])
