"""Detects a state that has missed a change of its cluster.

A run that changes something raises the serial, first in its state and then in the cluster. So a current state may be
ahead, as after a kill or a restore, but never behind. Two copies can reach the same number, so each number has a random
token.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.errors import BadInput
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig

OLDER = "This state is older than the cluster"
# How many tokens the state keeps. A cluster that is further behind was restored from a backup.
REMEMBERED = 32
_IN_THE_CLOUD = ("antiAffinity", "dataVolumes", "extraNetworks", "addressPairs")


class StateIsOlder(BadInput):
    """The cluster has changed in a run that this state has not seen."""


@dataclass(frozen=True)
class Serial:
    number: int = 0
    tokens: list[str] = field(default_factory=list)
    """The tokens of the latest numbers, oldest first."""
    cloud: str = ""
    """See `cloud_digest`. Empty if it is not known."""
    is_pending: bool = False
    """The state was recovered while the cluster was down, and takes the cluster's serial once it is reachable."""

    @classmethod
    def parse(cls, annotation: str | None) -> "Serial":
        number, _, token = (annotation or "").partition("-")
        is_ours = number.isascii() and number.isdigit() and len(number) < 19 and token
        return cls(int(number), [token]) if is_ours else cls()

    @property
    def annotation(self) -> str | None:
        return f"{self.number}-{self.tokens[-1]}" if self.tokens else None

    def raised(self, token: str) -> "Serial":
        return replace(self, number=self.number + 1, tokens=[*self.tokens, token][-REMEMBERED:])


def require_current(saved: Serial, observed: Serial) -> None:
    behind = saved.number - observed.number
    if saved.is_pending or not observed.tokens or behind >= len(saved.tokens):
        return
    if behind < 0:
        numbers = f"serial {observed.number} there, {saved.number} here"
        found = f"another copy of it has changed the cluster since ({numbers})"
    elif saved.tokens[-1 - behind] != observed.tokens[-1]:
        found = f"it has diverged from another copy, which has changed the cluster since (at serial {observed.number})"
    else:
        return
    fix = "Use the latest state, or run `talostack recover` to bring this one up to date."
    raise StateIsOlder(f"{OLDER}: {found}. No node was changed. {fix}")


def following(saved: Serial, observed: Serial | None, cloud: str, *, is_recovery: bool) -> Serial:
    """Returns the serial to save after a run that changes nothing. `observed` is None for an unreachable cluster."""
    if is_recovery or saved.is_pending:
        saved = observed or Serial(is_pending=True)
    return replace(saved, cloud=cloud)


def unknown_cas() -> StateIsOlder:
    return StateIsOlder(
        f"{OLDER}, or another cluster has its addresses: Talos and Kubernetes both answer with CAs that it does not "
        "have. No node was changed. If another copy has rotated them, use that state, or give `talostack recover` a "
        "backup from after the rotation. If they were rotated by hand, give the new ones as talos.secretsBundle, and "
        "raise their generations."
    )


def cloud_digest(inputs: Mapping[str, Any]) -> str:
    """Returns a digest of the inputs whose change shows on no node, and so in no plan."""
    pools = {"/controlPlane": inputs.get("controlPlane"), **(inputs.get("workers") or {})}
    found = {f"{name}.{key}": pool[key] for name, pool in pools.items() for key in _IN_THE_CLOUD if dig(pool, key)}
    return short_digest(json.dumps([inputs.get("openstack"), found], sort_keys=True, default=str))
