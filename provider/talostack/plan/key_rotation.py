"""Decides how far the rotation of the API servers' keys has come, and refuses what would lose a key in use.

The control planes' configs show the progress. Each of them holds, at any moment, every key that any of them uses.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from talostack.machineconfig import keys
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import KINDS, SECRETS_KEY, KeyKind, Keyring
from talostack.plan.node_plan import DesiredNode
from talostack.plan.observed import ObservedCluster
from talostack.spec import versions
from talostack.spec.problems import Problem

_NEEDED = versions.format_series(keys.FIRST_TALOS)


def control_plane_configs(live: ObservedCluster) -> dict[str, MachineConfig]:
    return {name: seen.config for name, seen in live.machines.items() if not seen.config.is_worker}


def keyrings(kind: KeyKind, live: ObservedCluster) -> list[Keyring]:
    return list(filter(None, map(kind.read, control_plane_configs(live).values())))


@dataclass(frozen=True, repr=False)
class KeyHistory:
    """The keys of one kind that the stack holds."""

    kind: KeyKind
    desired: int
    """The declared generation. Its key is created only when the rotation starts."""
    keys: dict[int, str]
    """By generation. The lowest is that of the secrets bundle."""

    @property
    def first(self) -> int:
        return min(self.keys)

    @property
    def retired(self) -> list[str]:
        return [key for generation, key in self.keys.items() if generation != self.desired]

    def is_unfinished(self, live: ObservedCluster) -> bool:
        if self.desired not in self.keys or self.kind.name in live.rotating_keys:
            return True
        key, retired = self.keys[self.desired], self.retired
        rings = map(self.kind.read, control_plane_configs(live).values())
        return any(ring is None or ring.current != key or ring.without(retired) != ring for ring in rings)

    def reached(self, live: ObservedCluster) -> int:
        """Returns the generation of the last rotation that has ended: the oldest whose key is still accepted."""
        if not self.is_unfinished(live):
            return self.desired
        rings = keyrings(self.kind, live)
        accepted = (number for number, key in self.keys.items() if any(ring.accepts(key) for ring in rings))
        return min(accepted, default=self.first)

    def unknown_key(self, live: ObservedCluster) -> str | None:
        """Returns a key that a control plane uses and the stack lacks."""
        used = (ring.current for ring in keyrings(self.kind, live))
        return next((key for key in used if key not in self.keys.values() and self.kind.is_usable(key)), None)


def with_current_keys(
    config: MachineConfig, name: str, kinds: Collection[str], running: Mapping[str, MachineConfig]
) -> MachineConfig:
    """Returns a control plane's config with the keys that it has now, or with another's if it is new."""
    source = running.get(name) or next(iter(running.values()), config)
    for kind in kinds:
        config = KINDS[kind].copy(config, source)
    return config


def why_it_waits(kinds: Collection[str], live: ObservedCluster) -> str | None:
    if KINDS.keys().isdisjoint(kinds):
        return None
    old = sorted(n for n in control_plane_configs(live) if not keys.can_hold_several(live.machines[n].version))
    return f"{old[0]} has to get Talos {_NEEDED} first. Run `pulumi up` once more afterwards" if old else None


def refusals(nodes: Sequence[DesiredNode], kinds: Collection[str], live: ObservedCluster) -> Iterator[Problem]:
    """`kinds` are the rotations that are due or under way."""
    control_planes, running = [node for node in nodes if node.control_plane], control_plane_configs(live)
    # Adoption has its own refusal.
    running = {name: config for name, config in running.items() if name not in live.to_adopt}
    for kind in KINDS.values():
        if kind.name in kinds:
            yield from _impossible(kind, control_planes, live)
        elif problem := next(filter(None, (_lost(kind, node, running) for node in control_planes)), None):
            yield problem


def _impossible(kind: KeyKind, control_planes: Sequence[DesiredNode], live: ObservedCluster) -> Iterator[Problem]:
    old = next((n.software.version for n in control_planes if not keys.can_hold_several(n.software.version)), None)
    if old and kind.name in live.rotating_keys:
        cause = f"the {kind.title} is being rotated, and Talos {old} cannot read a config with both keys"
        yield Problem(("talos", "version"), cause, f"Keep the control planes on {_NEEDED} until the rotation has ended")
    elif old:
        cause = f"Talos {old} cannot accept the old and the new {kind.title} together"
        yield Problem(kind.field, cause, f"Upgrade the control planes to Talos {_NEEDED} or later, or put this back")
    for name, config in control_plane_configs(live).items():
        if kind.read(config) is None:
            cause = f"the {kind.document} of {name} is more than a list of keys for Secrets, or it has no key"
            yield Problem(kind.field, cause, "Put this back, and rotate the key by hand")
            return


def _lost(kind: KeyKind, node: DesiredNode, running: Mapping[str, MachineConfig]) -> Problem | None:
    """Returns a problem if the node's declared config lacks a key that the cluster depends on."""
    if not (node.config and node.name in running):
        return None
    now, desired = kind.read(running[node.name]), kind.read(node.config)
    if now and desired and not desired.accepts(now.current):
        cause = f"{node.name} has another {kind.title} than this generation's"
        return Problem(kind.field, cause, "If you lowered it, put it back. If you changed the key by hand, raise it")
    if kind is not SECRETS_KEY or not _drops_a_provider(running[node.name], node.config):
        return None
    if any(config.restore_mark for config in running.values()):
        cause = "a restore has not ended, and the Secrets may still be under the backup's key"
        return Problem((), cause, "Run the same `talostack restore` again")
    cause = f"{node.name} would lose a key that Secrets may still be under"
    by_hand = "move the Secrets and the nodes off it by hand first"
    return Problem(kind.field, cause, f"Put the patch with that key back, or {'raise this' if now else by_hand}")


def _drops_a_provider(running: MachineConfig, desired: MachineConfig) -> bool:
    """Settings that are more than a list of keys are the user's to edit, but not to lose as a whole."""
    now, then = SECRETS_KEY.read(running), SECRETS_KEY.read(desired)
    if now is None:
        return bool(then and running.of_kind(SECRETS_KEY.document))
    if then:
        return not all(map(then.accepts, now.accepted))
    return not {key.rpartition(":")[2] for key in now.accepted} <= set(desired.flatten().values())
