"""Decides what a restore has to do about keys that differ between the backup and the cluster."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from talostack.backup.rules.restore import Observation
from talostack.backup.stored import Contents
from talostack.errors import TalostackError
from talostack.machineconfig import keys
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import AGGREGATOR_CA, KINDS, SECRETS_KEY, SERVICE_ACCOUNT_KEY, KeyKind, Keyring
from talostack.spec import versions


@dataclass(frozen=True, repr=False)
class KeyWork:
    """A restore never brings a retired key back into use. It only reads the backup's Secrets with one."""

    contract: str
    secrets_key: Keyring | None = None
    """What the control planes have in the end. None if they keep what they have."""
    borrowed: tuple[str, ...] = ()
    """The backup's other keys for Secrets."""
    signers: tuple[KeyKind, ...] = ()
    """The other kinds of key that have been rotated."""


def in_snapshot(secrets: str, configs: Collection[MachineConfig]) -> list[str]:
    """Returns the control planes' keys for Secrets, unless they are just those of the bundle."""
    found = list(dict.fromkeys(key for ring in map(SECRETS_KEY.read, configs) if ring for key in ring.accepted))
    return found if found and found != list(SECRETS_KEY.in_bundle(secrets).accepted) else []


def work(
    backup: Contents,
    current: str,
    rotated: Collection[str],
    declared: Iterable[MachineConfig],
    contract: str,
    seen: Iterable[Observation],
) -> KeyWork | None:
    """Returns None if the backup and the cluster have the same keys.

    `current` is the state's bundle, `rotated` are the kinds of which it has a later key, and `declared` are the configs
    of the last update.
    """
    saved = backup.bundle
    signers = tuple(
        kind
        for kind in (SERVICE_ACCOUNT_KEY, AGGREGATOR_CA)
        if kind.name in rotated or kind.in_bundle(saved) != kind.in_bundle(current)
    )
    ring: Keyring | None = SECRETS_KEY.in_bundle(current)
    if SECRETS_KEY.name not in rotated:  # A patch may set keys of its own.
        ring = next((SECRETS_KEY.read(config) for config in declared if not config.is_worker), ring)
    needed = backup.keys or SECRETS_KEY.in_bundle(saved).accepted
    borrowed = tuple(key for key in needed if ring and not ring.accepts(key))
    # A survivor keeps its config, which may be from a rotation that a recovered state knows nothing of.
    surviving = (each.secrets_key for each in seen if each.declared and each.secrets_key)
    has_moved_on = any(ring and not ring.accepts(each.current) for each in surviving)
    ring = ring if borrowed or has_moved_on or SECRETS_KEY.name in rotated else None
    return KeyWork(contract, ring, borrowed, signers) if ring or signers else None


def rotation_warning(saved: Mapping[str, int], current: Mapping[str, int]) -> str | None:
    """Compares the generations of the backup and of the state. Returns a warning, or raises."""
    gaps = {kind: current.get(name, 1) - saved.get(name, 1) for name, kind in KINDS.items()}
    if newer := [kind.title for kind, gap in gaps.items() if gap < 0]:
        raise TalostackError(
            f"The backup has a newer {newer[0]} than the state, whose key is retired. Nothing was changed. "
            "Use the latest state, or rebuild it from this backup with `talostack recover`."
        )
    if gaps[SERVICE_ACCOUNT_KEY]:
        return "The backup is from before a rotation of the service account key, so its Secrets get new tokens."
    return None


def require_room(needed: KeyWork, seen: Sequence[Observation], declared: str) -> None:
    """Raises if a control plane could not hold the backup's key beside its own. A new one runs `declared`."""
    oldest = min((each.talos or declared for each in seen if each.declared), key=versions.parse)
    if needed.borrowed and not keys.can_hold_several(oldest):
        raise TalostackError(
            f"The backup's Secrets are under another key, and a control plane would run Talos {oldest}, which cannot "
            f"hold both. Nothing was changed. Declare Talos {versions.format_series(keys.FIRST_TALOS)} or later and "
            "stop that control plane, or take a newer backup."
        )
