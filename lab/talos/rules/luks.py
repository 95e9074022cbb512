"""How Talos encrypts and opens a volume, and brings its key slots in line with the config."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from lab.talos.config import Json, MachineConfig, dig

_KINDS = ("static", "nodeID", "kms", "tpm")
_NO_HANDLER = "no handlers available to get encryption keys from"


class Locked(Exception):
    """The volume cannot be mounted. The message is Talos's."""


class Key(NamedTuple):
    kind: str
    value: str
    salt: str


@dataclass
class Content:
    """What a partition holds that is not empty."""

    slots: dict[int, Key] = field(default_factory=dict)
    """Empty for a plain filesystem."""


@dataclass(frozen=True)
class Machine:
    """Where the keys come from."""

    uuid: str
    salt: str | None
    """None while STATE is not open."""
    ask_kms: Callable[[str], str]
    """Returns the name of the KMS that answers at an endpoint, or raises Locked."""


def settings_of(config: MachineConfig, label: str) -> Json:
    document = config.document("VolumeConfig", label)
    older = config.get(f"machine.systemDiskEncryption.{label.lower()}", {})
    return document["encryption"] if dig(document, "encryption.provider") == "luks2" else dict(older)


def open_volume(label: str, content: Content | None, settings: Json, machine: Machine) -> tuple[Content, Json]:
    """Returns what the partition holds afterwards, and the fields of its VolumeStatus. An empty one is formatted."""
    if not settings:
        if content and content.slots:
            raise Locked("filesystem type mismatch: luks != xfs")
        return Content(), {}
    if content and not content.slots:
        raise Locked("block dev type mismatch: xfs != luks")
    entries = {int(entry.get("slot", 0)): entry for entry in settings.get("keys") or ()}
    keys, errors = {}, {}
    for slot, entry in sorted(entries.items()):
        try:
            keys[slot] = _key(label, entry, machine)
        except Locked as error:
            errors[slot] = str(error)
    slots = content.slots if content else keys
    used = next((slot for slot, key in keys.items() if slots.get(slot) == key), None)
    if used is None:
        doing = "opening encrypted" if content else "formatting and encrypting"
        reasons = "; ".join(errors.get(slot, "encryption key rejected") for slot in sorted(entries))
        raise Locked(f"error {doing} volume: {_NO_HANDLER}: {reasons}")
    for slot, key in keys.items():
        # Talos keeps a slot whose token the KMS cannot unseal.
        if slot in slots and slots[slot].kind == key.kind == "kms" and slots[slot].value != key.value:
            errors[slot] = f"failed to unseal KMS passphrase, slot {slot}"
    synced = keys | {n: slots[n] for n in errors if n in slots}
    failed = [f"error {'updating' if n in slots else 'adding'} key slot {n} *keys.Handler: {errors[n]}" for n in errors]
    return Content(synced), {
        "encryptionProvider": "luks2",
        "encryptionFailedSyncs": failed,
        "configuredEncryptionKeys": sorted(set(map(_kind, entries.values()))),
        "encryptionLockedToState": bool(keys[used].salt),
        "encryptionSlot": used,
    }


def _kind(entry: Json) -> str:
    return next(kind for kind in _KINDS if entry.get(kind) is not None)


def _key(label: str, entry: Json, machine: Machine) -> Key:
    kind, uuid = _kind(entry), machine.uuid
    if kind == "tpm":
        raise Locked("error opening TPM device: no such file or directory")
    if kind == "nodeID" and (not uuid or max(map(uuid.count, uuid)) > len(uuid) // 2):
        raise Locked(f"machine UUID {uuid} entropy check failed" if uuid else "machine UUID is not populated")
    if entry.get("lockToState") and machine.salt is None:
        raise Locked("failed to get disk encryption key salt: encryption salt not available")
    if kind == "kms":
        endpoint = str(dig(entry, "kms.endpoint", ""))
        value = machine.ask_kms(endpoint if re.match(r"\w+://", endpoint) else f"grpc://{endpoint}") + uuid
    else:
        value = uuid + label if kind == "nodeID" else str(dig(entry, "static.passphrase", ""))
    return Key(kind, value, (machine.salt or "") if entry.get("lockToState") else "")
