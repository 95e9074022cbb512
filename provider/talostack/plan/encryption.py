"""Decides what a change of a node's disk encryption takes, and whether a machine can use its keys."""

from collections import Counter

from talostack.machineconfig import volume_keys
from talostack.machineconfig.config import MachineConfig
from talostack.plan.actions import SpecChange
from talostack.spec.problems import Invalid

# The key of the change among a node's `server_changes`. No MachineSpec holds it: a record would not know the
# encryption of a node that an earlier release, or another tool, gave its config.
ENCRYPTION = "encryption"
_NAMES = {volume_keys.NODE_ID: "nodeId", volume_keys.STATIC: "passphrase"}
# What some firmware reports on every board. Talos accepts it.
_PLACEHOLDER_UUID = "12345678-1234-5678-90ab-cddeefaabbcc"


def change(running: MachineConfig, desired: MachineConfig) -> SpecChange | None:
    """Returns the change, if the desired config can take effect only on empty volumes."""
    if not (volumes := volume_keys.need_rebuild(running, desired)):
        return None

    def describe(config: MachineConfig) -> str:
        keys = volume_keys.keys(config)
        kinds = {name: sorted({_NAMES.get(key.kind, key.kind) for key in keys[name]}) for name in volumes}
        return " and ".join(f"{name} by {'+'.join(kinds[name])}" for name in volumes if kinds[name])

    old, new = describe(running), describe(desired)
    return SpecChange(ENCRYPTION, old, "other keys" if new == old else new)


def needs_uuid(config: MachineConfig) -> bool:
    return bool(volume_keys.opened_only_by(config, volume_keys.NODE_ID))


def uuid_refusal(name: str, uuid: str) -> Invalid | None:
    """Refuses a UUID from which Talos makes no key, as it is mostly one character, or which anyone can guess."""
    if uuid and max(Counter(uuid).values()) <= len(uuid) // 2 and uuid.lower() != _PLACEHOLDER_UUID:
        return None
    cause = f"the firmware of {name} reports {f'the placeholder {uuid} as its' if uuid else 'no'} UUID"
    return Invalid(f"{cause}, so it has no nodeId key", "Set a UUID in its firmware, or give its pool a KMS")
