"""Puts `diskEncryption` into a config, and finds the patches that work against it.

The keys go in after the patches, because only then is it known which partitions hold a part of EPHEMERAL.
"""

import hmac
from collections.abc import Iterator
from typing import Any

from talostack.machineconfig import volume_keys
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.partitions import ETCD
from talostack.machineconfig.volume_keys import EPHEMERAL, STATE, Key
from talostack.spec import bundle, encryption, versions
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import Keys, dig
from talostack.spec.layouts import lookup
from talostack.spec.pools import Pool

# Every generated passphrase depends on this text. With another, no node's EPHEMERAL would open.
_PURPOSE = b"talostack disk encryption"
_NO_VOLUME = "disk.serial == ''"


def passphrase(spec: ClusterSpec, secrets: str) -> str:
    """Derives the generated key from `cluster.secret`, which no rotation changes, and backups and join tokens hold.

    Every worker's config has it, so it is no secret from them. What guards a disk is the salt that Talos adds to a key
    that is locked to STATE: it is random, and stored only in that node's STATE.
    """
    token = spec.join_token
    secret = token.worker_secrets["cluster.secret"] if token else dig(bundle.parse(secrets), "cluster", "secret")
    return hmac.new(str(secret).encode(), _PURPOSE, "sha256").hexdigest()


def encrypted(config: MachineConfig, spec: ClusterSpec, pool: Pool, contract: str, secrets: str) -> MachineConfig:
    """Gives each system volume its key in slot 0. A patch's options and its keys in other slots stay."""
    for volume, key in _entries(config, spec, pool, contract, secrets).items():
        section = volume_keys.settings(config, volume)
        theirs = section.get("keys") or []
        # A patch that takes the slot keeps it, so that `flaws` can refuse it.
        keys = theirs if any(Key.of(each).slot == Key.of(key).slot for each in theirs) else [key, *theirs]
        is_older = versions.series(contract) < encryption.LOCKS_TO_STATE and volume in (STATE, EPHEMERAL)
        section = section | {"provider": "luks2", "keys": keys}
        config = volume_keys.with_settings(config, volume, section, in_document=not is_older or "lockToState" in key)
    return config


def flaws(config: MachineConfig, spec: ClusterSpec, pool: Pool, contract: str, secrets: str) -> Iterator[Flaw]:
    """Checks a config that `encrypted` has returned."""
    found, ours = volume_keys.keys(config), _entries(config, spec, pool, contract, secrets)
    for volume, entry in ours.items():
        if Key.of(entry) not in found[volume]:
            cause = f"it gives {volume} another key in slot 0, which diskEncryption uses"
            yield Flaw(cause, "Remove that key, or move it to another slot", _places(volume))
        if _may_be_on_data_volume(config, pool, volume):
            cause = f"{volume} may go on a data volume, where a rebuilt server could not open it"
            fix = f"Use ephemeralDisk, or end the selector with `&& {_NO_VOLUME}`, which no Cinder volume matches"
            yield Flaw(cause, fix, (("VolumeConfig", "provisioning", "diskSelector"),))
    if ours and any(key.kind == volume_keys.STATIC for key in found[STATE]):
        cause = "it gives STATE a passphrase, which Talos would write on the same disk, unencrypted"
        yield Flaw(cause, "Remove that key", _places(STATE))


def etcd_in_clear(config: MachineConfig) -> Iterator[Flaw]:
    """Finds patches that encrypt EPHEMERAL, but not the partition to which they move etcd's data."""
    found = volume_keys.keys(config)
    if found[EPHEMERAL] and ETCD in found and not (found[ETCD] or config.is_worker):
        cause = "etcd's data is on a partition of its own, which the encryption of EPHEMERAL does not cover"
        yield Flaw(cause, "Give ETCD keys too, or use talos.diskEncryption", (("VolumeConfig", "provisioning"),))


def _entries(config: MachineConfig, spec: ClusterSpec, pool: Pool, contract: str, secrets: str) -> dict[str, Any]:
    """Returns each volume's key, as Talos spells it."""
    if not (settings := encryption.of_pool(spec, pool)):
        return {}
    entries: dict[str, dict[str, Any]] = {
        encryption.NODE_ID: {"nodeID": {}},
        encryption.KMS: {"kms": {"endpoint": settings.kms_endpoint}},
        encryption.GENERATED: {"static": {"passphrase": passphrase(spec, secrets)}, "lockToState": True},
    }
    kinds = dict.fromkeys(volume_keys.system_volumes(config), settings.ephemeral_key(contract))
    return {volume: {"slot": 0} | entries[kind] for volume, kind in (kinds | {STATE: settings.state_key}).items()}


def _may_be_on_data_volume(config: MachineConfig, pool: Pool, volume: str) -> bool:
    if not pool.data_volumes or (volume == EPHEMERAL and pool.ephemeral_disk):
        return False
    selector = volume_keys.disk_selector(config, volume).replace('"', "'")
    return selector != volume_keys.SYSTEM_DISK and not selector.endswith(_NO_VOLUME)


def _places(volume: str) -> tuple[Keys, ...]:
    return ("VolumeConfig", "encryption", "keys"), (*lookup.split(volume_keys.OLDER_PLACE), volume.lower(), "keys")
