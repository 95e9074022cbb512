"""The API servers' keys through their generations. A cluster that never rotates one gets none of these children.

A step of its own saves each new key before any node receives it. It is declared only once the rotation can start, so
until then the user may put the generation back.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pulumi

from talostack import codec
from talostack.machineconfig import keys
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import KINDS, KeyKind
from talostack.nodes import tasks
from talostack.plan import key_rotation, wording
from talostack.plan.key_rotation import KeyHistory
from talostack.plan.observed import ObservedCluster
from talostack.plan.rotation import Rotation
from talostack.resources import commands
from talostack.resources.saved_state import SavedState
from talostack.resources.values import created
from talostack.spec.children import Child, Verb
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem, Refused
from talostack.spec.step_names import KEY_SUFFIXES

_BUNDLE = ("talos", "secretsBundle")


@dataclass(frozen=True, repr=False)
class KeyState:
    """Which keys are in effect. The defaults are those of a cluster that has never rotated one."""

    keys: Mapping[str, str] = field(default_factory=dict)
    """Those that replace the first bundle's. By kind, as are the generations."""
    generations: Mapping[str, int] = field(default_factory=dict)
    unfinished: Sequence[str] = ()
    """The kinds whose declared generation has yet to take over."""
    configs: Mapping[str, MachineConfig] = field(default_factory=dict)
    """What the control planes run meanwhile."""
    maybe_in_use: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """If the cluster is unreachable, the keys of rotations that have not ended."""

    def applied_to(self, identity: tasks.Identity) -> tasks.Identity:
        if not self.keys:
            return identity
        secrets = keys.bundle_with(identity.bundle, self.keys)
        return replace(identity, bundle=secrets, generations={**identity.generations, **self.generations})

    def for_node(self, name: str, config: MachineConfig, contract: str) -> MachineConfig:
        """Returns a rendered config with the keys of an unfinished rotation, which only that step may change."""
        if config.is_worker:
            return config
        for kind, later in self.maybe_in_use.items():
            if ring := KINDS[kind].read(config):
                config = KINDS[kind].write(config, ring.accepting(later), contract)
        return key_rotation.with_current_keys(config, name, self.unfinished, self.configs)


@dataclass(repr=False)
class KeyManager:
    """Every key of the kinds whose generation has been raised."""

    parent: pulumi.Resource
    declaration: Declaration
    identity: tasks.Identity
    contract: str
    saved: SavedState
    destroy_marker: pulumi.Resource | None
    histories: list[KeyHistory] = field(default_factory=list)

    async def declare(self) -> "KeyManager | None":
        """Declares the steps of the keys that the state has. Returns None if no generation has been raised."""
        for kind in KINDS.values():
            first, existing = self.identity.generations.get(kind.name, 1), self._saved_generations(kind)
            desired, reached = self.declaration.spec.certificates.key_generations[kind.name], max([first, *existing])
            if desired < reached and self.declaration.trusts(kind.field):
                cause = f"the cluster has reached generation {reached}, and a retired key is never used again"
                raise Refused([Problem(kind.field, cause, f"Give {reached} or more")])
            if (desired := max(desired, reached)) == first:
                continue
            history = KeyHistory(kind, desired, {first: kind.in_bundle(self.identity.bundle).current})
            supplied = self._supplied(history)
            for generation in existing if self.saved.is_known else range(first + 1, desired + 1):
                if generation > first:
                    await self._declare_key(history, generation, supplied if generation == desired else None)
            if self._supplied(history) and desired in history.keys:
                fix = f"To move to it, raise {'.'.join(kind.field)} too. Or give the secretsBundle output"
                raise Refused([Problem(_BUNDLE, f"its {kind.title} is not the cluster's", fix)])
            self.histories.append(history)
        return self if self.histories else None

    def as_observed(self, live: ObservedCluster) -> KeyState:
        unfinished = [each.kind.name for each in self.histories if each.is_unfinished(live)]
        state = self._at(self._reached(live))
        return replace(state, unfinished=unfinished, configs=key_rotation.control_plane_configs(live))

    async def as_recorded(self, access: tasks.Access, pacing: tasks.Pacing) -> KeyState:
        """Returns the keys that the rotation's step last recorded, for a cluster that is unreachable."""
        reached = {each.kind.name: each.first for each in self.histories}
        if recorded := await self._step(tasks.RotateKeysTask(access, pacing, self.contract, reached), None):
            reached |= recorded.generations
        later = {
            each.kind.name: [key for generation, key in each.keys.items() if generation > reached[each.kind.name]]
            for each in self.histories
        }
        return replace(self._at(reached), maybe_in_use={kind: found for kind, found in later.items() if found})

    async def recover(self, live: ObservedCluster) -> None:
        """Saves the control planes' keys if they are newer than those that a recovery was given.

        The nodes do not tell a key's generation. With the lowest possible one, no declared rotation is skipped.
        """
        for history in self.histories:
            if (generation := history.first + 1) not in history.keys and (key := history.unknown_key(live)):
                await self._declare_key(history, generation, key)
                history.keys.setdefault(generation, key)

    async def rotate(
        self, access: tasks.Access, pacing: tasks.Pacing, live: ObservedCluster, rotation: Rotation
    ) -> str | None:
        """Runs the rotation if it is due, or else records the keys in effect. Returns why it stopped early."""
        moving = [each for each in self.histories if rotation.proceeds and each.kind.name in rotation.kinds]
        for history in moving:
            if history.desired not in history.keys:
                await self._declare_key(history, history.desired, self._supplied(history))
        reached, reason, task = self._reached(live), None, None
        if moving:
            reason = f"{wording.of_rotation(Rotation(tuple(each.kind.name for each in moving)))} [{live.revision}]"
        elif reached != self._recorded():  # As after a kill at the very end.
            reason = f"note the keys in effect: generation {', '.join(map(str, reached.values()))}"
        if all(each.desired in each.keys for each in moving):
            new = [tasks.NewKey(each.kind.name, each.desired, each.keys[each.desired]) for each in moving]
            retired = {each.kind.name: each.retired for each in moving}
            task = tasks.RotateKeysTask(access, pacing, self.contract, reached, new, retired, rotation.restarts_pods)
        recorded = await self._step(task, reason, is_needed=bool(moving))
        return recorded.held if recorded and moving else None

    @property
    def _step_name(self) -> str:
        return Child.ROTATE_KEYS.of(self.declaration.spec.name)

    async def _step(
        self, task: tasks.RotateKeysTask | None, reason: str | None, *, is_needed: bool = False
    ) -> tasks.Rotated | None:
        if not (is_needed or any(len(each.keys) > 1 for each in self.histories)):
            return None
        launcher = commands.Launcher(self.parent, self.identity.cluster_id)
        launcher.install()
        step = launcher.step(self._step_name, Verb.ROTATE_KEYS, task, reason=reason)
        await created(step.stdout)
        printed = await step.stdout.future()
        return codec.decode(tasks.Rotated, printed) if printed else None

    def _recorded(self) -> dict[str, int]:
        step = self.saved.children.get(self._step_name)
        printed = step.outputs.get("stdout") if step else None
        first = {each.kind.name: each.first for each in self.histories}
        recorded = codec.decode(tasks.Rotated, printed).generations if printed else {}
        return {kind: recorded.get(kind, generation) for kind, generation in first.items()}

    def _stem(self, kind: KeyKind) -> str:
        return f"{self.declaration.spec.name}-{KEY_SUFFIXES[kind.name]}-"

    def _saved_generations(self, kind: KeyKind) -> list[int]:
        steps = (name for name, child in self.saved.children.items() if child.outputs.get("create") == Verb.NEW_KEY)
        found = (re.fullmatch(rf"{re.escape(self._stem(kind))}(\d+)", name) for name in steps)
        return sorted(int(each[1]) for each in found if each)

    def _supplied(self, history: KeyHistory) -> str | None:
        """Returns the key in talos.secretsBundle, if that is a new one."""
        secrets = self.declaration.spec.talos.secrets_bundle
        if not secrets or (key := history.kind.in_bundle(secrets).current) in history.keys.values():
            return None
        if not history.kind.is_usable(key):
            fix = "Give one as `talosctl gen secrets` writes it, or keep the cluster's there to get a generated one"
            raise Refused([Problem(_BUNDLE, f"its new {history.kind.title} cannot be used", fix)])
        return key

    async def _declare_key(self, history: KeyHistory, generation: int, given: str | None) -> None:
        """Adds the key to the history, unless this preview does not know it."""
        task = tasks.KeyTask(history.kind.name, generation, given) if self.declaration.trusts(_BUNDLE) else None
        launcher = commands.Launcher.without_id(self.parent, self.declaration.resource_name)
        name = f"{self._stem(history.kind)}{generation}"
        options = pulumi.ResourceOptions(deleted_with=self.destroy_marker)
        if printed := await launcher.secret_step(name, Verb.NEW_KEY, task, options, delete=Verb.KEEP_KEY):
            history.keys[generation] = codec.decode(tasks.NewKey, printed).key

    def _reached(self, live: ObservedCluster) -> dict[str, int]:
        return {each.kind.name: each.reached(live) for each in self.histories}

    def _at(self, generations: Mapping[str, int]) -> KeyState:
        later = [each for each in self.histories if generations[each.kind.name] > each.first]
        reached = {each.kind.name: generations[each.kind.name] for each in later}
        return KeyState({each.kind.name: each.keys[reached[each.kind.name]] for each in later}, reached)
