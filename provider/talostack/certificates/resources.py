"""The Talos and Kubernetes CAs through their generations. A cluster that never rotates gets none of these children.

A step of its own saves each new CA before any node receives it, and no CA is ever dropped from the state.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pulumi

from talostack import codec
from talostack.certificates.steps.rotate import RETIRED
from talostack.errors import TalostackError
from talostack.machineconfig import keys, trust
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.trust import GENERATION_FIELDS
from talostack.nodes import tasks
from talostack.nodes.session import accepted_access
from talostack.plan import wording
from talostack.plan.observed import ObservedCluster
from talostack.plan.rotation import CaHistory, Rotation
from talostack.resources import commands
from talostack.resources.values import created
from talostack.spec import bundle
from talostack.spec.bundle import TALOS, KeyPair
from talostack.spec.children import Child, Verb
from talostack.spec.join_token import JoinToken
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem, Refused
from talostack.spec.step_names import CA_SUFFIXES

_BUNDLE = ("talos", "secretsBundle")


@dataclass(frozen=True, repr=False)
class CaState:
    """Which CAs are in effect. The defaults are those of a cluster that has never rotated one."""

    mark: str = ""
    """See `trust.mark`."""
    pairs: Mapping[str, KeyPair] = field(default_factory=dict)
    """By kind, as are the generations."""
    generations: Mapping[str, int] = field(default_factory=dict)
    also_trusted: Sequence[str] = ()
    unfinished: Sequence[str] = ()
    """The kinds whose newest CA has yet to take over."""
    configs: Mapping[str, MachineConfig] = field(default_factory=dict)
    """What the nodes run meanwhile."""
    is_known: bool = True
    """False in a preview that rotates."""

    @classmethod
    def of_worker_pool(cls, token: JoinToken | None, first_token: str | None) -> "CaState":
        """Compares a pool's join token with its first, which is how it learns of a rotation."""
        if not (token and first_token):
            return cls()
        first = JoinToken.decode(first_token)
        return cls(trust.mark([first.talos_ca, first.kubernetes_ca], [token.talos_ca, token.kubernetes_ca]))

    def as_observed(self, live: ObservedCluster) -> "CaState":
        """Keeps a WorkerPool from moving its nodes' CAs while its cluster rotates them."""
        return self.during_rotation(live.rotating, live) if live.is_worker_pool and live.rotating else self

    def during_rotation(self, kinds: Sequence[str], live: ObservedCluster) -> "CaState":
        return replace(self, unfinished=kinds, configs={name: seen.config for name, seen in live.machines.items()})

    def applied_to(self, identity: tasks.Identity) -> tasks.Identity:
        if not self.pairs:
            return identity
        secrets = bundle.with_cas(identity.bundle, self.pairs)
        return replace(identity, bundle=secrets, generations={**identity.generations, **self.generations})


@dataclass(repr=False)
class CaManager:
    """Every CA of a cluster that has raised a generation."""

    parent: pulumi.Resource
    declaration: Declaration
    identity: tasks.Identity
    destroy_marker: pulumi.Resource | None
    histories: list[CaHistory] = field(default_factory=list)

    async def declare(self) -> "CaManager | None":
        """Declares the step of each later CA. Returns None if there is none."""
        if not self._is_same_bundle():
            cause = "it is not the bundle that the cluster was created with, so no node would accept it"
            raise Refused([Problem(_BUNDLE, cause, "Leave it out, or give the secretsBundle output")])
        self.histories = [await self._declare_history(kind) for kind in CA_SUFFIXES]
        return self if any(each.has_rotated for each in self.histories) else None

    def _is_same_bundle(self) -> bool:
        """Returns whether a supplied bundle is the cluster's, apart from what a rotation may have changed."""
        spec, own = self.declaration.spec, self.identity.bundle
        if not (supplied := spec.talos.secrets_bundle):
            return True
        for kind, generation in spec.certificates.key_generations.items():
            if generation > self.identity.generations.get(kind, 1):
                supplied = keys.KINDS[kind].copy_to_bundle(supplied, own)
        return bundle.same(bundle.with_cas(supplied, bundle.rotatable(own)), own)

    async def _declare_history(self, kind: str) -> CaHistory:
        spec, name = self.declaration.spec, self.declaration.resource_name
        first = self.identity.generations.get(kind, 1)
        desired, pairs = spec.certificates.generations[kind], [bundle.ca(self.identity.bundle, kind)]
        supplied = bundle.ca(spec.talos.secrets_bundle, kind) if spec.talos.secrets_bundle else None
        if desired < first:
            raise _lowered(kind, first)
        for generation in range(first + 1, desired + 1):
            given = supplied if generation == desired and supplied not in pairs else None
            task = tasks.CaTask(kind, generation, given) if self.declaration.trusts(_BUNDLE) else None
            launcher, step = commands.Launcher.without_id(self.parent, name), f"{name}-{CA_SUFFIXES[kind]}-{generation}"
            options = pulumi.ResourceOptions(deleted_with=self.destroy_marker)
            if printed := await launcher.secret_step(step, Verb.NEW_CA, task, options, delete=Verb.KEEP_CA):
                pairs.append(codec.decode(tasks.NewCa, printed).pair)
        history = CaHistory(kind, first, pairs, has_unknown_ca=len(pairs) <= desired - first)
        if supplied and supplied not in pairs and not history.has_unknown_ca:
            fix = f"To move to it, raise {'.'.join(GENERATION_FIELDS[kind])} too. Or give the secretsBundle output"
            raise Refused([Problem(_BUNDLE, f"its {trust.TITLES[kind]} is not the cluster's", fix)])
        return history

    async def accepted(self, access: tasks.Access | None) -> CaState:
        """Finds the Talos CA that the control planes accept. The result is good only for a probe."""
        if access is None:
            return CaState()
        access = await asyncio.to_thread(accepted_access, access, self._talos.pairs)
        return CaState(pairs={TALOS: access.talos_ca}, also_trusted=access.also_trusted)

    def as_observed(self, live: ObservedCluster) -> CaState:
        state = replace(self._at(self._in_effect(live)), also_trusted=self._talos.still_in_use(live))
        return state.during_rotation([each.kind for each in self.histories if each.is_unfinished(live)], live)

    async def as_recorded(self, access: tasks.Access, pacing: tasks.Pacing) -> CaState:
        """Returns the CAs that the rotation's step last recorded, for a cluster that is unreachable."""
        first = {each.kind: each.first for each in self.histories}
        recorded = await self._step(tasks.RotateTask(access, pacing, first), None)
        return self._at(recorded.generations if recorded else first)

    async def rotate(
        self, access: tasks.Access, pacing: tasks.Pacing, live: ObservedCluster, rotation: Rotation
    ) -> str | None:
        """Runs the rotation if it is due. Returns why it stopped early."""
        in_effect, reason = self._in_effect(live), None
        moving = [each for each in self.histories if rotation.proceeds and each.kind in rotation.kinds]
        marks = {node.record.ca_digest for node in live.nodes.values() if node.ours and node.record}
        if moving:
            reason = f"{wording.of_rotation(rotation)} [{live.revision}]"
        elif marks - {self._at(in_effect).mark}:  # As after a rotation by hand.
            reason = f"note the CAs in effect [{live.revision}]"
        recorded = await self._step(tasks.RotateTask(access, pacing, in_effect, moving, rotation.restarts_pods), reason)
        if recorded and not moving and recorded.generations[TALOS] > in_effect[TALOS]:
            raise TalostackError(RETIRED.format(cluster=self.declaration.spec.name))
        return recorded.held if recorded and moving else None

    async def _step(self, task: tasks.RotateTask, reason: str | None) -> tasks.Rotated | None:
        launcher = commands.Launcher(self.parent, self.identity.cluster_id)
        launcher.install()
        name = Child.ROTATE.of(self.declaration.spec.name)
        step = launcher.step(name, Verb.ROTATE, task, reason=reason)
        await created(step.stdout)
        if not (printed := await step.stdout.future()):
            return None
        recorded = codec.decode(tasks.Rotated, printed)
        for each in self.histories:
            if recorded.generations[each.kind] > each.newest:
                raise _lowered(each.kind, recorded.generations[each.kind])
        return recorded

    @property
    def _talos(self) -> CaHistory:
        return next(each for each in self.histories if each.kind == TALOS)

    def _in_effect(self, live: ObservedCluster) -> dict[str, int]:
        return {each.kind: each.in_effect(live) for each in self.histories}

    def _at(self, generations: Mapping[str, int]) -> CaState:
        pairs = {each.kind: each.pair(generations[each.kind]) for each in self.histories}
        mark = trust.mark((each.pairs[0].crt for each in self.histories), (pair.crt for pair in pairs.values()))
        return CaState(mark, pairs, generations)


def _lowered(kind: str, reached: int) -> Refused:
    cause = f"the cluster has reached generation {reached}, and a retired CA is never trusted again"
    return Refused([Problem(GENERATION_FIELDS[kind], cause, f"Give {reached} or more")])
