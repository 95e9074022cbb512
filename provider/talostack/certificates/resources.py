"""The Talos and Kubernetes CAs through their generations. A cluster that never rotates gets none of these children.

Each new CA is saved by a step of its own before any node hears of it, and no CA is ever dropped from the state.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pulumi

from talostack.certificates.steps.rotate import RETIRED
from talostack.component.creation import CreationState
from talostack.component.resolved import CaState, ResolvedCluster
from talostack.errors import TalostackError
from talostack.machineconfig import trust
from talostack.machineconfig.trust import GENERATION_FIELDS
from talostack.nodes import tasks
from talostack.nodes.session import accepted_access
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.rotation import CaHistory
from talostack.resources import commands, safekeeping
from talostack.resources.values import made
from talostack.spec import bundle
from talostack.spec.bundle import TALOS, KeyPair
from talostack.spec.join_token import JoinToken
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem, Refused
from talostack.spec.step_names import AUTHORITIES

_BUNDLE = ("talos", "secretsBundle")


async def declare(pins: CreationState, declaration: Declaration, identity: tasks.Identity | None) -> list[CaHistory]:
    """Empty unless a generation has been raised."""
    spec = declaration.spec
    if identity is None or spec.invitation:
        return []
    supplied = spec.talos.secrets_bundle
    if supplied and not bundle.same(
        bundle.with_authorities(supplied, bundle.rotatable(identity.bundle)), identity.bundle
    ):
        cause = "it is not the bundle that the cluster was created with, so no node would accept it"
        raise Refused([Problem(_BUNDLE, cause, "Leave it out, or give the secretsBundle output")])
    lineages = [await _lineage(pins, declaration, identity, kind) for kind in AUTHORITIES]
    return lineages if any(lineage.has_rotated for lineage in lineages) else []


async def _lineage(pins: CreationState, declaration: Declaration, identity: tasks.Identity, kind: str) -> CaHistory:
    spec, first = declaration.spec, identity.generations.get(kind, 1)
    wanted, pairs = spec.certificates.generations[kind], [bundle.authority(identity.bundle, kind)]
    supplied = bundle.authority(spec.talos.secrets_bundle, kind) if spec.talos.secrets_bundle else None
    if wanted < first:
        raise _lowered(kind, first)
    for generation in range(first + 1, wanted + 1):
        task = tasks.AuthorityTask(
            kind, generation, supplied if generation == wanted and supplied not in pairs else None
        )
        if (
            pair := await _authority(pins, task if declaration.trusts(_BUNDLE) else None, kind, generation)
        ) is not None:
            pairs.append(pair)
    lineage = CaHistory(kind, first, pairs, unborn=len(pairs) <= wanted - first)
    if supplied and supplied not in pairs and not lineage.unborn:
        fix = f"To move to it, raise {'.'.join(GENERATION_FIELDS[kind])} too. Or give the secretsBundle output"
        raise Refused([Problem(_BUNDLE, f"its {trust.TITLES[kind]} is not the cluster's", fix)])
    return lineage


async def _authority(
    pins: CreationState, task: tasks.AuthorityTask | None, kind: str, generation: int
) -> KeyPair | None:
    step = commands.step(
        f"{pins.resource_name}-{AUTHORITIES[kind]}-{generation}",
        "authority",
        task,
        parent=pins.parent,
        launcher=commands.Launcher.before_birth(pins.resource_name),
        undo="keep-authority",
        spared_with=pins.anchor,
    )
    await made(step.stdout)
    await safekeeping.require_stored(pins.parent, step)
    printed = await step.stdout.future()
    return tasks.decode(tasks.Authority, printed).pair if printed else None


def of_guest(declaration: Declaration, first_token: str | None) -> CaState:
    """A WorkerPool knows of a rotation by its token."""
    now = declaration.spec.invitation
    if not (now and first_token):
        return CaState()
    first = JoinToken.decode(first_token)
    return CaState(trust.mark([first.talos_ca, first.kubernetes_ca], [now.talos_ca, now.kubernetes_ca]))


def _lowered(kind: str, reached: int) -> Refused:
    cause = f"the cluster has reached generation {reached}, and a retired CA is never trusted again"
    return Refused([Problem(GENERATION_FIELDS[kind], cause, f"Give {reached} or more")])


@dataclass(repr=False)
class Authorities:
    """For a cluster that has lineages. Each method gives the blueprint with the CAs that are then in effect."""

    parent: pulumi.Resource
    first: ResolvedCluster
    """With the CAs of the cluster's first day."""
    lineages: list[CaHistory]

    async def reaching(self) -> ResolvedCluster:
        """Good only for a look. It has the Talos CA that the control planes take."""
        if (access := self.first.access()) is None:
            return self.first
        access = await asyncio.to_thread(accepted_access, access, self._talos.pairs)
        return self._with({TALOS: access.talos_ca}, CaState(also_trusted=access.also_trusted))

    def as_seen(self, live: ObservedCluster) -> ResolvedCluster:
        unfinished = [lineage.kind for lineage in self.lineages if lineage.is_unfinished(live)]
        standing = CaState(also_trusted=self._talos.still_in_use(live))
        return self._at(self._in_effect(live), standing.midway(unfinished, live))

    async def as_last_noted(self) -> ResolvedCluster:
        """When the cluster does not answer. A CA that was made but never rolled out must not take over."""
        first = {lineage.kind: lineage.first for lineage in self.lineages}
        noted = await self._step(tasks.RotateTask(self.first.any_access(), self.first.pacing, first), None)
        return self._at(noted.generations if noted else first, CaState())

    async def rotate(self, blueprint: ResolvedCluster, live: ObservedCluster, plan: Plan) -> str | None:
        """Runs the plan's rotation, if it has one. Returns why it stopped early."""
        rotation, in_effect = plan.rotation, self._in_effect(live)
        moving = [lineage for lineage in self.lineages if rotation.goes and lineage.kind in rotation.kinds]
        task = tasks.RotateTask(blueprint.any_access(), blueprint.pacing, in_effect, moving, rotation.restarts_pods)
        # As after a rotation by hand.
        unnoted = any(node.record and node.record.authorities != blueprint.standing.mark for node in _ours(live))
        words = rotation.words if moving else "note the CAs in effect" if unnoted else None
        noted = await self._step(task, words and f"{words} [{live.revision}]")
        if noted and not moving and noted.generations[TALOS] > in_effect[TALOS]:
            raise TalostackError(RETIRED.format(cluster=blueprint.spec.name))
        return noted.held if noted and moving else None

    async def _step(self, task: tasks.RotateTask, reason: str | None) -> tasks.Rotated | None:
        identity = self.first.identity
        launcher = commands.Launcher(identity.cluster_id if identity else None)
        launcher.install()
        name = f"{self.first.spec.name}-rotate"
        step = commands.step(name, "rotate", task, parent=self.parent, launcher=launcher, reason=reason, remembers=True)
        await made(step.stdout)
        if not (printed := await step.stdout.future()):
            return None
        noted = tasks.decode(tasks.Rotated, printed)
        for lineage in self.lineages:
            if noted.generations[lineage.kind] > lineage.newest:
                raise _lowered(lineage.kind, noted.generations[lineage.kind])
        return noted

    @property
    def _talos(self) -> CaHistory:
        return next(lineage for lineage in self.lineages if lineage.kind == TALOS)

    def _in_effect(self, live: ObservedCluster) -> dict[str, int]:
        return {lineage.kind: lineage.in_effect(live) for lineage in self.lineages}

    def _at(self, generations: Mapping[str, int], standing: CaState) -> ResolvedCluster:
        pairs = {lineage.kind: lineage.pair(generations[lineage.kind]) for lineage in self.lineages}
        mark = trust.mark((each.pairs[0].crt for each in self.lineages), (pair.crt for pair in pairs.values()))
        return self._with(pairs, replace(standing, mark=mark, generations=generations))

    def _with(self, pairs: Mapping[str, KeyPair], standing: CaState) -> ResolvedCluster:
        identity = self.first.identity
        assert identity
        identity = replace(identity, bundle=bundle.with_authorities(identity.bundle, pairs))
        return replace(self.first, identity=identity, standing=standing)


def _ours(live: ObservedCluster) -> list[KubeNode]:
    return [node for node in live.nodes.values() if node.ours]
